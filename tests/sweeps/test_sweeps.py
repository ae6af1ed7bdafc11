"""Whole sweeps. Each is a process of its own, as trials are forked from one that has computed nothing."""

import csv
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from processes import forked
from toys import SINUSOID, read_results
from wandb_server import WandbServer

from meta_exp.config import CONF

pytestmark = pytest.mark.slow
SWEEP = ["-m", *SINUSOID, "hydra.sweep.dir=sweep"]
BRIEF = [*SWEEP, "algorithm.test_inner_steps=1", "engine=loop"]
STOPPABLE = [*BRIEF, "parallel=1", "logger=none", "dataset._target_=toys.Signalling"]


def trials(tmp_path):
    return {
        file.parent.name.rpartition("-")[0]: read_results(file.parent) for file in tmp_path.glob("sweep/*/results.json")
    }


def test_a_grid_tests_only_its_winners_and_syncs_one_wandb_run_for_each_trial(tmp_path, meta_train):
    code, output = forked(*BRIEF, "algorithm.inner_lr=0.001,1e30", "seed=0,1", cwd=tmp_path)
    assert code == 0, output
    results = trials(tmp_path)
    assert all(results[f"maml-inner_lr_1e30-seed_{seed}"]["error"].startswith("Diverged") for seed in (0, 1))
    best = [f"maml-inner_lr_0.001-seed_{seed}" for seed in (0, 1)]
    assert sorted(name for name in results if results[name]["test"]) == best
    with (tmp_path / "sweep/summary.csv").open(encoding="utf-8-sig") as file:
        assert [bool(row["test_mean"]) for row in csv.DictReader(file)].count(True) == 1
    assert "<html" in (tmp_path / "sweep/report.html").read_text()

    rerun = shlex.split(output.split("To rerun a winner:\n")[1].splitlines()[0], comments=True)
    assert meta_train(*rerun[1:], "logger=none", "hydra.run.dir=again") == 0
    assert read_results("again")["test"] == results[best[0]]["test"]

    server = WandbServer()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        folders = sorted(tmp_path.glob("sweep/*/wandb/offline-run-*"))
        subprocess.run(
            [sys.executable, "-m", "wandb", "sync", "--yes", *folders], cwd=tmp_path, check=True, timeout=600
        )
    server.die()
    assert len({run["displayName"] for run in server.runs.values()}) == len(server.runs) == 4
    assert len({run["groupName"] for run in server.runs.values()}) == 2
    tested = [server.summary(run_id).get("test/mse") for run_id in server.runs]
    assert set(tested) == {None, *(results[name]["test"]["mean"] for name in best)}
    assert any("sweep/summary" in row for run_id in server.runs for row in server.history(run_id))


def test_a_killed_trial_is_recorded_and_later_tried_again(tmp_path):
    kill = {"TOY_SIGNAL": "SIGKILL", "TOY_DRAW": "4", "TOY_MARK": "mark"}
    code, output = forked(*STOPPABLE, "meta_lr=0.01,0.02", cwd=tmp_path, **kill)
    killed, survivor = (trials(tmp_path)[f"maml-meta_lr_{rate}"] for rate in (0.01, 0.02))
    assert (code, killed["status"], survivor["test"]["tasks"]) == (0, "failed", 6), output
    assert "SIGKILL" in killed["error"]

    code, output = forked("resume=sweep", cwd=tmp_path)
    assert "Resuming from meta-step 2" in output
    assert "meta_lr=0.02 has already run" in output
    assert [trial["status"] for trial in trials(tmp_path).values()] == ["finished"] * 2


def test_a_winner_whose_test_is_killed_stays_the_winner_beside_a_damaged_trial(tmp_path):
    kill = {"TOY_SIGNAL": "SIGKILL", "TOY_SPLIT": "test", "TOY_DRAW": "1", "TOY_MARK": "mark"}
    code, output = forked(*STOPPABLE, "meta_lr=0.01,0.02", cwd=tmp_path, **kill)
    winner, loser = sorted(tmp_path.glob("sweep/maml-*"), key=lambda folder: read_results(folder)["val"]["mean"])
    assert (code, read_results(winner)["status"], read_results(loser)["test"]) == (1, "finished", None), output
    assert "meta-test failed" in read_results(winner)["error"]

    (loser / "results.json").write_text("")
    code, output = forked("resume=sweep", "chunk_size=1", cwd=tmp_path)
    assert (code, read_results(winner)["test"]["tasks"]) == (0, 6), output
    assert "results.json is damaged" in output
    assert yaml.safe_load((winner / "config.yaml").read_text())["chunk_size"] == 1


def test_an_interrupted_search_finishes_its_trial_and_stops_at_its_length(tmp_path):
    stop = {"TOY_SIGNAL": "SIGTERM", "TOY_TARGET": "parent", "TOY_DRAW": "4", "TOY_MARK": "mark"}
    search = ["sweeper=optuna", "hydra.sweeper.n_trials=3", "algorithm.inner_lr=interval(0.001,0.002)"]
    code, output = forked(*STOPPABLE, *search, "hydra.sweeper.sampler.seed=0", cwd=tmp_path, **stop)
    assert (code, [trial["steps_done"] for trial in trials(tmp_path).values()]) == (130, [3]), output

    code, output = forked("resume=sweep", "chunk_size=1", cwd=tmp_path)
    assert "Resuming from meta-step 3" in output
    ranked = sorted(trials(tmp_path).values(), key=lambda trial: trial["val"]["mean"])
    assert [(trial["steps_done"], bool(trial["test"])) for trial in ranked] == [(4, True), (4, False), (4, False)], (
        output
    )


def test_side_by_side_trials_get_the_weights_and_scores_that_they_get_one_at_a_time(tmp_path):
    grid = [*BRIEF, "logger=none", "prune=halving", "meta_lr=1e-6,1e-5"]
    found = {}
    for parallel in ("2", "1"):
        (folder := tmp_path / parallel).mkdir()
        code, output = forked(*grid, f"parallel={parallel}", cwd=folder, OMP_NUM_THREADS=None)
        assert code == 0, output
        weights = [torch.load(file, weights_only=True)["state_dict"] for file in sorted(folder.rglob("last.ckpt"))]
        found[parallel] = weights, [(t["status"], t["val"], t["test"], t["hardware"]) for t in trials(folder).values()]
    torch.testing.assert_close(found["2"][0], found["1"][0], rtol=0, atol=0)
    assert sorted(found["2"][1], key=str) == sorted(found["1"][1], key=str)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("algorithm=maml,lstm algorithm.innr_lr=0.1,0.4", "Did you mean algorithm.inner_lr?"),
        ("algorithm=maml,lstm anil.meta_lr=0.1,0.4", "no trial has algorithm=anil"),
        ("--config-dir mine experiment=maml_sinusoid_paper,parallel", "one launcher for all its trials"),
        ("prune=halving seed=0,1", "no cell has two settings"),
        ("prune=halving meta_lr=0.1,0.2 steps=16 val_every=16", "Set val_every=2"),
        ("seed=0,1 parallel=0", "parallel=0"),
        ("seed=range(3,3)", "has no values"),
        ("algorithm.inner_lr=0.1,0.4 compare=[algorithm.innr_lr]", "no trial has the key"),
        ("chunk_size=1,2", "add compare=[chunk_size]"),
        ("seed=0,1 logger.project=team/few-shot", "W&B allows"),
        ("algorithm.inner_steps=1,10000", "the limit in training is 1,000"),
        ("meta_lr=0.1,-1", "meta_lr=-1"),
        ("meta_lr=interval(0.1,1.0)", "sweeper=optuna"),
        ("sweeper=optuna k_shot=int(interval(1,5))", "a key that a sweep selects over"),
        ("sweeper=optuna meta_lr=interval(0.2,0.1)", "can't be searched"),
        ("sweeper=optuna hydra.sweeper.n_jobs=2 parallel=3", "another name for parallel"),
        ("sweeper=optuna hydra.sweeper.direction=minimize", "The metric says which direction"),
        ("seed=range(1000000000)", "over 10,000 trials"),
    ],
)
def test_mistakes_are_refused_before_the_first_trial(meta_train, capsys, arguments, expected):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/parallel.yaml").write_text("# @package _global_\ndefaults: [override /launcher: joblib]")
    assert meta_train(*SWEEP, *arguments.split()) == 2
    assert expected in capsys.readouterr().err
    assert not Path("sweep").exists()


def test_what_the_data_rules_out_is_refused_too(tmp_path):
    code, output = forked(*SWEEP, "n_way=5", "seed=0,1", cwd=tmp_path)
    assert (code, output.strip()) == (2, "error: n_way: these tasks have no classes. Leave n_way and ways out.")
    assert not (tmp_path / "sweep").exists()


def test_the_wandb_sweep_files_command_runs(meta_train):
    from wandb.sdk.launch.sweeps import utils as sweep_utils

    sweep = yaml.safe_load((CONF.parent / "examples/wandb-sweep.yaml").read_text())
    values = {key: {"value": space.get("min") or space["values"][0]} for key, space in sweep["parameters"].items()}
    generated = sweep_utils.create_sweep_command_args({"args": values})["args_no_hyphens"]
    assert sweep["command"][2:4] == ["-m", "meta_exp.train"]
    arguments = [word for entry in sweep["command"][4:] for word in (generated if "args" in entry else [entry])]
    assert meta_train(*arguments, "steps=1", "val_tasks=2", "learner.width=4", "hydra.run.dir=run") == 0
    assert read_results("run")["test"] is None
    assert sweep["metric"]["name"].encode() in next(Path("run/wandb").glob("offline-run-*/*.wandb")).read_bytes()
