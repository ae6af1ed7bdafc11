"""A sweep stores each trial's config, and a resume runs what was stored."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from toys import SINUSOID

from meta_exp.base.files import write_output
from meta_exp.config import CONF, compose
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps.record import read_plans

pytestmark = pytest.mark.slow


def stopping_at(rate):
    def error(config, step):
        if config["meta_lr"] == rate:
            raise KeyboardInterrupt
        return config["meta_lr"]

    return error


@pytest.fixture
def change_defaults(monkeypatch):
    def change():
        conf = Path(shutil.copytree(CONF, Path("later-conf").absolute()))
        (recipe := conf / "recipe/maml.yaml").write_text(recipe.read_text().replace("cosine", "linear"))
        (space := conf / "search/optuna.yaml").write_text(space.read_text().replace("3e-4, 2e-2", "0.5, 0.9"))
        monkeypatch.setattr(compose, "CONF", conf)

    return change


def values(configs, *keys):
    return [tuple(config[key] for key in keys) for config in configs]


def test_a_resume_runs_the_stored_configs_even_if_no_trial_had_finished(made_up, change_defaults, capsys):
    made_up.error = stopping_at(0.1)
    assert made_up("meta_lr=0.1,0.2") == 130
    (plan,) = json.loads(Path("sweep/sweep.json").read_text())["plans"]
    assert values([trial["config"] for trial in plan["trials"]], "meta_lr", "train_k_shot") == [(0.1, 10), (0.2, 10)]
    assert made_up.resume("chunk_size=1") == 130
    hint = capsys.readouterr().out.rpartition("To continue: ")[2]
    assert shlex.split(hint) == ["meta-train", f"resume={Path('sweep').resolve()}", "chunk_size=1"]

    change_defaults()
    made_up.error = stopping_at(None)
    assert made_up.resume("device=cpu") == 0
    assert values(made_up.trained, "meta_lr", "schedule", "chunk_size") == [
        (rate, "cosine", None) for rate in (0.1, 0.2)
    ]
    assert {config["device"]["kind"] for config in made_up.trained + made_up.tested} == {"cpu"}
    assert read_plans(Path("sweep"))[0].trials[0].config["device"]["kind"] == "auto"


def test_a_setting_keeps_its_values_for_added_seeds_unless_the_user_names_others(made_up, change_defaults, capsys):
    assert made_up("meta_lr=0.1") == 0
    change_defaults()
    assert made_up("meta_lr=1e-1 seed=0,1 log_every=1") == 0
    assert values(made_up.trained, "seed", "schedule", "log_every") == [(1, "cosine", 1)]
    assert "keep the earlier ones: schedule=cosine" in capsys.readouterr().err
    assert (made_up("meta_lr=0.1 schedule=cosine"), made_up.trained) == (0, [])
    assert made_up("meta_lr=0.1 schedule=linear") == 0
    assert values(made_up.trained, "schedule") == [("linear",)]


def test_an_edit_of_the_users_file_makes_new_trials_but_a_resume_ignores_it(made_up):
    Path("mine/experiment").mkdir(parents=True)
    (file := Path("mine/experiment/own.yaml")).write_text("# @package _global_\nmeta_lr: 0.1")
    assert made_up(words := "--config-dir mine experiment=own") == 0
    file.write_text("# @package _global_\nmeta_lr: 0.2")
    assert (made_up.resume(), made_up.trained) == (0, [])
    assert (made_up(words), values(made_up.trained, "meta_lr")) == (0, [(0.2,)])
    shutil.move("mine", "moved")
    assert (made_up.resume(), made_up.resume("--config-dir moved")) == (2, 0)


def test_a_search_goes_on_in_its_own_space_with_its_own_defaults(made_up, change_defaults):
    assert made_up("sweeper=optuna hydra.sweeper.n_trials=1") == 0
    assert (made_up("sweeper=optuna hydra.sweeper.n_trials=2"), len(made_up.trained)) == (0, 1)
    change_defaults()
    assert made_up.resume("hydra.sweeper.n_trials=3") == 0
    assert [(config["schedule"], config["meta_lr"] <= 0.02) for config in made_up.trained] == [("cosine", True)]


def test_values_that_json_lacks_are_stored_exactly(made_up):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\nlearner: {limit: .inf, by_class: {0: 2}}")
    assert made_up("--config-dir mine experiment=own") == 0
    json.loads(Path("sweep/sweep.json").read_text(), parse_constant=pytest.fail)
    learner = read_plans(Path("sweep"))[0].trials[0].config["learner"]
    assert (learner["limit"], learner["by_class"]) == (float("inf"), {0: 2})


@pytest.mark.parametrize("launch", ["", "+hydra.job.env_set.ANY=thing"], ids=["directly", "through the launcher"])
def test_names_stay_text_in_trials_and_in_wandb(made_up, launch):
    names = ["+dataset.column=${size},${colour}", "logger.name=${mine}", "seed=0,1", "hydra.sweep.dir=${study}"]
    made_up.error = stopping_at(0.1)
    assert made_up.command("-m", *SINUSOID, *names, "meta_lr=0.1", *launch.split()) == 130
    made_up.error = stopping_at(None)
    assert made_up.command("resume=${study}", "logger.project=other") == 0
    for config in (made_up.trained[0], next(each for each in made_up.tested if each["dataset"]["column"] == "${size}")):
        logger = config["logger"]
        assert (config["dataset"]["column"], logger["project"]) == ("${size}", "other")
        assert logger["name"] == "${mine} maml dataset.column=${size} seed=0"
        assert logger["group"] == "${study} maml dataset.column=${size}"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("meta_lr=0.5", "can change only"),
        ("~algorithm.inner_lr", "can change only"),
        ("~deterministic", "would put a default in place"),
        ("stage=test", "needs checkpoint"),
        ("figures=some", "must be 'none', 'default' or 'all'"),
        ("hydra.sweep.dir=elsewhere", "continues a sweep in place"),
        ("hydra.run.dir=elsewhere", "is for one run"),
        ("prune=halving", "no cell has two settings"),
        ("steps=3", "can only be made longer"),
    ],
)
def test_a_resume_refuses_what_it_cannot_do(made_up, capsys, word, expected):
    assert (made_up(""), made_up.resume(word)) == (0, 2)
    assert expected in capsys.readouterr().err


def test_a_resume_tests_a_sweep_that_only_trained_and_draws_the_figures_that_are_asked_for(made_up):
    assert (made_up("meta_lr=0.1,0.2 stage=train"), made_up.tested) == (0, [])
    assert made_up.resume("stage=all figures=all") == 0
    assert (values(made_up.tested, "meta_lr"), len(list(Path("sweep").glob("*/figures")))) == ([(0.1,)], 2)


def test_a_damaged_plan_is_named(made_up, capsys):
    assert made_up("") == 0
    Path("sweep/sweep.json").write_text('{"format": 2, "plans": [{}]}')
    assert made_up.resume() == 2
    assert "sweep.json is damaged" in capsys.readouterr().err


def test_unequal_seeds_and_unfinished_rivals_reach_the_tables(made_up, monkeypatch, capsys):
    made_up.error = stopping_at(0.2)
    assert made_up("meta_lr=0.2 seed=1") == 130
    monkeypatch.setattr("meta_exp.sweeps.sweep.write_sweep_files", made_up.write_sweep_files)
    with write_output(Path("sweep/summary.csv")):
        pass
    Path("sweep/summary.csv").write_text("my notes")
    assert made_up("meta_lr=0.1") == 0
    assert Path("sweep/summary.csv").read_text() == "my notes"
    shown = [Path("sweep", name).read_text(encoding="utf-8") for name in ("summary-2.csv", "report.html")]
    for text in (" ".join(capsys.readouterr().out.split()), *shown):
        assert "unequal seeds" in text
        assert "unfinished" in text

    made_up.error = stopping_at(None)
    assert made_up("meta_lr=0.1,0.2 seed=0,1") == 0
    assert made_up.cells()[0].findings == []


def test_the_test_of_an_unfinished_sweeps_winner_says_so_until_that_sweep_has_finished(made_up, pretrained):
    made_up.error = stopping_at(0.2)
    assert made_up("meta_lr=0.1,0.2") == 130
    (winner,) = Path("sweep").glob("*0.1-*")
    shutil.copy(RunFolder(pretrained / "pre/0").best_checkpoint, RunFolder(winner).best_checkpoint)
    assert made_up.command("stage=test", "checkpoint=sweep", "hydra.sweep.dir=tests") == 0
    (test,) = map(RunFolder, Path("tests").glob("maml-*"))
    assert [finding.kind for finding in test.read_results().findings] == ["unfinished_trials"]
    assert made_up.command("resume=tests", "prune=halving") == 2

    made_up.error = stopping_at(None)
    assert (made_up.resume(), made_up.command("resume=tests"), made_up.tested) == (0, 0, [])
    assert test.read_results().findings == []
