"""The state of a sweep, as another process sees it."""

import json
import time
from pathlib import Path

import pytest

from meta_exp.runs.folder import RunFolder
from meta_exp.runs.lock import locked
from meta_exp.runs.results import Results
from meta_exp.runs.sweep_state import note_run, note_start, read_sweep_state


def config(algorithm="maml", stage="train"):
    return {"choices": {"algorithm": algorithm}, "steps": 100, "stage": stage, "provenance": {}}


def plan(sweep, names, **more):
    trials = [{"name": name, "folder": name, "config": config()} for name in names]
    (sweep / "sweep.json").write_text(json.dumps({"format": 2, "plans": [{"trials": trials} | more]}))


def store(path: Path, status, steps_done, stage="train"):
    (folder := RunFolder(path)).write_config(config(stage=stage))
    folder.write_results(Results(status=status, steps_done=steps_done, train_seconds=steps_done / 10))
    return folder


def test_each_trial_has_its_phase_and_the_time_left_follows_the_pace_so_far(tmp_path, monkeypatch):
    plan(tmp_path, ["done", "running", "testing", "paused", "new", "pruned", "failed", "damaged"])
    store(tmp_path / "done", "finished", 100)
    store(tmp_path / "testing", "interrupted", 100, stage="all")
    monkeypatch.setattr(time, "time", lambda: 1000)
    note_start(tmp_path)
    for name, steps_done in {"paused": 50, "pruned": 20, "failed": 10}.items():
        store(tmp_path / name, name, steps_done)
    store(tmp_path / "running", "interrupted", 0).append_metrics({"step": 20, "seconds": 2.0})
    store(tmp_path / "damaged", "finished", 0).results_file.write_text("")
    monkeypatch.setattr(time, "time", lambda: 1030)

    with locked(tmp_path), locked(tmp_path / "running"), locked(tmp_path / "testing"):
        state = read_sweep_state(tmp_path)
    phases = ["done", "running", "testing", "waiting", "waiting", "pruned", "failed", "failed"]
    assert [trial.phase for trial in state.trials] == phases
    assert state.seconds_left == pytest.approx((80 + 50 + 100) * 30 / 100)  # 100 meta-steps have taken 30 s.
    assert str(state) == "1 done, 1 running, 1 being tested, 2 waiting, 1 pruned, 2 failed; about 69 s left"
    note_run(RunFolder(tmp_path / "new"))
    assert str(read_sweep_state(tmp_path)) == "1 done, 3 waiting, 1 pruned, 2 failed, 1 missing; stopped"


def test_a_search_counts_the_trials_that_it_has_yet_to_choose(tmp_path):
    plan(tmp_path, ["one end", "the other"], budget={"maml": 5})
    store(tmp_path / "maml-1", "finished", 100)
    note_run(RunFolder(tmp_path / "maml-deleted"))
    assert read_sweep_state(tmp_path).counts == {"done": 1, "waiting": 3, "missing": 1}


def test_a_first_stage_is_shown_and_isnt_taken_for_the_trials_overhead(tmp_path, monkeypatch):
    plan(tmp_path, ["running"])
    monkeypatch.setattr(time, "time", lambda: 1000)
    note_start(tmp_path)
    store(tmp_path / ".pretrain/waves-seed_0-abc", "finished", 100)
    store(tmp_path / "running", "interrupted", 10)
    monkeypatch.setattr(time, "time", lambda: 1011)
    with locked(tmp_path):
        state = read_sweep_state(tmp_path)
    assert [(each.name, each.phase) for each in state.first_stages] == [("first stage waves-seed_0", "done")]
    assert (len(state.trials), state.seconds_left) == (1, pytest.approx(9))
