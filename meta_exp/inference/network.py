"""From a method and a support set to an ordinary network."""

import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.inputs import Inputs, shapes_of, tensors_of
from meta_exp.core.objective import Classification, Objective, infer_objective, require_objective
from meta_exp.core.stand_ins import copy_module
from meta_exp.evaluation.rehearsal import support_rows
from meta_exp.inference.arrays import as_inputs, as_targets, name_non_finite


class NotPlainError(UsageError):
    """The method predicts, but no ordinary network does the same."""


def adapt(algorithm: Algorithm, x: Any, y: Any, objective: Objective | None = None) -> nn.Module:
    """The network after adapting to a support set. `algorithm` stays as it is.

    Args:
        algorithm: A method, such as `load(checkpoint).algorithm`.
        x: Inputs `[examples, ...]`, as a tensor, a NumPy array, nested lists, or a dict or tuple of those.
        y: Labels that count from 0, labels that are strings, or targets.
        objective: Says whether numbers in `y` are labels or targets. It defaults to the algorithm's own.

    Returns:
        A module in eval mode, with the support set's statistics in its batch norms. If the labels are strings, its
        `classes` lists them in sorted order, which is the order of its outputs.

    Examples:
        >>> network = meta_exp.adapt(MAML(MLP((8,), 2)), torch.rand(4, 8), ["dog", "cat", "dog", "cat"])
        >>> network.classes, network(torch.rand(10, 8)).shape
        (['cat', 'dog'], torch.Size([10, 2]))
    """
    weights = (weight for weight in algorithm.parameters() if weight.is_floating_point())
    dtype = next(weights, torch.empty(0)).dtype
    targets, classes = as_targets(y, dtype)
    if classes:
        objective = objective or algorithm.objective or Classification()
        if not require_objective(objective).has_classes:
            raise UsageError(f"The labels are strings, such as {classes[0]!r}, but {objective.kind} needs numbers.")
    network = plain_network(*adapt_a_copy(algorithm, Examples(as_inputs(x, dtype), targets), objective))
    if classes:
        vars(network)["classes"] = classes
    return network


def device_of(algorithm: Algorithm) -> torch.device:
    return next(chain(algorithm.parameters(), algorithm.buffers()), torch.empty(0)).device


@torch.inference_mode(False)
@torch.no_grad()
def adapt_a_copy(
    algorithm: Algorithm, support: Examples, objective: Objective | None = None
) -> tuple[Algorithm, Adapted]:
    if algorithm.sees_task:
        raise UsageError("An oracle is told its task, and doesn't learn it from examples. Use another method.")
    if objective is not None and not algorithm.suits(require_objective(objective)):
        raise UsageError(f"objective: {type(algorithm).__name__} can't do {objective.kind}. Use another method.")
    for tensor in tensors_of(support.x):
        if (n_inputs := len(torch.atleast_1d(tensor))) != len(support.y) or not n_inputs:
            raise UsageError(f"The support set has {n_inputs} inputs and {len(support.y)} labels. Give one each.")
    algorithm = copy_module(algorithm).eval()
    device = device_of(algorithm)
    support = support.map(lambda tensor: tensor.to(device, copy=True))
    try:
        algorithm.objective = objective or algorithm.objective
        algorithm.objective = algorithm.objective or _infer_objective(algorithm, support)
        if algorithm.objective.has_classes:
            support = _prepare_classes(algorithm, support)
        adapted = algorithm.adapt(support)
    except RuntimeError as error:
        raise UsageError(
            f"Adapting to inputs of shape {shapes_of(support.x)} failed: {error}. They must be shaped as in training, "
            "and for another number of classes the learner's last nn.Linear must be its head."
        ) from error
    if not algorithm.predict(adapted, _probe(support), "support").isfinite().all():
        name_non_finite(support)
        raise UsageError("Adapting to this support set diverged. Train with a lower inner rate, or with more shots.")
    return algorithm, adapted


def _infer_objective(algorithm: Algorithm, support: Examples) -> Objective:
    objective = infer_objective(support.y, _output_shape(algorithm, support))
    if not objective.has_classes and not support.y.is_floating_point() and support.y.unique().tolist() == [0, 1]:
        raise UsageError(
            "The learner has one output, and targets of 0 and 1 could mean two classes or a quantity. "
            "Pass objective=meta_exp.Classification() or objective=meta_exp.Regression()."
        )
    return objective


def _prepare_classes(algorithm: Algorithm, support: Examples) -> Examples:
    """Check the labels, give the algorithm an output for each class, and order the examples as in training."""
    if not support.y.isfinite().all():
        name_non_finite(support)
    labels = support.y.unique().tolist()
    support = Examples(support.x, support.y.long())
    if support.y.dim() > 1:  # a few sequences needn't show every tag, so the learner keeps its outputs
        shape = _output_shape(algorithm, support)
        if shape[:-1] != support.y.shape or labels[-1] >= shape[-1]:
            raise UsageError(
                f"Labels of shape {list(support.y.shape)} that go up to {labels[-1]} don't fit outputs of shape "
                f"{list(shape)}. Give one label for each row of class scores, counting from 0."
            )
        return support
    if len(labels) < 2 or labels != list(range(len(labels))):
        raise UsageError(f"Labels must count two or more classes from 0, with no gap, but they are {labels}.")
    support = support.select(support_rows(algorithm, support.y))
    if _output_shape(algorithm, support)[-1] != len(labels):  # only a change of ways needs the head to be found
        algorithm.set_ways(len(labels))
    return support


def _output_shape(algorithm: Algorithm, support: Examples) -> tuple[int, ...]:
    outputs = algorithm.predict(next(algorithm.iterates(support)), _probe(support), "support")
    return len(support.y), *outputs.shape[1:]


def _probe(support: Examples) -> Inputs:
    return support.select(slice(2)).x


@torch.inference_mode(False)
@torch.no_grad()
def plain_network(algorithm: Algorithm, adapted: Adapted) -> nn.Module:
    """The learner's own module, if the method's prediction is just its output. It is checked against the method."""
    network = algorithm.learner.as_module(adapted.params, statistics_of=adapted.support.x)
    if type(algorithm).predict is not Algorithm.predict:
        network = AdaptedMethod(algorithm, adapted, network).eval()
    probe = _probe(adapted.support)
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

    def forward(self, x: Inputs) -> Tensor:
        return self.method.predict(tree_unflatten(list(self.buffers(recurse=False)), self.layout), x, "support")


class FixedLearner(nn.Module):
    """Is called like a Learner, but already has the weights and statistics."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, params: Any, x: Inputs, statistics_of: Any = None) -> Tensor:
        return self.module(x)
