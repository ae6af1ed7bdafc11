"""The meta-gradient against a closed form and finite differences, and the step that TRPO takes with it."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.utils import parameters_to_vector

from meta_exp.base.errors import UsageError
from meta_exp.rl.advantages import Experience
from meta_exp.rl.meta_step import MetaObjective
from meta_exp.rl.methods import FOMAML, MAML, Attempt, visitation_ratio
from meta_exp.rl.navigation import Navigation
from meta_exp.rl.policy import GaussianPolicy, divergence, log_density
from meta_exp.rl.tasks import training_tasks
from meta_exp.rl.trpo import conjugate_gradients, trust_region_step


class Bandit(nn.Module):
    """One action from N(mean, e^2·log_std). Paid −(action − goal)², it loses (mean − goal)² + e^2·log_std."""

    def __init__(self, mean, log_std):
        super().__init__()
        self.gaussian = nn.Parameter(torch.tensor([mean, log_std], dtype=torch.float64))

    def forward(self, observations):
        return self.gaussian.expand(len(observations), 2)


def endless_batch(gaussian, goal):
    """Quadrature in place of sampling: means over these actions are the exact expectations."""
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(12))
    actions = (gaussian[0] + gaussian[1].exp() * nodes)[:, None]
    gaussians = gaussian.expand(len(nodes), 2)
    advantages = -((actions[:, 0] - goal) ** 2) * weights / weights.mean()
    return taken(gaussians, actions, advantages, torch.zeros(len(nodes), dtype=torch.long))


def taken(gaussians, actions, advantages, times):
    return Experience(torch.zeros_like(actions), gaussians, actions, log_density(gaussians, actions), advantages, times)


@pytest.mark.parametrize("steps", [1, 3])
@pytest.mark.parametrize("algorithm", [MAML, FOMAML])
def test_the_meta_gradient_of_a_bandit_is_its_closed_form(algorithm, steps):
    mean, log_std, goals = 0.3, -0.4, [1.0, -2.0]
    method = algorithm(Bandit(mean, log_std), inner_lr=0.125, inner_lr_scales=[1, 0.5], inner_steps=steps).double()

    shrink, log_std_slope, attempts = 1.0, 1.0, []
    for rate in [*[0.125, 0.0625, 0.0625][:steps], 0]:
        gaussians = [torch.tensor([goal + shrink * (mean - goal), log_std], dtype=torch.float64) for goal in goals]
        attempts.append(
            [Attempt({"gaussian": g}, None, endless_batch(g, goal)) for g, goal in zip(gaussians, goals, strict=True)]
        )
        shrink *= 1 - 2 * rate
        log_std_slope *= 1 - 4 * rate * math.exp(2 * log_std)
        log_std -= 2 * rate * math.exp(2 * log_std)
    at_the_end = np.array([2 * shrink * (mean - np.mean(goals)), 2 * math.exp(2 * log_std)])
    expected = at_the_end * [shrink, log_std_slope] if algorithm is MAML else at_the_end

    assert MetaObjective(method, attempts).loss_and_gradient()[1].tolist() == pytest.approx(expected, rel=1e-9)


def chain_of_three(mean):
    """Three actions from N(mean, 1), the last paid its product with each of the others. The policy gradient is then
    (E[first] + E[second]) / 3."""
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite_e.hermegauss(4))
    actions, weights = mean + torch.cartesian_prod(*[nodes] * 3), torch.cartesian_prod(*[weights] * 3).prod(dim=1)
    advantages = torch.zeros_like(actions)
    advantages[:, 2] = (actions[:, 2] - mean) * actions[:, :2].sum(dim=1) * weights / weights.mean()
    gaussians = torch.tensor([mean, 0], dtype=torch.float64).expand(actions.numel(), 2)
    return taken(gaussians, actions.view(-1, 1), advantages.flatten(), torch.arange(actions.numel()) % 3)


class UnitBandit(nn.Module):
    def __init__(self, mean):
        super().__init__()
        self.mean = nn.Parameter(torch.tensor([mean], dtype=torch.float64))

    def forward(self, observations):
        return torch.cat([self.mean, torch.zeros(1)]).expand(len(observations), 2)


@pytest.mark.parametrize("window", [0, 1, 2])
def test_each_action_within_the_credit_window_adds_its_effect_on_every_inner_gradient(window):
    rate, goal = 0.25, 2.0
    method = MAML(UnitBandit(0.3), rate, [1], inner_steps=2, credit_steps=window).double()
    means = [0.3 * (1 + 2 * rate / 3) ** step for step in range(3)]
    batches = [*map(chain_of_three, means[:2]), endless_batch(torch.tensor([means[2], 0], dtype=torch.float64), goal)]
    attempts = [[Attempt({}, None, batch)] for batch in batches]
    expected = 2 * (means[2] - goal) * (1 + window * rate / 3) ** 2
    assert MetaObjective(method, attempts).loss_and_gradient()[1].item() == pytest.approx(expected, rel=1e-9)


def test_credit_stays_within_its_window_and_its_trajectory():
    times = [0, 1, 2, 3, 4, 0, 0, 1]
    old, new, actions = torch.randn(8, 2) / 3, torch.randn(8, 2) / 3, torch.randn(8, 1)
    ratios = (log_density(new, actions) - log_density(old, actions)).exp()
    expected = torch.stack([ratios[row - min(time, 2) : row].prod() for row, time in enumerate(times)])
    found = visitation_ratio(new, taken(old, actions, None, torch.tensor(times)), window=2)
    torch.testing.assert_close(found, expected / expected.mean())


def test_credit_needs_second_derivatives():
    with pytest.raises(UsageError, match="credit_steps"):
        FOMAML(Bandit(0.0, 0.0), credit_steps=1)


def navigation_objective(**options):
    smooth = GaussianPolicy((2,), 4, hidden=[8], activation="tanh")  # finite differences can't cross ReLU's kink
    method = MAML(smooth, inner_lr=0.1, **options).double()
    family = Navigation(horizon=4)
    attempts = list(method.explore(family, training_tasks(family, 3, seed=0, step=0), k_shot=5, n_query=4))
    assert all(task.trajectories.live.all() for step in attempts for task in step)
    return MetaObjective(method, attempts), parameters_to_vector(method.parameters()).detach()


@pytest.mark.parametrize("options", [{}, {"inner_steps": 2, "learn_inner_lr": True}])
def test_the_gradient_and_the_fisher_matrix_are_those_of_what_the_line_search_measures(options):
    objective, start = navigation_objective(**options)
    (_, gradient), fisher = objective.loss_and_gradient(), objective.fisher()
    directions = torch.randn(3, len(start), dtype=torch.float64)
    curvatures = [float(v @ fisher(v)) for v in directions]
    for v, curvature in zip(directions, curvatures, strict=True):
        (loss_up, kl_up), (loss_down, kl_down) = (objective.loss_and_kl_at(start + h * v) for h in (1e-5, -1e-5))
        assert (loss_up - loss_down) / 2e-5 == pytest.approx(float(gradient @ v), rel=1e-5)
        assert (kl_up + kl_down) / 1e-10 == pytest.approx(curvature, rel=1e-4)


def test_with_credit_the_gradient_is_still_that_of_what_the_line_search_measures():
    objective, start = navigation_objective(inner_steps=2, credit_steps=2)
    assert objective.histories[0][0].times.tolist() == [0, 1, 2, 3] * 5
    gradient, v = objective.loss_and_gradient()[1], torch.randn_like(start)
    (up, _), (down, _) = (objective.loss_and_kl_at(start + h * v) for h in (1e-6, -1e-6))
    assert (up - down) / 2e-6 == pytest.approx(float(gradient @ v), rel=1e-5)


def test_a_step_lowers_the_loss_within_the_kl_limit():
    objective, start = navigation_objective()
    step = objective.improve(max_kl=0.01)
    assert torch.equal(parameters_to_vector(objective.weights), step.weights)
    loss, kl = objective.loss_and_kl_at(step.weights)
    assert loss < objective.loss_and_kl_at(start)[0]
    assert 0.003 < kl <= 0.01


@pytest.mark.parametrize("outcome", [(1.0, 0.0), (-1.0, 0.5), (math.nan, math.nan), (-1.0, math.inf)])
def test_a_failed_line_search_keeps_the_old_weights(outcome):
    objective, start = navigation_objective()
    measure, tried = objective.loss_and_kl_at, []

    def never_good_enough(weights):
        tried.append(measure(weights))
        return outcome

    objective.loss_and_kl_at = never_good_enough
    assert objective.improve(max_kl=0.01).fraction == 0
    assert len(tried) > 1
    assert torch.equal(parameters_to_vector(objective.weights), start)


def test_a_zero_gradient_takes_no_step():
    step = trust_region_step(torch.ones(2), 0.0, torch.zeros(2), lambda v: v, lambda _: (-1.0, 0.0), 0.01)
    assert (step.weights.tolist(), step.fraction) == ([1, 1], 0)


def test_conjugate_gradients_solve_a_system():
    root, target = torch.randn(6, 6, dtype=torch.float64), torch.randn(6, dtype=torch.float64)
    matrix = root @ root.T + torch.eye(6)
    torch.testing.assert_close(conjugate_gradients(matrix.mv, target, 10), torch.linalg.solve(matrix, target))


def test_densities_and_divergences_are_those_of_torch():
    old, new, actions = torch.randn(5, 6), torch.randn(5, 6), torch.randn(5, 3)
    p, q = (Normal(gaussian[:, :3], gaussian[:, 3:].exp()) for gaussian in (old, new))
    torch.testing.assert_close(divergence(old, new), kl_divergence(p, q).sum(-1))
    log_ratio = (q.log_prob(actions) - p.log_prob(actions)).sum(-1)
    torch.testing.assert_close(log_density(new, actions) - log_density(old, actions), log_ratio)
