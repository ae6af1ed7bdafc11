"""A stopped run, continued, is bit for bit the unbroken one."""

from pathlib import Path

import pytest
import torch
from processes import forked
from toys import SINUSOID, read_results

import meta_exp
from meta_exp.runs.folder import RunFolder

pytestmark = pytest.mark.slow
RUN = [*SINUSOID, "logger=none", "engine=loop", "steps=10", "val_every=4", "log_every=3"]
RUN += ["dataset._target_=toys.Signalling", "learner._target_=toys.DropoutNet"]


def outcome(folder):
    results, rows = read_results(folder), RunFolder(Path(folder)).read_metrics()
    weights = torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    weights = {name: weight.tolist() for name, weight in weights.items()}
    return results["status"], results["val"], results["test"], [row | {"seconds": 0} for row in rows], weights


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "run"
    meta_exp.run([*RUN, f"hydra.run.dir={folder}"])
    return outcome(folder)


@pytest.mark.parametrize(
    ("signal", "split", "draw"),
    [("SIGINT", "train", 6), ("SIGTERM", "train", 5), ("SIGTERM", "val", 7), ("SIGINT", "test", 1)],
)
def test_after_a_signal(meta_train, monkeypatch, capsys, unbroken, signal, split, draw):
    for name, value in {"SIGNAL": signal, "SPLIT": split, "DRAW": str(draw), "MARK": "mark"}.items():
        monkeypatch.setenv(f"TOY_{name}", value)
    assert meta_train(*RUN, "hydra.run.dir='broken (1)'") == 130
    assert read_results("broken (1)")["status"] == "interrupted"
    assert "To continue" in capsys.readouterr().out
    assert meta_train("resume='broken (1)'") == 0
    assert outcome("broken (1)") == unbroken
    assert not Path("outputs").exists()


@pytest.mark.parametrize("network", ["toys.DropoutNet", "meta_exp.learners.MLP"])
def test_under_the_compiler(meta_train, monkeypatch, network):
    run = [*RUN, "engine=compile", "optimizer=adamw", "warmup_steps=2", f"learner._target_={network}"]
    assert meta_train(*run, "hydra.run.dir=unbroken") == 0
    for name, value in {"SIGNAL": "SIGTERM", "DRAW": "6", "MARK": "mark"}.items():
        monkeypatch.setenv(f"TOY_{name}", value)
    assert meta_train(*run, "hydra.run.dir=broken") == 130
    assert read_results("broken")["steps_done"] == 5
    assert meta_train("resume=broken") == 0
    assert outcome("broken") == outcome("unbroken")
    assert read_results("broken")["audit"]["compared_with"] == "loop"


def test_after_a_kill(meta_train, tmp_path, unbroken):
    kill = {"TOY_SIGNAL": "SIGKILL", "TOY_DRAW": "9", "TOY_MARK": "mark"}
    assert forked(*RUN, "hydra.run.dir=broken", cwd=tmp_path, **kill)[0] == -9
    assert (read_results("broken")["status"], read_results("broken")["steps_done"]) == ("interrupted", 4)
    with Path("broken/metrics.jsonl").open("a") as file:
        file.write('{"split": "tra')
    assert meta_train("resume=broken") == 0
    assert outcome("broken") == unbroken


def test_an_old_run_is_continued_but_never_overwritten_or_changed(meta_train, capsys):
    assert meta_train(*RUN, "stage=train", "hydra.run.dir=run") == 0
    assert read_results("run")["test"] is None
    files = {file: file.read_bytes() for file in Path("run").rglob("[!.]*.*")}
    for arguments, message in (
        ([*RUN, "hydra.run.dir=run"], "never overwrites"),
        (["resume=run", "meta_lr=0.5"], "can't change that"),
        (["resume=run", "algorithm=lstm"], "has algorithm=maml"),
        (["resume=run", "steps=2"], "is at step 10"),
        (["resume=nowhere"], "holds no run"),
    ):
        assert meta_train(*arguments) == 2
        assert message in capsys.readouterr().err
    assert files == {file: file.read_bytes() for file in Path("run").rglob("[!.]*.*")}
    assert meta_train("resume=run", "stage=all", "steps=12") == 0
    assert (read_results("run")["steps_done"], read_results("run")["test"]["tasks"]) == (12, 6)
