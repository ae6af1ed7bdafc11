"""`--dry-run` finds what the real command would, and writes nothing."""

from pathlib import Path

import pytest
from processes import forked
from toys import SINUSOID

from meta_exp.commands import dry_run
from meta_exp.jobs.timing import Timing
from meta_exp.runs.lock import locked
from meta_exp.sweeps import places, sweep

pytestmark = pytest.mark.slow


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


@pytest.fixture
def preview(made_up, monkeypatch, capsys):
    """Each meta-step takes a minute, and nothing else takes any time."""

    def preview(command, words):
        capsys.readouterr()
        before = files()
        with monkeypatch.context() as patch:
            patch.setattr(sweep, "ThisMachine", places.ThisMachine)
            patch.setattr(dry_run, "in_child", lambda work: Timing(meta_step=60, task=0))
            assert command(f"{words} parallel=2 --dry-run") == 0
        assert (files(), made_up.trained) == (before, [])
        return capsys.readouterr().out

    return preview


def test_a_grid_shows_its_cells_what_is_done_and_the_time_of_the_rest(made_up, preview):
    assert made_up("meta_lr=0.1 k_shot=1") == 0
    shown = preview(made_up, "meta_lr=0.1,0.2 k_shot=1,5")
    assert "4 trials in 2 cells" in shown
    assert (
        "algorithm=maml k_shot=1\n  selects over meta_lr=0.1, meta_lr=0.2\n    maml meta_lr=0.1 k_shot=1: done" in shown
    )
    assert shown.count("new, 4 min") == 3
    assert "With 2 at once, that takes about 8 min" in shown
    assert "at meta-step 4, 6 min" in preview(made_up.resume, "steps=10")


def test_a_search_shows_its_space_and_opens_no_study(made_up, preview):
    shown = preview(made_up, "sweeper=optuna hydra.sweeper.n_trials=5")
    assert "selects over meta_lr=tag(log, interval(3e-4, 2e-2))" in shown
    assert "5 settings in 5 trials, of which 0 are done" in shown
    assert "about 12 min" in shown


def test_a_trial_that_the_real_sweep_would_lose_is_named(tmp_path):
    code, output = forked("-m", *SINUSOID, "engine=loop", "logger=none", "n_way=null,5", "--dry-run", cwd=tmp_path)
    assert (code, list(tmp_path.iterdir())) == (2, []), output
    assert "maml n_way=5: would fail" in output
    assert "maml n_way=None: new, " in output
    assert "these tasks have no classes" in output


def test_one_run_is_checked_as_the_real_command_checks_it(meta_train, capsys):
    run = [*SINUSOID, "engine=loop", "algorithm.test_inner_steps=1", "--dry-run"]
    assert (meta_train(*run), files()) == (0, {})
    assert "meta-train from step 0 to 4, and then meta-test on 6 tasks" in capsys.readouterr().out
    Path("file").touch()
    with locked(Path("busy")):
        for word in ("n_way=5", "hydra.run.dir=file/run", "hydra.run.dir=busy", "parallel=2"):
            assert meta_train(*run, word) == 2, word
