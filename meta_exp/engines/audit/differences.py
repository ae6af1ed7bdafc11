"""Checking the loop's meta-gradient against finite differences, in float64.

Agreeing with the loop isn't enough, because torch's own derivative can be wrong, and so can a user's.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.tracebacks import first_line
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode, seed_for
from meta_exp.core.inputs import map_inputs
from meta_exp.core.learner import Learner, Params
from meta_exp.engines.audit.bench import TRIALS, Bench, is_finite, name_weights, noise_like

AGREE = "agree"
# By how much a step changes the loss. A small step is lost in rounding, and a large one crosses the kink of a ReLU.
STEPS = (1e-9, 1e-11, 1e-7, 1e-10, 1e-5)
TOLERANCE = 1e-3  # as a share of one weight tensor's gradient
NEGLIGIBLE = 1e-3  # as a share of the largest gradient. A smaller one, often exactly zero, counts as this large
NOISE = 1e-2  # as a share of the inputs' size

Loss = Callable[[Episode], Tensor]


class Verdict(NamedTuple):
    wrong: list[str]  # the weights whose gradient differs
    is_settled: bool = True  # False if no two sizes of step gave the same slope


def check_differences(bench: Bench) -> str:
    """Returns AGREE, or a sentence that says what stays unchecked. A wrong second derivative is refused."""
    try:
        return _check(replace(bench, in_float64=True))
    except Exception as error:
        if isinstance(error, UsageError):
            raise
        cause = "needs too much memory" if is_out_of_memory(error) else f"fails ({first_line(error)})"
        return f"Finite differences weren't compared, because in float64 the network {cause}."


def _check(bench: Bench) -> str:
    algorithm = bench.algorithm
    verdicts = [_compare(bench, _meta_loss(bench, progress)) for progress in bench.phases]
    if isinstance(algorithm, GradientBased):  # A first-order meta-loss doesn't test the inner gradient.
        verdicts.append(_compare(bench, _output(algorithm.learner, substituted=True)))
    if wrong := next((verdict.wrong for verdict in verdicts if verdict.wrong), None):
        if own := _compare(bench, _output(algorithm.learner, substituted=False)).wrong:
            return (
                f"The network's own backward pass isn't the derivative of its output, for {name_weights(own)}. That is "
                "expected of a straight-through estimator or a gradient reversal, and is a fault otherwise. "
                "Training follows the backward pass as it is written."
            )
        raise UsageError(
            f"The meta-gradient of {name_weights(wrong)} differs from finite differences, on every engine. The usual "
            "cause is a custom autograd function whose backward pass reads a value that it didn't save as an input or "
            "an output. Write that step with torch's operators, or use a first-order method such as algorithm=fomaml."
        )
    if not all(verdict.is_settled for verdict in verdicts):
        return "Finite differences weren't compared, because the loss isn't finite, smooth and repeatable here."
    return AGREE


def _meta_loss(bench: Bench, progress: float) -> Loss:
    def loss(task: Episode) -> Tensor:
        bench.algorithm.anneal(progress)
        return bench.algorithm.meta_loss(task, bench.query_norm)[0]

    return loss


def _output(learner: Learner, substituted: bool) -> Loss:
    """A number that depends on all of the network's outputs, and on no label.

    If `substituted`, the network is called with other weights than its own, as in any inner step after the first.
    """

    def output(task: Episode) -> Tensor:
        params = {name: 0.9 * weight for name, weight in learner.initial_params().items()} if substituted else {}
        return learner(params, task.support.x).sin().sum()

    return output


def _compare(bench: Bench, loss: Loss) -> Verdict:
    """Equal inputs can sit right on the kink of a ReLU or a maximum. So a fault must show on inputs with noise too."""
    if not (verdict := _first_settled(bench, loss)).wrong:
        return verdict
    generator = torch.Generator().manual_seed(seed_for("ties"))

    def with_noise(x: Tensor) -> Tensor:
        return x + NOISE * x.abs().mean() * noise_like(x, generator) if x.is_floating_point() else x

    support, query = (each._replace(x=map_inputs(with_noise, each.x)) for each in bench.example[:2])
    untied = _first_settled(replace(bench, example=bench.example._replace(support=support, query=query)), loss)
    return untied if untied.is_settled else verdict


def _first_settled(bench: Bench, loss: Loss) -> Verdict:
    for trial in TRIALS:
        slopes = Slopes(bench, loss, trial)
        if is_finite(slopes.gradient) and (verdict := slopes.search(list(slopes.gradient))).is_settled:
            return verdict
    return Verdict([], is_settled=False)


class Slopes:
    """The slope of a loss along random directions, by autograd and by central differences.

    Each weight tensor's direction is scaled so that it adds about 1 to the slope. One difference along all of them
    therefore checks every tensor as closely as a difference of its own would.
    """

    def __init__(self, bench: Bench, loss: Loss, trial: int) -> None:
        self.bench, self.loss, self.trial = bench, loss, trial
        self.state, self.constants = bench.weights(trial), list[Any]()
        state = bench.copy_of(self.state)
        trained = {name: weight for name, weight in state.items() if weight.requires_grad}
        with bench.holding(state):
            value = self._evaluate(HeldConstants(self.constants, replay=False))
            found = [torch.zeros_like(weight) for weight in trained.values()]
            if value.requires_grad:
                found = list(torch.autograd.grad(value, list(trained.values()), materialize_grads=True))
        self.gradient: Params = dict(zip(trained, found, strict=True))
        self.scale = max(1.0, abs(value.item()))
        floor = NEGLIGIBLE * max(gradient.norm().item() for gradient in found) or 1.0
        generator = torch.Generator().manual_seed(seed_for("directions", trial))
        self.directions = {
            name: _random_signs(gradient, generator) / gradient.norm().clamp(min=floor)
            for name, gradient in self.gradient.items()
        }

    def search(self, names: list[str], most: int = 4) -> Verdict:
        """Halve `names` until up to `most` weights are found whose gradient differs."""
        agrees = self._agrees(names)
        if agrees is not False or len(names) == 1:
            return Verdict(names if agrees is False else [], is_settled=agrees is not None)
        wrong = self.search(names[: len(names) // 2], most).wrong
        if len(wrong) < most:
            wrong = wrong + self.search(names[len(names) // 2 :], most - len(wrong)).wrong
        return Verdict(wrong, is_settled=bool(wrong))

    def _agrees(self, names: list[str]) -> bool | None:
        """False only if two sizes of step agree with each other, and none with autograd."""
        expected = sum((self.gradient[name].conj() * self.directions[name]).real.sum().item() for name in names)
        slopes: list[float] = []
        for step in (self.scale * size for size in STEPS):
            slope = (self._moved(names, step) - self._moved(names, -step)) / (2 * step)
            if abs(slope - expected) < TOLERANCE:
                return True
            if any(abs(slope - other) < abs(slope - expected) / 100 for other in slopes):
                return False
            if slope:  # A step that was rounded away says nothing.
                slopes.append(slope)
        return None

    def _moved(self, names: list[str], step: float) -> float:
        moved = {name: (self.state[name] + step * self.directions[name]) for name in names}
        with self.bench.holding(self.bench.copy_of(self.state | moved)):
            return self._evaluate(HeldConstants(self.constants, replay=True)).item()

    def _evaluate(self, constants: "HeldConstants") -> Tensor:
        task = self.bench.algorithm.observe(self.bench.tasks(self.trial)).select(0)
        with constants:
            return self.loss(task)


class HeldConstants(TorchFunctionMode):
    """Records every value that the code cuts off from the gradient on purpose, or replays the recorded ones.

    FOMAML detaches its inner gradients, Reptile adapts under `no_grad`, and a network may do either. With those values
    held fixed, finite differences give the gradient that the code means.
    """

    def __init__(self, values: list[Any], replay: bool) -> None:
        super().__init__()
        self.values = values
        self.remaining: Iterator[Any] | None = iter(values) if replay else None

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if kwargs.get("create_graph") or not _is_cut_off(result, [*args, *kwargs.values()]) or _in_custom_function():
            return result
        if self.remaining is None:
            self.values.append(_copy(result))
            return _copy(result)
        recorded = next(self.remaining, result)
        # After a branch on the weights' values the calls may no longer match, and the slope then never settles.
        return _copy(recorded) if list(map(_shape, _leaves(recorded))) == list(map(_shape, _leaves(result))) else result


def _is_cut_off(result: Any, arguments: list[Any]) -> bool:
    values = [x for x in _leaves(result) if isinstance(x, float) or (isinstance(x, Tensor) and x.is_floating_point())]
    # A view that is made under no_grad still claims to need a gradient.
    is_tracked = torch.is_grad_enabled() and any(getattr(value, "requires_grad", False) for value in values)
    return (
        bool(values) and not is_tracked and any(isinstance(x, Tensor) and x.requires_grad for x in _leaves(arguments))
    )


def _in_custom_function() -> bool:
    """The forward pass of a custom autograd function runs without gradients too, but isn't meant as a constant."""
    return not torch._C._is_fwd_grad_enabled()  # unlike no_grad, such a function switches forward mode off too


def _leaves(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple | list) else [value]


def _shape(value: Any) -> object:
    return getattr(value, "shape", None)


def _copy(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return type(value)([_copy(item) for item in value])
    return value.detach().clone() if isinstance(value, Tensor) else value


def _random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    """Normal draws could be close to zero for a weight of one number, which would then go unchecked."""
    return noise_like(like, generator).sgn()
