"""Meta-tests of checkpoints on other problems, one at a time and as a sweep."""

import csv
import re
import shutil
from pathlib import Path

import pytest
import torch
from pictures import class_folders
from processes import forked
from toys import GLYPHS, SINUSOID, read_results

import meta_exp
from meta_exp.algorithms import MAML
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Glyphs, Sinusoid
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.jobs import run as jobs
from meta_exp.report.collect import collect_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Two methods on glyphs, of which MAML has a losing setting too."""
    root = tmp_path_factory.mktemp("trained")
    grid = ["algorithm=maml,nearest_neighbor", "algorithm.inner_lr=0.1,0.4", "stage=train"]
    code, output = forked(
        "-m", *GLYPHS, "logger=none", "engine=loop", "steps=1", *grid, "hydra.sweep.dir=sweep", cwd=root
    )
    assert code == 0, output
    return root / "sweep"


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


def test_the_tests_of_two_checkpoints_are_named_after_them_and_repeated_after_more_training(
    made_up, pretrained, capsys
):
    shutil.copytree(pretrained / "pre", "pre")
    assert made_up.command("stage=test", "checkpoint=pre/0,pre/1", "hydra.sweep.dir=sweep") == 0
    assert re.findall("Meta-testing (.*)", capsys.readouterr().out) == ["maml of 0", "maml of 1"]
    shutil.copytree("pre/2", "pre/1", dirs_exist_ok=True)
    assert (made_up.resume(), [config["seed"] for config in made_up.tested], made_up.seeds()) == (0, [2], [[2]])
    shutil.move("pre", "moved")
    assert (made_up.resume(), made_up.tested) == (0, [])


def test_a_search_over_tests_is_refused(meta_train, sweep, capsys):
    assert meta_train("-m", "stage=test", f"checkpoint={sweep}", "sweeper=optuna") == 2
    assert "would select on the test split" in capsys.readouterr().err


def test_checkpoints_that_differ_only_in_a_callback_are_not_taken_for_seeds(meta_train):
    timer = "pytorch_lightning.callbacks.Timer"
    for name, words in {"plain": [], "called": [f"+callbacks.timer._target_={timer}"]}.items():
        assert (
            meta_train(*GLYPHS, *words, "steps=0", "engine=loop", "logger=none", "stage=train", f"hydra.run.dir={name}")
            == 0
        )
        assert meta_train("stage=test", f"checkpoint={name}", f"hydra.run.dir={name}-test") == 0
    cells = group_into_cells(collect_runs([Path("plain-test"), Path("called-test")])[0])
    assert [cell.values.get("callbacks.timer._target_") for cell in cells] == [None, timer]


@pytest.fixture
def real_runs(request, monkeypatch):
    """The trials really run, but in this process."""
    run = jobs.run
    request.getfixturevalue("made_up")
    monkeypatch.setattr(jobs, "run", run)


class Shrunk(MAML):
    test_keys = ("factor",)

    def __init__(self, learner, inner_lr, inner_steps, test_inner_steps, learn_inner_lr, factor=1.0):
        super().__init__(learner, inner_lr, inner_steps, 1)
        self.factor = factor

    def predict(self, adapted, x, query_norm="batch"):
        return self.factor * super().predict(adapted, x, query_norm)


def test_a_users_key_is_selected_on_validation_and_only_the_winner_is_tested(meta_train, real_runs, capsys):
    own = [f"algorithm._target_={__name__}.Shrunk", "+algorithm.factor=1.0", "steps=0", "stage=train"]
    assert meta_train(*SINUSOID, *own, "engine=loop", "logger=none", "hydra.run.dir=run") == 0
    test = ["-m", "stage=test", "checkpoint=run", "trust=true", "hydra.sweep.dir=sweep"]
    assert meta_train(*test, "algorithm.inner_lr=0.1,0.2") == 2
    assert "It can change: algorithm.factor," in capsys.readouterr().err
    assert meta_train(*test, "algorithm.factor=1000.0,1.0,-1000.0") == 0
    runs = {run.config["algorithm.factor"]: run.results for run in collect_runs([Path("sweep")])[0]}
    assert {factor: bool(results.test) for factor, results in runs.items()} == {1000: False, 1: True, -1000: False}
    assert runs[1].val.mean == read_results("run")["val"]["mean"] < min(runs[1000].val.mean, runs[-1000].val.mean)
    assert not list(Path("sweep").glob("*/checkpoints"))
    assert meta_train("resume=sweep") == 0
    assert sum(bool(run.results.test) for run in collect_runs([Path("sweep")])[0]) == 1
    together, omissions = collect_runs([Path("run"), Path("sweep")])
    assert ([cell.winner.values for cell in group_into_cells(together)], omissions) == ([{"algorithm.factor": 1}], [])


def test_an_ensemble_scores_the_mean_of_its_members_and_says_so(meta_train, real_runs, pretrained, capsys):
    paths = [pretrained / name for name in ("pre/0", "other/0", "other/1", "pre/1", "pre/2")]
    test = ["-m", "stage=test", "ensemble=2", "hydra.sweep.dir=sweep"]
    assert meta_train(*test, "checkpoint=" + ",".join(map(str, paths))) == 2
    assert meta_train("stage=test", "ensemble=2", f"checkpoint={paths[0]}") == 2
    assert re.search("(?s)needs a multiple of 2.*is for a sweep of tests", capsys.readouterr().err)
    assert meta_train(*test, "checkpoint=" + ",".join(map(str, paths[:4]))) == 0
    runs = {run.config["meta_lr"]: run.results for run in collect_runs([Path("sweep")])[0]}
    assert [[finding.kind for finding in results.findings] for results in runs.values()] == [["ensemble"]] * 2
    tasks, members = evaluation_tasks(Sinusoid(), "test", Shape(None, 5, 100), range(6)), (paths[0], paths[3])
    errors = []
    for support, query, _ in map(tasks.select, range(6)):
        one, other = (meta_exp.adapt(meta_exp.load(path).algorithm, *support)(query.x).detach() for path in members)
        errors.append(float(((one + other) / 2 - query.y).square().mean()))
    assert runs[0.01].test.per_task == pytest.approx(errors, rel=1e-4)
