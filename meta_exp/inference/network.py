"""From a method and a support set to an ordinary network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from meta_exp.algorithms import NearestNeighbor, ProtoNet
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.stand_ins import copy_module
from meta_exp.errors import UsageError


class NotPlainError(UsageError):
    """The method predicts, but no ordinary network does the same."""


def adapt(algorithm: Algorithm, x: Tensor, y: Tensor) -> nn.Module:
    """The network after adapting to inputs `x` with labels `y` from 0, or with real targets.

    It is in eval mode, with the support set's statistics in its batch norms. `algorithm` stays as it is.
    """
    return plain_network(*adapt_a_copy(algorithm, Examples(torch.as_tensor(x), torch.as_tensor(y))))


@torch.inference_mode(False)
@torch.no_grad()
def adapt_a_copy(algorithm: Algorithm, support: Examples) -> tuple[Algorithm, Adapted]:
    if algorithm.sees_task:
        raise UsageError("An oracle is told its task, and doesn't learn it from examples. Use another method.")
    if len(support.x) != len(support.y) or not len(support.y):
        raise UsageError(f"The support set has {len(support.x)} inputs and {len(support.y)} labels. Give one each.")
    algorithm = copy_module(algorithm).eval()
    device = next(algorithm.parameters()).device
    x, y = (tensor.to(device, copy=True) for tensor in support)
    if not y.is_floating_point():
        labels = y.unique().tolist()
        if y.dim() != 1 or len(labels) < 2 or labels != list(range(len(labels))):
            raise UsageError(f"Labels must count two or more classes from 0, with no gap, but they are {labels}.")
        rows = support_rows(algorithm, y)
        x, y = x[rows], y[rows].long()
    try:
        if not y.is_floating_point() and _count_outputs(algorithm, Examples(x, y)) != len(labels):
            algorithm.set_ways(len(labels))
        adapted = algorithm.adapt(Examples(x, y))
    except RuntimeError as error:
        raise UsageError(
            f"Adapting to inputs of shape {list(x.shape)} failed: {error}. They must be shaped as in training, and "
            "for another number of classes the learner's last nn.Linear must be its head."
        ) from error
    if not algorithm.predict(adapted, x[:2], "support").isfinite().all():
        raise UsageError("Adapting to this support set diverged. Train with a lower inner rate, or with more shots.")
    return algorithm, adapted


def _count_outputs(algorithm: Algorithm, support: Examples) -> int:
    """Only a change of ways needs the head to be found."""
    return algorithm.predict(next(algorithm.iterates(support)), support.x[:2], "support").shape[-1]


def support_rows(algorithm: Algorithm, y: Tensor) -> Tensor:
    """The examples in label order, as in training, with those of smaller classes repeated up to the largest.

    A mean loss or a sum of attention would otherwise favour the large classes.
    """
    members = [(y == label).nonzero().flatten() for label in y.unique()]
    if isinstance(algorithm, ProtoNet | NearestNeighbor):  # a class's mean or nearest example favours none
        return torch.cat(members)
    turns = torch.arange(max(map(len, members)), device=y.device)
    return torch.cat([rows[turns % len(rows)] for rows in members])


@torch.inference_mode(False)
@torch.no_grad()
def plain_network(algorithm: Algorithm, adapted: Adapted) -> nn.Module:
    """The learner's own module, if the method's prediction is just its output. It is checked against the method."""
    network = algorithm.learner.as_module(adapted.params, statistics_of=adapted.support.x)
    if type(algorithm).predict is not Algorithm.predict:
        network = AdaptedMethod(algorithm, adapted, network).eval()
    probe = adapted.support.x[:2]
    expected = algorithm.predict(adapted, probe, "support")
    if not torch.allclose(network(probe), expected, atol=1e-3 * float(expected.abs().max())):
        raise NotPlainError(
            "No plain network gives this method's predictions: the learner calls one batch norm twice, calls it as a "
            "function, or is random in eval mode. Use a norm layer for each call."
        )
    return network


class AdaptedMethod(nn.Module):
    """A method's own `predict`, on a plain learner and on buffers that hold what it kept of the support set."""

    def __init__(self, algorithm: Algorithm, adapted: Adapted, learner: nn.Module) -> None:
        super().__init__()
        self.method = copy.deepcopy(algorithm, memo={id(algorithm.learner): FixedLearner(learner)})
        tensors, self.layout = tree_flatten(adapted)
        for number, tensor in enumerate(tensors):
            self.register_buffer(f"memory{number}", tensor.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return self.method.predict(tree_unflatten(list(self.buffers(recurse=False)), self.layout), x, "support")


class FixedLearner(nn.Module):
    """Is called like a Learner, but already has the weights and statistics."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, params: Any, x: Tensor, statistics_of: Any = None) -> Tensor:
        return self.module(x)
