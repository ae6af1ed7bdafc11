"""A Gaussian policy. Any module is one if it outputs the actions' means, then their log deviations."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from meta_exp.base.ranges import Count, Positive
from meta_exp.core.learner import Learner, Params
from meta_exp.learners.mlp import MLP, Activation


class GaussianPolicy(nn.Module):
    """Maps observations `[states, observation_size]` to the actions' means, followed by their log deviations.

    An MLP gives the means. The deviations are weights of their own, and are the same in every state.

    Args:
        input_shape: `(observation_size,)`.
        n_outputs: Twice the size of an action.
        hidden: The width of each hidden layer.
        initial_std: The first value of each deviation.
        activation: The nonlinearity after each hidden layer.

    Examples:
        >>> mean, log_std = GaussianPolicy((17,), 2 * 6)(torch.randn(10, 17)).chunk(2, dim=-1)
        >>> mean.shape
        torch.Size([10, 6])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        hidden: Sequence[Count] = (100, 100),
        initial_std: Positive = 0.5,
        activation: Activation = "relu",
    ) -> None:
        super().__init__()
        self.mean = MLP(input_shape, n_outputs // 2, hidden, activation=activation)
        self.activate_ = {"relu": torch.relu_, "tanh": torch.tanh_}[activation]
        self.log_std = nn.Parameter(torch.full((n_outputs // 2,), math.log(initial_std)))
        for layer in self.mean:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        with torch.no_grad():
            self.mean.get_parameter("head.weight").mul_(0.1)  # the first actions are noise, with no drift

    def forward(self, observations: Tensor) -> Tensor:
        mean = self.mean(observations)
        return torch.cat([mean, self.log_std.expand_as(mean)], dim=-1)


def for_tasks(learner: Learner, params: Sequence[Params]) -> Callable[[Tensor], Tensor]:
    """The policy under each task's weights, from observations `[tasks, trajectories, ...]` to Gaussians."""
    stacked = {name: torch.stack([task[name] for task in params]) for name in params[0]}
    module = learner.module
    if type(module) is not GaussianPolicy:
        return partial(torch.vmap(learner), stacked)

    # A rollout makes hundreds of small calls, and vmap's overhead on each is several times the arithmetic.
    weights = {name: weight.expand(len(params), *weight.shape) for name, weight in module.named_parameters()} | stacked
    names = [f"mean.{name}" for name, layer in module.mean.named_children() if isinstance(layer, nn.Linear)]
    *hidden, (head_bias, head) = [(weights[f"{n}.bias"][:, None], weights[f"{n}.weight"].mT) for n in names]
    log_std = weights["log_std"][:, None]

    def gaussians(x: Tensor) -> Tensor:
        for bias, matrix in hidden:
            x = module.activate_(torch.baddbmm(bias, x, matrix))
        mean = torch.baddbmm(head_bias, x, head)
        return torch.cat([mean, log_std.expand_as(mean)], dim=-1)

    return gaussians


def sample(gaussian: Tensor, noise: Tensor) -> Tensor:
    mean, log_std = gaussian.chunk(2, dim=-1)
    return mean + log_std.exp() * noise


def log_density(gaussian: Tensor, actions: Tensor) -> Tensor:
    """Up to a constant, which cancels in every ratio."""
    mean, log_std = gaussian.chunk(2, dim=-1)
    return -(0.5 * ((actions - mean) * (-log_std).exp()).square() + log_std).sum(dim=-1)


def divergence(old: Tensor, new: Tensor) -> Tensor:
    """KL(old ‖ new) in each state."""
    (old_mean, old_log_std), (mean, log_std) = old.chunk(2, dim=-1), new.chunk(2, dim=-1)
    spread = ((2 * old_log_std).exp() + (old_mean - mean).square()) * (-2 * log_std).exp()
    return (log_std - old_log_std + 0.5 * (spread - 1)).sum(dim=-1)


def fisher_diagonal(gaussian: Tensor) -> Tensor:
    """The Hessian of `divergence` in `new`, at `new = old`. It is diagonal."""
    _, log_std = gaussian.chunk(2, dim=-1)
    return torch.cat([(-2 * log_std).exp(), torch.full_like(log_std, 2.0)], dim=-1)
