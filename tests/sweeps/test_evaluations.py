"""Meta-tests of checkpoints on other problems, one at a time and as a sweep."""

import csv
from pathlib import Path

import pytest
import torch
from pictures import class_folders
from processes import forked
from toys import GLYPHS, read_results

import meta_exp
from meta_exp.config.command import Command
from meta_exp.config.compose import composer
from meta_exp.config.keys import flatten
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Glyphs
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.jobs.stored import StoredTest
from meta_exp.report.collect import collect_runs
from meta_exp.sweeps import evaluations

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two methods on glyphs, of which MAML has a losing setting too."""
    root = tmp_path_factory.mktemp("trained")
    grid = ["algorithm=maml,nearest_neighbor", "algorithm.inner_lr=0.1,0.4", "val_every=3", "stage=train"]
    code, output = forked("-m", *GLYPHS, "logger=none", *grid, "hydra.sweep.dir=sweep", cwd=root)
    assert code == 0, output
    return root / "sweep"


def test_another_data_set_changes_nothing_but_the_data(sweep):
    test = StoredTest.load(next(sweep.glob("maml-*")), Command([]))
    before, after = (flatten(test.config_for(words)) for words in ([], ["dataset=omniglot", "k_shot=5"]))
    changed = {key for key in after if after[key] != before.get(key) and not key.startswith("dataset.")}
    assert changed == {"choices.dataset", "k_shot"}
    assert after["dataset._target_"].endswith("Omniglot")


def test_the_augmentation_of_training_is_remembered_on_another_data_set(sweep):
    test = StoredTest.load(next(sweep.glob("maml-*")), Command([]))
    test.config["dataset"]["augment"]["mirror_classes"] = True
    assert test.config_for(["dataset=omniglot"])["dataset"]["augment"]["mirror_classes"]


def test_other_ways_are_scored_as_meta_predict_would(meta_train, sweep):
    run = next(sweep.glob("maml-*"))
    assert meta_train("stage=test", f"checkpoint={run}", "n_way=7", "query_norm=support", "hydra.run.dir=run") == 0
    tasks, algorithm = evaluation_tasks(Glyphs(), "test", Shape(7, 1, 2), range(6)), meta_exp.load(run).algorithm
    right = [
        meta_exp.adapt(algorithm, *support)(query.x).argmax(dim=-1) == query.y
        for support, query, _ in map(tasks.select, range(6))
    ]
    assert read_results("run")["test"]["per_task"] == pytest.approx(torch.stack(right).float().mean(dim=1).tolist())


def test_a_sweep_tests_every_winner_on_every_problem_and_selects_none(meta_train, sweep, tmp_path):
    class_folders(Path("four"), 4, 5)
    data = ["dataset=glyphs,folder", "dataset.path=four", "n_way=4"]
    code, output = forked("-m", "stage=test", f"checkpoint={sweep}", *data, "hydra.sweep.dir=tests", cwd=tmp_path)
    assert code == 0, output
    tests = [read_results(file.parent) for file in Path("tests").glob("*/results.json")]
    pairs = [(each, data) for each in ("maml", "nearest_neighbor") for data in ("folder", "glyphs")]
    assert sorted((test["algorithm"], test["dataset"]) for test in tests) == pairs
    for test in tests:
        assert test["trained_on"] == {
            "dataset": "glyphs",
            "n_way": 5,
            "k_shot": 1,
            "options": test["trained_on"]["options"],
        }
        if test["dataset"] == "folder":
            assert test["test"]["confusions"].keys() == {folder.name for folder in Path("four").iterdir()}
    best = max(sweep.glob("maml-*"), key=lambda run: (read_results(run)["val"]["mean"], "0.1" in run.name))
    assert all(best.name in test["command"] for test in tests if test["algorithm"] == "maml")
    with Path("tests/summary.csv").open(encoding="utf-8-sig") as file:
        assert [(row["winner"], bool(row["test_mean"])) for row in csv.DictReader(file)] == [("False", True)] * 4
    assert "glyphs 5-way → four 4-way" in Path("tests/report.html").read_text(encoding="utf-8")

    code, output = forked("resume=tests", cwd=tmp_path)
    assert (code, output.count("has already run")) == (0, 4), output


def test_the_tests_of_two_checkpoints_are_named_after_them(sweep, monkeypatch):
    monkeypatch.setattr(evaluations, "check_before_launch", lambda *_, **__: None)
    runs = sorted(sweep.glob("maml-*"))
    with composer() as configs:
        plan = evaluations.plan_evaluations(configs, Command(["stage=test", f"checkpoint={runs[0]},{runs[1]}"]))
    assert [trial.name for trial in plan.trials] == [f"maml of {run.name}" for run in runs]


def test_a_search_over_tests_is_refused(meta_train, sweep, capsys):
    assert meta_train("-m", "stage=test", f"checkpoint={sweep}", "sweeper=optuna") == 2
    assert "would select on the test split" in capsys.readouterr().err


def test_checkpoints_that_differ_only_in_a_callback_are_not_taken_for_seeds(meta_train):
    timer = "pytorch_lightning.callbacks.Timer"
    for name, words in {"plain": [], "called": [f"+callbacks.timer._target_={timer}"]}.items():
        assert meta_train(*GLYPHS, *words, "stage=train", f"hydra.run.dir={name}") == 0
        assert meta_train("stage=test", f"checkpoint={name}", f"hydra.run.dir={name}-test") == 0
    cells = group_into_cells(collect_runs([Path("plain-test"), Path("called-test")])[0])
    assert [cell.values.get("callbacks.timer._target_") for cell in cells] == [None, timer]
