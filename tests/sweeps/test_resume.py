"""What `resume=SWEEP` says, without running a trial."""

import logging
import shlex

import pytest

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command, override
from meta_exp.sweeps import record, sweep


def test_the_command_that_continues_a_resume_repeats_its_changes(tmp_path, monkeypatch, caplog):
    def press_ctrl_c(*arguments, **options):
        raise KeyboardInterrupt

    record.add_command(tmp_path, Command(["meta_lr=0.1,0.2", "prune=halving"]))
    monkeypatch.setattr(sweep.Sweep, "plan_for", press_ctrl_c)
    monkeypatch.setattr(sweep, "log", logging.getLogger(__name__))
    with caplog.at_level(logging.INFO), pytest.raises(KeyboardInterrupt):
        sweep.resume_sweep(tmp_path, Command([override("resume", tmp_path), "prune=none"]))
    command = caplog.messages[-1].removeprefix("To continue: ")
    assert shlex.split(command) == ["meta-train", f"resume={tmp_path}", "prune=none"]


def test_another_folder_is_refused_and_not_ignored(tmp_path):
    with pytest.raises(UsageError, match="continues a sweep in place"):
        sweep.resume_sweep(tmp_path, Command([override("resume", tmp_path), "hydra.sweep.dir=elsewhere"]))


def test_a_config_folder_that_has_moved_can_be_named_again(tmp_path, monkeypatch):
    def stop(configs, command, is_resumed):
        raise UsageError(command.config_dir)

    (tmp_path / "moved").mkdir()
    record.add_command(tmp_path, Command(["meta_lr=0.1,0.2"], str(tmp_path / "gone")))
    monkeypatch.setattr(sweep.Sweep, "plan_for", stop)
    with pytest.raises(UsageError, match=r"moved$"):
        sweep.resume_sweep(tmp_path, Command([override("resume", tmp_path)], str(tmp_path / "moved")))
