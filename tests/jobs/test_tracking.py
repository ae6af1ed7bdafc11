"""W&B, against a loopback server."""

import json
import sys
from pathlib import Path

import pytest
from toys import SINUSOID, read_results
from wandb_server import WandbServer

from meta_exp import workspace
from meta_exp.jobs import tracking

pytestmark = pytest.mark.slow
RUN = [*SINUSOID, "hydra.run.dir=run"]


@pytest.fixture
def server(monkeypatch):
    import wandb

    wandb.teardown()  # it would keep the settings of an earlier test
    server = WandbServer()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield server
    wandb.teardown()
    server.die()


def test_online_with_a_key(meta_train, server):
    assert meta_train(*RUN, "figures=default") == 0
    ((run_id, run),) = server.runs.items()
    results = read_results("run")
    assert json.loads(run["config"])["algorithm"]["value"]["inner_steps"] == 1
    for key in ("train/loss", "train/mse", "val/mse", "val/inner_step_10"):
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
    monkeypatch.setattr(tracking, "PATIENCE", 2)
    server.die()
    assert meta_train(*RUN) == 0
    assert list(Path("run/wandb").glob("offline-run-*"))


def test_a_server_that_dies_mid_run_costs_no_result(meta_train, server, monkeypatch):
    log_row = tracking.Tracker.log_row

    def die_then_log(tracker, row, number):
        if number == 1:
            server.die()
        log_row(tracker, row, number)

    monkeypatch.setattr(tracking.Tracker, "log_row", die_then_log)
    monkeypatch.setattr(tracking, "FINISH_PATIENCE", 2)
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
        assert meta_train(*SINUSOID, f"logger.group={'x' * 200}{last}", f"hydra.run.dir={last}") == 0
    groups = {run["groupName"] for run in server.runs.values()}
    assert [len(group) for group in groups] == [128, 128]
