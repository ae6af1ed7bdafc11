"""Gymnasium environments in worker processes, and the MuJoCo bodies."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import read_results

from meta_exp.core.learner import Learner
from meta_exp.rl.gym_tasks import GymnasiumTasks
from meta_exp.rl.policy import GaussianPolicy
from meta_exp.rl.rollout import collect
from meta_exp.rl.tasks import evaluation_tasks, training_tasks

pytest.importorskip("gymnasium")
from toy_envs import Probe

pytestmark = pytest.mark.slow
TINY = ["logger=none", "steps=1", "meta_batch_size=2", "k_shot=2", "val_tasks=2", "test_tasks=2", "dataset.horizon=4"]
TINY += ["learner.hidden=[4]", "figures=none"]
OWN = ["dataset=gymnasium", "dataset.env._target_=toy_envs.Probe", "dataset.goal_range=[-1,1]", *TINY]


def probes(workers=1, **options):
    return closing(GymnasiumTasks(partial(Probe, parent=os.getpid(), **options), [-1, 1], horizon=5, workers=workers))


def roll_out(family, tasks=None, n=3):
    torch.manual_seed(0)
    learner = Learner(GaussianPolicy((3,), 2, hidden=[4], initial_std=1))
    tasks = tasks or evaluation_tasks(family, "val", range(2))
    return collect(family, tasks, learner, [learner.initial_params()] * len(tasks), n)


def running(pids):
    """The workers that have left their number in the folder `pids`, and still exist."""
    workers = {int(file.name) for file in pids.iterdir()} - {os.getpid()}
    assert workers
    alive = []
    for pid in workers:
        with suppress(ProcessLookupError):
            os.kill(pid, 0)
            alive.append(pid)
    return alive


def test_tasks_and_seeds_reach_every_environment_in_every_worker(tmp_path):
    with probes(workers=3, pids=tmp_path, in_worker="print") as family, probes() as alone:
        draws = []
        for step, n_tasks, n in [(0, 4, 2), (1, 1, 2), (2, 3, 3)]:  # environments are used again, and added
            tasks = training_tasks(family, n_tasks, seed=0, step=step)
            batches = roll_out(family, tasks, n)
            for task, batch in zip(tasks, batches, strict=True):
                assert (batch.observations[..., 0] == task.goal).all()
                draws += batch.observations[..., 1].flatten().tolist()
            torch.testing.assert_close(batches, roll_out(alone, tasks, n), rtol=0, atol=0)
        assert len(set(draws)) == len(draws)
        assert len(running(tmp_path)) == 2
    assert not running(tmp_path)


def test_actions_span_the_environments_box():
    with probes() as family:
        [batch, _] = roll_out(family)
    torch.testing.assert_close(batch.observations[1:, :, 2], 4 + 2 * batch.actions[..., 0].clamp(-1, 1))


@pytest.mark.parametrize(
    ("options", "length", "cut_short"),
    [
        ({"ends_at": 3}, 3, False),
        ({"cut_at": 3}, 3, True),
        ({"ends_at": 3, "cut_at": 3}, 3, False),
        ({"cut_at": 5}, 5, False),
        ({}, 5, False),
    ],
)
def test_termination_is_told_from_truncation(options, length, cut_short):
    with probes(**options) as family:
        [batch, _] = roll_out(family)
    assert (batch.lengths.tolist(), batch.cut_short.tolist()) == ([length] * 3, [cut_short] * 3)


@pytest.mark.parametrize(
    ("trouble", "code", "error"),
    [(None, 0, ""), ("raise", 1, "the simulator broke"), ("exit", 1, "ended with status 3"), ("SIGINT", 130, "")],
)
def test_workers_end_with_the_run(meta_train, tmp_path, trouble, code, error):
    (pids := tmp_path / "pids").mkdir()
    options = {"pids": "pids", "parent": os.getpid(), "in_worker": trouble or "null"}
    arguments = [f"+dataset.env.{key}={value}" for key, value in options.items()]
    assert meta_train(*OWN, *arguments, "dataset.workers=2", "k_shot=1", "hydra.run.dir=run") == code
    assert error in (read_results("run")["error"] or "")
    assert not running(pids)


def test_workers_end_when_the_run_is_killed(tmp_path):
    script = f"""
import functools, os, numpy as np, toy_envs
from meta_exp.rl.workers import Pool
pool = Pool(functools.partial(toy_envs.Probe, pids={str(tmp_path)!r}, parent=os.getpid(), in_worker="SIGKILL"), 2)
pool.call("reset", np.zeros((2, 1)), np.arange(2))
while True:
    pool.call("step", np.full((2, 1), 3, np.float32))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # The worker holds the same stderr, so this returns only once it has ended too.
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=600)
    assert (done.returncode, done.stderr, len(list(tmp_path.iterdir()))) == (-9, b"", 2)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("+dataset.env.discrete=true", "needs a bounded Box"),
        ("+dataset.env.colour=red", "colour"),
        ("dataset.env._partial_=false", "_partial_: true"),
        ("dataset.env._target_=gymnasium.Env", "set_task(goal)"),
        ("dataset.env._target_=no.Such", "no.Such"),
        ("dataset.goals=[1,2]", "either dataset.goal_range or dataset.goals"),
        ("dataset.goal_range=[2,1]", "[lowest, highest]"),
        ("dataset.goal_range=[[0,0],[1]]", "one length"),
        ("dataset.workers=0", "dataset.workers=0"),
    ],
)
def test_a_family_that_cannot_work_is_refused(meta_train, capsys, argument, expected):
    assert meta_train(*OWN, argument, "hydra.run.dir=run") == 2
    assert expected in capsys.readouterr().err
    assert not Path("run").exists()


def test_a_missing_extra_names_its_install_command(meta_train, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mujoco", None)
    assert meta_train("dataset=cheetah_dir") == 2
    assert "need mujoco. In a clone of meta_exp, run: pip install '.[rl]'" in capsys.readouterr().err


@pytest.mark.parametrize("aim", ["direction", "velocity"])
@pytest.mark.parametrize("body", ["cheetah", "ant"])
def test_a_body_is_paid_as_in_the_paper(body, aim):
    pytest.importorskip("mujoco")
    from meta_exp.rl import locomotion

    env, goal = getattr(locomotion, body)(aim), -1 if aim == "direction" else 1.5
    data = env.unwrapped.data
    position = (lambda: data.qpos[0]) if body == "cheetah" else (lambda: data.body("torso").xpos[0])
    env.set_task(np.array([goal]))
    env.reset(seed=0)
    for action in np.random.default_rng(0).uniform(-1, 1, (200, *env.action_space.shape)):
        before = position()
        _, reward, terminated, truncated, _ = env.step(action)
        velocity = (position() - before) / 0.05
        expected = goal * velocity if aim == "direction" else (body == "ant") - abs(velocity - goal)
        if body == "cheetah":
            standing = True
            expected -= 0.05 * action @ action
        else:
            standing = 0.2 <= data.qpos[2] <= 1
            expected += 0.05 * standing - 0.005 * action @ action - 5e-4 * np.sum(data.cfrc_ext.clip(-1, 1) ** 2)
        assert (reward, terminated, truncated) == (pytest.approx(expected), not standing, False)
        if terminated:
            break
    assert terminated == (body == "ant")


def test_a_resting_ant_sees_about_nothing():
    pytest.importorskip("mujoco")
    from meta_exp.rl import locomotion

    env = locomotion.ant("direction")
    env.set_task(np.ones(1))
    env.reset(seed=0)
    *_, (observation, *_) = (env.step(np.zeros(8)) for _ in range(30))
    assert np.abs(observation).max() < 1.5


@pytest.mark.parametrize("dataset", ["cheetah_dir", "cheetah_vel", "ant_dir", "ant_vel"])
def test_each_body_trains(meta_train, dataset):
    pytest.importorskip("mujoco")
    assert meta_train(f"dataset={dataset}", *TINY, "dataset.workers=1", "hydra.run.dir=run") == 0
    assert len(set(read_results("run")["test"]["per_step"]) - {None}) == 4
    assert '"loss": -' in Path("run/metrics.jsonl").read_text()  # the surrogate starts at 0, so a step was taken


def test_both_directions_come_in_turn():
    family = GymnasiumTasks(Probe, goals=[1, -1])
    assert [task.goal.item() for task in evaluation_tasks(family, "test", range(4))] == [1, -1, 1, -1]
    assert [task.goal.item() for step in (0, 1) for task in training_tasks(family, 3, 0, step)] == [1, -1] * 3
