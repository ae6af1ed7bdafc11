"""W&B, against a loopback server."""

import csv
import json
import os
import signal
import sys
from pathlib import Path

import pytest
import wandb
from processes import forked
from toys import SINUSOID, read_results
from wandb_server import WandbServer

import meta_exp
from meta_exp import workspace
from meta_exp.base import findings
from meta_exp.data import Sinusoid
from meta_exp.jobs import tracking

pytestmark = pytest.mark.slow
QUICK = [*SINUSOID, "engine=loop", "logger=wandb", "learner.hidden=[4]", "algorithm.test_inner_steps=2"]
RUN = [*QUICK, "hydra.run.dir=run"]


@pytest.fixture
def server(monkeypatch):
    wandb.teardown()  # it would keep the settings of an earlier test
    server = WandbServer()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    for channel in ("GRAPHQL", "FILE_STREAM", "FILE_TRANSFER"):  # W&B would retry a dead server for many seconds.
        monkeypatch.setenv(f"WANDB_X_{channel}_RETRY_WAIT_MIN_SECONDS", "0.01")
        monkeypatch.setenv(f"WANDB_X_{channel}_RETRY_WAIT_MAX_SECONDS", "0.05")
    yield server
    wandb.teardown()
    server.die()


def curves(server, run_id):
    history = server.history(run_id)
    numbers = [row["_step"] for row in history]
    assert numbers == sorted(set(numbers))
    return [[row["step"] for row in history if name in row] for name in ("train/loss", "val/mse")]


def start_offline_run(steps):
    run = wandb.init(id="same", project="meta_exp", mode="offline", settings={"silent": True})
    for step in steps:
        run.log({"step": step, "train/loss": 0}, step=step)
    run.finish()


def test_the_server_overwrites_the_curve_of_a_run_that_is_not_resumed(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start_offline_run([0, 1, 2])
    start_offline_run([3])
    server.sync(tmp_path)
    assert [row["step"] for row in server.history("same")] == [3, 1, 2]


def test_online_with_a_key(meta_train, server):
    assert meta_train(*RUN, "figures=default") == 0
    ((run_id, run),) = server.runs.items()
    results = read_results("run")
    assert json.loads(run["config"])["algorithm"]["value"]["inner_steps"] == 1
    for key in ("train/loss", "train/mse", "val/mse", "val/inner_step_2"):
        assert [row["step"] for row in server.history(run_id) if key in row] == [2, 4]
    assert server.summary(run_id)["test/mse"] == results["test"]["mean"]
    assert Path("run/figures/curves.png").read_bytes() in server.uploads.values()


def test_offline_without_a_key_and_the_checkpoint_on_request(meta_train, server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert meta_train(*RUN, "logger.save_checkpoint=true") == 0
    (log,) = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert b"best.ckpt" in log.read_bytes()
    assert not server.runs


def test_a_dead_server_means_offline(meta_train, server, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE", 1)
    server.die()
    assert meta_train(*RUN) == 0
    assert list(Path("run/wandb").glob("offline-run-*"))


def test_a_server_that_dies_mid_run_costs_no_result(meta_train, server, monkeypatch):
    log_row = tracking.Tracker.log_row

    def die_then_log(tracker, row):
        if (row["split"], row["step"]) == ("val", 2):
            server.die()
            monkeypatch.setattr(tracking, "PATIENCE", 1)
            monkeypatch.setattr(wandb.Api, "_HTTP_TIMEOUT", 1)  # for each table that is logged
        log_row(tracker, row)

    monkeypatch.setattr(tracking.Tracker, "log_row", die_then_log)
    monkeypatch.setattr(tracking, "FINISH_PATIENCE", 1)
    assert meta_train(*RUN) == 0
    assert len(server.runs) == 1
    assert read_results("run")["test"]["tasks"] == 6


def test_an_error_inside_wandb_costs_no_result(meta_train, monkeypatch, capsys):
    monkeypatch.setattr("wandb.init", lambda **_: 1 / 0)
    assert meta_train(*RUN) == 0
    assert "W&B failed to start" in capsys.readouterr().err


def test_the_workspace_plots_the_logged_keys_by_group(server, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["workspace", "lab", "meta_exp"])
    workspace.main()
    (view,) = server.views
    assert '"val/accuracy"' in json.dumps(view)
    assert view["section"]["runSets"][0]["grouping"] == [{"section": "run", "name": "group"}]


def test_a_group_that_is_too_long_for_wandb_is_cut_and_stays_distinct(meta_train, server):
    for last in "ab":
        assert meta_train(*QUICK, "steps=0", f"logger.group={'x' * 200}{last}", f"hydra.run.dir={last}") == 0
    groups = {run["groupName"] for run in server.runs.values()}
    assert [len(group) for group in groups] == [128, 128]


class Doubtful(Sinusoid):
    """Has a finding for as long as the file `doubt` exists."""

    def check_splits(self, shapes):
        if Path("doubt").exists():
            findings.report(findings.Kind.COPIES, "Two examples are the same.")


class Preempted(Sinusoid):
    """At its sixth training draw, SIGTERM reaches the run and W&B's service, as it does under a scheduler."""

    draws = 0

    def sample(self, split, shape, n_tasks, generator):
        self.draws += split == "train"
        if self.draws == 6 and not Path("mark").exists():
            Path("mark").touch()
            service = wandb.setup().assert_service()._proc._process
            service.terminate()
            service.wait()
            os.kill(os.getpid(), signal.SIGTERM)
        return super().sample(split, shape, n_tasks, generator)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_an_extended_run_keeps_every_point_and_only_its_current_results(meta_train, server, monkeypatch, mode):
    monkeypatch.setenv("WANDB_MODE", mode)
    Path("doubt").touch()
    assert meta_train(*RUN, f"dataset._target_={__name__}.Doubtful") == 0
    if mode == "online":
        (summary,) = map(server.summary, server.runs)
        assert summary["findings"] == [{"kind": "copies", "message": "Two examples are the same."}]
        assert summary["transductive"] is False
    Path("doubt").unlink()
    assert meta_train("resume=run", "steps=8", "stage=train") == 0
    if mode == "offline":
        server.sync(Path("run"))
    (run_id,) = server.runs
    assert curves(server, run_id) == [[2, 4, 6, 8]] * 2
    summary = server.summary(run_id)
    assert (summary["findings"], summary["best_val/mse"]) == ([], read_results("run")["val"]["mean"])
    assert "test/mse" not in summary


def test_sigterm_to_wandbs_service_loses_nothing(meta_train, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert meta_train(*RUN, f"dataset._target_={__name__}.Preempted", "steps=8") == 130
    server.sync(Path("run"))
    (run_id,) = server.runs
    assert (curves(server, run_id), server.summary(run_id)["status"]) == ([[2, 4]] * 2, "interrupted")


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_killed_run_gets_each_point_once(meta_train, server, monkeypatch, mode):
    monkeypatch.setenv("WANDB_MODE", mode)
    kill = {"TOY_SIGNAL": "SIGKILL", "TOY_DRAW": "7", "TOY_MARK": "mark"}
    assert forked(*RUN, "dataset._target_=toys.Signalling", "steps=8", "log_every=1", cwd=".", **kill)[0] == -9
    assert meta_train("resume=run") == 0
    if mode == "offline":
        server.sync(Path("run"))
    (run_id,) = server.runs
    assert curves(server, run_id) == [[1, 2, 3, 4, 5, 6, 7, 8], [2, 4, 6, 8]]


def test_each_trial_of_a_pruned_sweep_has_its_own_whole_curve_whatever_run_is_inherited(server, tmp_path):
    sweep = ["-m", *QUICK, "meta_lr=0.01,1e-9", "prune=halving", "hydra.sweep.dir=sweep"]
    code, output = forked(*sweep, cwd=tmp_path, WANDB_MODE="offline", WANDB_RUN_ID="one", WANDB_SWEEP_ID="theirs")
    assert code == 0, output
    server.sync(tmp_path)
    assert sorted(curves(server, run_id) for run_id in server.runs) == [[[2]] * 2, [[2, 4]] * 2]


def test_the_callers_own_run_stays_open_and_untouched(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_RUN_ID", "theirs")
    theirs = wandb.init(project="meta_exp", config={"mine": 1}, settings={"silent": True})
    theirs.log({"own": 1})
    meta_exp.run(RUN)
    assert wandb.run is theirs
    wandb.log({"own": 2})
    theirs.finish()
    assert [(row.get("own"), row.get("step")) for row in server.history("theirs")] == [(1, None), (2, None)]
    assert "status" not in server.summary("theirs")
    assert json.loads(server.runs["theirs"]["config"]).keys() == {"mine", "_wandb"}
    (ours,) = server.runs.keys() - {"theirs"}
    assert curves(server, ours) == [[2, 4]] * 2


def test_a_lightning_logger_gets_the_findings(meta_train):
    Path("doubt").touch()
    words = [word for word in RUN if word != "logger=wandb"]
    assert meta_train(*words, "logger=csv", f"dataset._target_={__name__}.Doubtful") == 0
    with Path("run/csv/version_0/metrics.csv").open() as file:
        *_, last = csv.DictReader(file)
    assert [float(last[name]) for name in ("findings", "findings/copies", "transductive")] == [1, 1, 0]
    assert "findings: Two examples are the same." in Path("run/csv/version_0/hparams.yaml").read_text()
