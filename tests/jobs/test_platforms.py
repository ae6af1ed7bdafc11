"""Other systems' terminals, signals and memory errors, simulated here, and the limit that depends on the machine."""

import io
import os
import signal
import sys
from functools import partial
from pathlib import Path

import pytest
from pictures import class_folders
from toys import SINUSOID, TINY

from meta_exp import predict
from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.jobs import limits
from meta_exp.report import cli
from meta_exp.sweeps import isolation


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.slow
def test_each_command_prints_to_a_terminal_with_a_narrow_encoding(meta_train, monkeypatch, encoding):
    def narrow_terminal():
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
        return sys.stdout.buffer

    class_folders(Path("photos"), [f"猫{number}" for number in range(15)], 3)
    class_folders(Path("support"), ["猫", "犬"], 1)
    Path("support/forgotten").mkdir()
    printed = narrow_terminal()
    photos = ["dataset=folder", "dataset.path=photos", "learner=mlp", "algorithm=protonet", "n_query=1", "engine=loop"]
    assert meta_train(*photos, *TINY, "logger=none", "hydra.run.dir=run") == 0
    assert rb"\u732b" in printed.getvalue()

    printed = narrow_terminal()
    monkeypatch.setattr(sys, "argv", ["meta-predict", "checkpoint=run", "support=support", "query=support"])
    predict.main()
    assert b"empty folders: forgotten" in printed.getvalue()
    assert "犬" in Path("predictions.csv").read_text(encoding="utf-8")

    printed = narrow_terminal()
    cli.main(["run", "--out", "猫.html"])
    assert rb"\u732b.html" in printed.getvalue()


@pytest.mark.slow
def test_without_fork_or_sigkill_a_trials_death_is_still_explained(monkeypatch):
    monkeypatch.setattr(isolation, "START_METHOD", "spawn")
    monkeypatch.delattr(signal, "SIGKILL")
    with pytest.raises(UsageError, match="The process exited with status 3"):
        isolation.in_child(partial(os._exit, 3))


def test_without_setsid_ddp_is_refused_by_name(meta_train, monkeypatch, capsys):
    monkeypatch.delattr(os, "setsid")
    assert meta_train(*SINUSOID, "device=ddp") == 2
    assert "device=ddp needs Linux or macOS" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("MPS backend out of memory (MPS allocated: 17.2 GB, other allocations: 1.1 GB)", True),
        ("[enforce fail at alloc_cpu.cpp:114] data. DefaultCPUAllocator: not enough memory: you tried", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_memory_errors_are_recognised(message, expected):
    assert is_out_of_memory(RuntimeError(message)) == expected


@pytest.mark.slow
def test_an_inner_loop_whose_graph_cannot_fit_is_refused_unless_it_is_first_order(meta_train, monkeypatch, capsys):
    """Each second-order step keeps its own 200×200 weights of 160 kB, so 60 steps can't fit in 8 MB."""
    monkeypatch.setattr(limits, "_total_memory", lambda device: 8 * 10**6)
    run = [*SINUSOID, "learner.hidden=[200,200]", "algorithm.inner_steps=60", "steps=1", "engine=loop", "logger=none"]
    assert meta_train(*run) == 2
    assert "the backward pass of one task would need at least" in capsys.readouterr().err
    assert meta_train(*run, "algorithm=fomaml") == 0
