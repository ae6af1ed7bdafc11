"""Missing files, damage, changed data and a full disk are named, and destroy nothing."""

import errno
import os
import random
import re
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import class_folders, save
from PIL import Image
from toys import SINUSOID, TINY, read_results

import meta_exp
from meta_exp.base.errors import UsageError
from meta_exp.core.description import Description
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder

pytestmark = pytest.mark.slow
RUN = [*SINUSOID, "logger=none", "learner.hidden=[4]", "engine=loop", "algorithm.test_inner_steps=1"]
PHOTOS = ["dataset=folder", "dataset.path=photos", "learner=mlp", "learner.hidden=[2]", "n_query=1", "logger=none"]
PHOTOS += [*TINY, "engine=loop", "algorithm=protonet", "steps=2", "val_tasks=2", "test_tasks=2"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished") / "run"
    meta_exp.run([*RUN, f"hydra.run.dir={folder}"])
    return folder


@pytest.fixture
def run(meta_train, finished):
    """A finished run, in a folder whose name needs quotes in any advice."""
    return RunFolder(shutil.copytree(finished, Path("my run").resolve()))


def files(folder):
    return {
        file: file.read_bytes() for file in Path(folder).rglob("[!.]*.*") if file.is_file() and file.suffix != ".log"
    }


def advised_command(message):
    return shlex.split(re.search(r"meta-train (.*)", message)[1])


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[place] ^= 0x10
    file.write_bytes(data)


def damage_a_weight(file):
    weight = next(iter(torch.load(file, weights_only=True)["state_dict"].values()))
    flip(file, file.read_bytes().index(weight.numpy().tobytes()))


def repaint(photos, split, run):
    for name in RunFolder(run).read_splits()[split]:
        for file in Path(photos, name).iterdir():
            save(file, 255 - np.asarray(Image.open(file)))


@pytest.mark.parametrize("harm", [Path.unlink, damage_a_weight])
@pytest.mark.parametrize("name", ["last.ckpt", "best.ckpt"])
def test_a_lost_checkpoint_is_named_and_the_advice_works(meta_train, capsys, run, name, harm):
    harm(run.path / "checkpoints" / name)
    before = files(run.path)
    assert meta_train("resume='my run'", "steps=8") == 2
    message = capsys.readouterr().err
    assert re.search(f"{name} (is missing|is damaged|isn't a file)", message)
    assert files(run.path) == before
    assert meta_train(*advised_command(message), "hydra.run.dir=scored") == 0
    assert read_results("scored")["test"]["tasks"] == 6


def test_a_run_that_has_finished_training_is_meta_tested_without_its_last_checkpoint(meta_train, run):
    assert meta_train(*RUN, "stage=train", "hydra.run.dir=untested") == 0
    untested = RunFolder(Path("untested"))
    untested.last_checkpoint.unlink()
    before = untested.best_checkpoint.read_bytes(), untested.read_metrics()
    assert meta_train("resume=untested", "stage=all") == 0
    assert (untested.best_checkpoint.read_bytes(), untested.read_metrics()) == before
    assert [untested.read_results().scores(key) for key in ("val", "test")] == [
        run.read_results().scores(key) for key in ("val", "test")
    ]


def test_scores_outlive_both_checkpoints_and_a_run_without_scores_starts_again(meta_train, run):
    results = run.read_results()
    shutil.rmtree(run.path / "checkpoints")
    assert meta_train("resume='my run'") == meta_train("resume='my run'", "steps=8") == 2
    assert run.read_results() == results
    run.write_results(results.changed(status="interrupted", steps_done=0, val=None, test=None))
    assert meta_train("resume='my run'") == 0
    assert run.read_results().test == results.test


def test_a_taken_folder_is_offered_for_resuming_only_if_that_works(meta_train, capsys, run):
    assert meta_train(*RUN, "hydra.run.dir='my run'") == 2
    assert meta_train(*advised_command(capsys.readouterr().err)) == 0
    Path("paper/figures").mkdir(parents=True)
    assert meta_train(*RUN, "hydra.run.dir=paper") == 2
    assert "resume" not in capsys.readouterr().err.partition("already holds")[2]


def test_a_flipped_bit_in_a_checkpoint_is_refused_or_harmless(tmp_path):
    file, weights = tmp_path / "a.ckpt", {"weight": torch.randn(50)}
    Checkpoint({"seed": 3}, Description((1,), 1), weights, {"step": 1}, []).save(file)
    intact, original = file.read_bytes(), Checkpoint.load(file)
    refused, choose = 0, random.Random(0).choice
    for place in range(len(intact)):
        mask = 0x10 if place >= intact.index(b"PK\x01\x02") else 1 << choose(range(8))
        file.write_bytes(intact[:place] + bytes([intact[place] ^ mask]) + intact[place + 1 :])
        try:
            loaded = Checkpoint.load(file)
        except UsageError as error:
            refused += 1
            assert "a.ckpt is damaged" in str(error)
        else:
            assert loaded.state_dict["weight"].equal(weights["weight"]), place
            assert (loaded.config, loaded.progress) == (original.config, original.progress)
    assert refused > weights["weight"].nbytes


def test_nul_bytes_among_the_curves_are_named_and_those_after_the_checkpoint_are_dropped(meta_train, capsys, run):
    intact = run.metrics_file.read_bytes()
    for damaged in (bytes(40) + intact[40:], bytes(len(intact))):
        run.metrics_file.write_bytes(damaged)
        before = files(run.path)
        assert meta_train("resume='my run'", "steps=6") == 2
        assert "metrics.jsonl is damaged: it holds NUL bytes" in capsys.readouterr().err
        assert files(run.path) == before
    run.metrics_file.write_bytes(intact + bytes(40) + b"\n")
    assert meta_train("resume='my run'", "steps=6") == 0
    assert [row["step"] for row in run.read_metrics()] == [2, 2, 4, 4, 6, 6]
    run.metrics_file.unlink()  # as the message advises
    assert meta_train("resume='my run'", "steps=8") == 0
    assert [row["step"] for row in run.read_metrics()] == [8, 8]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Only Linux has a device that is always full.")
@pytest.mark.parametrize("name", ["checkpoints/.last.ckpt.partial", ".results.json.partial"])
def test_a_full_disk_is_named_and_the_run_continues_later(meta_train, capsys, run, name):
    (run.path / "train.log").unlink()
    for full in ("train.log", name):
        (run.path / full).symlink_to("/dev/full")
    saved = run.last_checkpoint.read_bytes()
    assert meta_train("resume='my run'", "steps=6") == 1
    output = capsys.readouterr()
    assert output.err.startswith(f"error: The disk is full ({os.strerror(errno.ENOSPC)})")
    assert len(output.err.splitlines()) == 1
    assert run.last_checkpoint.read_bytes() == saved
    assert meta_train(*advised_command(output.out), "steps=6") == 0
    assert run.read_results().steps_done == 6


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_run_is_not_resumed_on_other_images(meta_train, capsys, split):
    class_folders(Path("photos"), 15, 3)
    assert meta_train(*PHOTOS, "hydra.run.dir=run") == 0
    repaint("photos", split, Path("run"))
    before = files("run")
    assert meta_train("resume=run", "steps=6") == 2
    assert "has changed since" in capsys.readouterr().err
    assert files("run") == before


def test_a_sweep_never_ranks_scores_on_other_images(meta_train, capsys):
    sweep = ["-m", *PHOTOS, "stage=train"]
    class_folders(Path("photos"), 15, 3)
    assert meta_train(*sweep, "meta_lr=0.01", "hydra.sweep.dir=old") == 0
    (trial,) = Path("old").glob("protonet*")
    repaint("photos", "val", trial)
    before = files("old")
    assert meta_train(*sweep, "meta_lr=0.02", "hydra.sweep.dir=old") == 2
    assert "has changed since" in capsys.readouterr().err
    assert files("old") == before

    # Images that change in the middle of a sweep leave trials like these side by side.
    from meta_exp.sweeps.sweep import Sweep

    with pytest.MonkeyPatch.context() as patch:
        train = Sweep.run_trials
        patch.setattr(Sweep, "run_trials", lambda self: (train(self), shutil.copytree(trial, Path("new", trial.name))))
        assert meta_train(*sweep, "meta_lr=0.02", "hydra.sweep.dir=new") == 2
    assert "The data changed during the sweep" in capsys.readouterr().err


def test_under_submitit_sigterm_saves_the_run_which_goes_on(meta_train, monkeypatch):
    saved_at, save_checkpoint = [], Checkpoint.save

    def spy(checkpoint, path):
        saved_at.extend([checkpoint.progress["step"]] * (path.name == "last.ckpt"))
        save_checkpoint(checkpoint, path)

    monkeypatch.setattr(Checkpoint, "save", spy)
    environment = {"SUBMITIT_EXECUTOR": "slurm", "TOY_SIGNAL": signal.SIGTERM.name, "TOY_DRAW": "2", "TOY_MARK": "mark"}
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert meta_train(*RUN, "dataset._target_=toys.Signalling", "steps=6", "val_every=6", "hydra.run.dir=run") == 0
    assert saved_at == [1, 6]


@pytest.mark.slow
def test_a_resume_keeps_a_figure_that_the_user_has_edited(meta_train):
    own = ["dataset=custom", "dataset._target_=toys.Patterns", "learner.width=2", "logger=none", "engine=loop"]
    assert meta_train(*own, *TINY, "figures=default", "hydra.run.dir=drawn") == 0
    Path("drawn/figures/curves.png").write_text("with my arrows")
    assert meta_train("resume=drawn", "steps=6") == 0
    assert Path("drawn/figures/curves.png").read_text() == "with my arrows"
    assert Path("drawn/figures/curves-2.png").read_bytes().startswith(b"\x89PNG")
