"""A run on several processes is the run of one, whoever has started them. Locks work on any file system."""

import errno
import fcntl
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from processes import SERVER, forked
from toys import SINUSOID, last_weights, read_results

import meta_exp
from meta_exp.base import locks
from meta_exp.base.world import World, launched_world
from meta_exp.runs import lock

# With SGD at a rate of 1, a weight moves by its gradient. Three tasks don't divide evenly.
STEP = [*SINUSOID, "logger=none", "engine=loop", "steps=1", "optimizer=sgd", "meta_lr=1", "meta_batch_size=3"]
STEP += ["test_tasks=5", "algorithm.test_inner_steps=1", "algorithm.inner_lr=1e-6", "val_tasks=1"]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone") / "run"
    meta_exp.run([*STEP, f"hydra.run.dir={folder}"])
    return folder


def as_torchrun(first, second, cwd, **environment):
    """The exit code and the output of each of two processes, which get the variables that torchrun documents."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    environment |= {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    with ThreadPoolExecutor() as pool:
        ranks = [
            pool.submit(forked, *words, cwd=cwd, RANK=str(rank), TOY_MARK=f"mark-{rank}", **environment)
            for rank, words in enumerate([first, second])
        ]
        return [each.result() for each in ranks]


@pytest.mark.slow
@pytest.mark.parametrize("starter", ["device=ddp", "torchrun"])
def test_two_processes_take_the_step_of_one_and_score_each_task_once(meta_train, monkeypatch, tmp_path, alone, starter):
    monkeypatch.setattr(torch.multiprocessing, "get_context", lambda method: SERVER)  # It has imported torch already.
    if starter == "torchrun":
        (code, _), second = as_torchrun(STEP, STEP, tmp_path)
        assert (code, second) == (0, (0, ""))
    else:
        assert meta_train(*STEP, starter) == 0
    (folder,) = Path("outputs").glob("*/*")
    torch.testing.assert_close(last_weights(folder), last_weights(alone))
    one, two = read_results(alone), read_results(folder)
    assert two["hardware"].startswith("2 processes")
    assert (two["val"]["tasks"], two["test"]["episodes"]) == (1, one["test"]["episodes"])
    assert two["test"]["per_task"] == pytest.approx(one["test"]["per_task"], rel=1e-3)


@pytest.mark.slow
def test_launched_processes_stop_together_and_refuse_different_commands(tmp_path):
    run = [*STEP, "steps=50", "meta_lr=1e-4", "val_every=50", "dataset._target_=toys.Signalling", "hydra.run.dir=run"]
    for code, output in as_torchrun(run, [*run, "seed=1"], tmp_path):
        assert (code, "their configs differ" in output) == (2, True)
    signal = {"TOY_SIGNAL": "SIGTERM", "TOY_DRAW": "5"}
    assert [code for code, _ in as_torchrun(run, run, tmp_path, **signal)] == [130, 0]
    assert 0 < read_results(tmp_path / "run")["steps_done"] < 50


@pytest.mark.parametrize(
    ("variables", "world"),
    [
        ("SLURM_NTASKS=2 SLURM_PROCID=0 SLURM_JOB_ID=1", World()),  # an sbatch script, without srun
        ("{srun} SLURM_STEP_NODELIST=gpu[07-09,12]x,cpu3", World(4, 3, 1, "gpu07x:15018")),
        ("{srun} SLURM_STEP_NODELIST=a,b[1-2] MASTER_PORT=9", World(4, 3, 1, "a:9")),
        ("{srun} WORLD_SIZE=8 RANK=5 LOCAL_RANK=2 MASTER_ADDR=a MASTER_PORT=9", World(8, 5, 2, "a:9")),
    ],
)
def test_the_launcher_is_told_from_its_variables(monkeypatch, variables, world):
    srun = "SLURM_STEP_NUM_TASKS=4 SLURM_PROCID=3 SLURM_LOCALID=1 SLURM_JOB_ID=1 SLURM_STEP_ID=2"
    monkeypatch.setattr(os, "environ", dict(each.split("=") for each in variables.format(srun=srun).split()))
    assert launched_world() == world


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_folder_has_one_holder_and_a_dead_one_loses_it(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    def try_from_a_thread():
        with ThreadPoolExecutor() as pool:
            return pool.submit(lambda: lock.locked(tmp_path).__enter__()).exception()

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(lock, "PATIENCE", 0)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.3)
    with lock.locked(tmp_path):
        assert lock.is_running(tmp_path)
        assert isinstance(try_from_a_thread(), lock.BusyError)
        left_by_a_killed_job = (tmp_path / ".lock.lease").read_bytes()
    assert not lock.is_running(tmp_path)

    (tmp_path / ".lock.lease").write_bytes(left_by_a_killed_job)
    os.utime(tmp_path / ".lock.lease", (time.time() - 1,) * 2)
    assert not lock.is_running(tmp_path)
    monkeypatch.setattr(lock, "PATIENCE", 60)
    assert try_from_a_thread() is None
