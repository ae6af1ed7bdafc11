"""Navigation, and what each task's trajectories may depend on."""

import math

import pytest
import torch

from meta_exp.core.learner import Learner
from meta_exp.rl.methods import MAML, Oracle, Pretrained
from meta_exp.rl.navigation import Navigation
from meta_exp.rl.policy import GaussianPolicy, for_tasks
from meta_exp.rl.rollout import collect
from meta_exp.rl.tasks import Task, evaluation_tasks, training_tasks


def policy(inputs=2, **options):
    return GaussianPolicy((inputs,), 4, hidden=[8, 8], **options)


def test_navigation_is_the_papers_point_stepped_one_by_one():
    learner = Learner(policy(initial_std=0.7))
    goal = [0.03, -0.02]
    [batch] = collect(Navigation(horizon=30), [Task(torch.tensor(goal), 0)], learner, [learner.initial_params()], 100)
    assert batch.actions.abs().max() > 1
    assert batch.lengths.min() < 30 == batch.lengths.max()
    assert not batch.cut_short.any()
    totals = []
    for number, length in enumerate(batch.lengths.tolist()):
        position, rewards = [0.0, 0.0], []
        for action in batch.actions[:, number].tolist():
            position = [x + min(0.1, max(-0.1, 0.1 * a)) for x, a in zip(position, action, strict=True)]
            rewards.append(-math.dist(position, goal))
            if rewards[-1] > -0.01:
                break
        assert batch.rewards[:length, number].tolist() == pytest.approx(rewards, abs=1e-5)
        totals.append(sum(rewards))
    assert batch.mean_return == pytest.approx(sum(totals) / 100, rel=1e-5)


@pytest.mark.parametrize("module", [policy, lambda: policy(activation="tanh"), lambda: torch.nn.Linear(2, 4)])
@pytest.mark.parametrize("adapt_layers", [["*"], ["*", "-*bias"]])
def test_each_task_acts_with_its_own_weights(module, adapt_layers):
    learner = Learner(module(), adapt_layers)
    for weight in learner.parameters():
        torch.nn.init.normal_(weight)
    params = [{name: torch.randn_like(w) for name, w in learner.initial_params().items()} for _ in range(3)]
    observations = torch.randn(3, 5, 2)
    expected = torch.stack([learner(own, x) for own, x in zip(params, observations, strict=True)])
    with torch.no_grad():
        torch.testing.assert_close(for_tasks(learner, params)(observations), expected)


def test_a_task_does_not_depend_on_the_tasks_beside_it():
    family, method = Navigation(horizon=10), MAML(policy(), test_inner_steps=2).double().eval()
    tasks = evaluation_tasks(family, "val", range(5))
    *_, alone = method.explore(family, evaluation_tasks(family, "val", range(3, 4)), 4, 4)
    family.capacity = 8  # two tasks at a time
    *_, together = method.explore(family, tasks, 4, 4)
    torch.testing.assert_close(together[3], alone[0])


def test_every_step_has_fresh_trajectories_from_the_weights_that_it_reached():
    family, method = Navigation(horizon=10), Pretrained(policy(), inner_steps=3).eval()
    attempts = [task for [task] in method.explore(family, evaluation_tasks(family, "val", range(1)), 6, 2)]
    assert [len(attempt.trajectories.lengths) for attempt in attempts] == [6, 6, 6, 2]
    first_noise = set()
    for params, _, steps in attempts:
        torch.testing.assert_close(steps.gaussians, method.learner(params, steps.observations))
        first_noise.add(round(float((steps.actions[0, 0] - steps.gaussians[0, 0]) / steps.gaussians[0, 2].exp()), 4))
    assert len(first_noise) == len({attempt.params["log_std"][0].item() for attempt in attempts}) == 4


def test_the_splits_share_no_goal_and_no_seed():
    family = Navigation()
    tasks = [task for split in ("val", "test") for task in evaluation_tasks(family, split, range(100))]
    tasks += [task for seed in (0, 1) for step in range(10) for task in training_tasks(family, 10, seed, step)]
    assert len({tuple(task.goal.tolist()) for task in tasks}) == len({task.seed for task in tasks}) == 400
    assert 0.49 < torch.stack([task.goal for task in tasks]).abs().max() <= 0.5


def test_only_the_oracle_sees_the_goal():
    family = Navigation(horizon=1)
    tasks = evaluation_tasks(family, "val", range(2))
    [seeing], [blind, _] = (list(method.explore(family, tasks, 1, 1)) for method in (Oracle(policy(4)), MAML(policy())))
    for task, oracle, other in zip(tasks, seeing, blind, strict=True):
        assert oracle.experience.observations.tolist() == [[0, 0, *task.goal.tolist()]]
        assert other.experience.observations.tolist() == [[0, 0]]
