"""Checking an engine against the loop, weight by weight."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.devices import seed_torch, uses_tf32
from meta_exp.core.episode import Episode
from meta_exp.core.learner import Params
from meta_exp.engines.audit.bench import TRIALS, Bench, is_finite, name_weights
from meta_exp.engines.eager import Engine, Unsuitable
from meta_exp.engines.static import StaticEngine

# Errors are shares of one weight tensor's gradient.
TOLERANCE, TOLERANCE_IN_FLOAT64 = 1e-3, 1e-6
NEGLIGIBLE = 1e-2  # as a share of the largest gradient. A smaller one, often exactly zero, counts as this large
ONE_KINK = 0.05  # This is the error that one ReLU can cause when its input rounds to the other side of zero.

Errors = dict[str, float]


@dataclass(frozen=True)
class Comparison:
    """`small` is the cheap form of `bench`. `is_random` says whether the method has dropout or the like."""

    bench: Bench
    small: Bench
    is_random: bool

    def check(self, engine: Engine, build_another: Callable[[], Engine]) -> dict[str, Any]:
        """Returns what was found, or raises Unsuitable. The code that is checked is the code that then trains.

        In a large network, rounding alone moves a gradient by percents. The engine must then stay within what
        rounding does to the loop, and a second one in float64 must agree closely.
        """
        errors = self._errors(self.bench, engine, TOLERANCE)
        if not errors:
            return {"compared_with": None}
        if max(errors.values()) < TOLERANCE:
            return _found("loop", errors)
        _require(errors, ONE_KINK + 10 * self._effect_of_rounding(), "the loop's")
        exact = replace(self.small, in_float64=True)
        if exact.device == self.bench.device and _runs(exact):
            in_float64 = self._errors(exact, build_another(), TOLERANCE_IN_FLOAT64)
            _require(in_float64, TOLERANCE_IN_FLOAT64, "the loop's in float64")
            return _found("loop", errors) | {"largest_error_in_float64": max(in_float64.values(), default=None)}
        return _found("loop", errors)

    def check_replay(self, replay: StaticEngine) -> None:
        """A replay launches the same kernels as the engine inside it, and draws the same numbers from one seed."""
        bench, errors, chunk = self.bench, Errors(), replay.chunks(self.bench.example)[0]

        def gradient(engine: Engine, progress: float, trial: int) -> Params:
            return bench.gradient(engine, bench.weights(trial), bench.tasks(trial + 1, chunk.n_tasks), progress)

        # These come first. A graph keeps its memory, so a call beside it would need as much again.
        expected = {case: gradient(replay.eager, *case) for case in product(bench.phases, TRIALS[1:])}
        for progress in bench.phases:
            bench.gradient(replay, bench.weights(0), chunk, progress)  # so that what follows has other inputs

            def both(trial: int, progress: float = progress) -> tuple[Params, Params]:
                return gradient(replay, progress, trial), expected[progress, trial]

            errors = _worse(errors, _least_errors(both, TOLERANCE, trials=TRIALS[1:]))
        if max(errors.values(), default=0) >= TOLERANCE:
            _require(errors, ONE_KINK + 10 * self._effect_of_rounding(), f"that of engine={replay.eager.name}")

    def check_evaluation(self, engine: Engine, tasks: Episode, query_norms: tuple[QueryNorm, ...]) -> None:
        """Only the first scores are compared, as rounding can grow with each inner step."""
        bench = replace(self.bench, example=tasks)
        for trial in TRIALS:
            scores = []
            for each in (engine, Engine(bench.algorithm)):
                with bench.holding(bench.weights(trial), training=False), self._same_draws(bench):
                    each.begin_step(tasks, progress=0.0)
                    scores.append(each.scores(bench.tasks(trial), query_norms)[..., :2])
            if torch.allclose(scores[0], scores[1], rtol=ONE_KINK, atol=0.02, equal_nan=True):
                return
        raise Unsuitable("its scores in evaluation differ from the loop's")

    def _errors(self, bench: Bench, engine: Engine, tolerance: float) -> Errors:
        """A recording is made for one size of chunk, so each size that the run will use is tried."""
        sizes = {chunk.n_tasks for chunk in engine.chunks(bench.example)} if isinstance(engine, StaticEngine) else {2}
        sizes = sizes if engine.is_batched else {2}
        # A batch draws for all its tasks at once, so only with constant draws can it be compared task by task.
        cases = [(n_tasks, self.is_random and engine.is_batched and n_tasks > 1) for n_tasks in sorted(sizes)]
        if all(is_constant for _, is_constant in cases):
            cases.append((1, False))
        errors = Errors()
        for progress, (n_tasks, is_constant) in product(bench.phases, cases):
            with self._same_draws(bench, is_constant):
                both = partial(self._with_the_loops, bench, engine, progress, n_tasks)
                errors = _worse(errors, _least_errors(both, tolerance))
        return errors

    def _with_the_loops(
        self, bench: Bench, engine: Engine, progress: float, n_tasks: int, trial: int
    ) -> tuple[Params, Params]:
        """The chunk is filled with two tasks in turn, so that the loop needs to compute only those two."""
        state, pair = bench.weights(trial), bench.tasks(trial, 2)
        counts = [(n_tasks + 1) // 2, n_tasks // 2][:n_tasks]
        chunk = pair.map(lambda x: x.repeat(counts[0], *[1] * (x.dim() - 1))[:n_tasks])
        loop, alone = Engine(bench.algorithm), (pair.select(slice(n, n + 1)) for n in range(len(counts)))
        each = [bench.gradient(loop, state, task, progress) for task in alone]
        found = bench.gradient(engine, state, chunk, progress)
        weighted = {name: [count * one[name] for count, one in zip(counts, each, strict=True)] for name in found}
        return found, {name: torch.stack(terms).sum(dim=0) / n_tasks for name, terms in weighted.items()}

    def _effect_of_rounding(self) -> float:
        """How far the loop's own gradient moves when the weights change in their last digits."""
        bench, loop, largest = self.bench, Engine(self.bench.algorithm), 0.0
        rounding = 1e-6
        if bench.algorithm.learner.autocast:
            rounding = 1e-2
        elif bench.device.type == "cuda" and any(uses_tf32()):
            rounding = 1e-3
        for progress in bench.phases:
            for trial in TRIALS[:2]:
                pair = [
                    bench.gradient(loop, bench.weights(trial, r), bench.tasks(trial), progress) for r in (rounding, 0)
                ]
                largest = max(largest, *_relative_errors(*pair).values()) if all(map(is_finite, pair)) else largest
        return largest

    def _same_draws(self, bench: Bench, is_constant: bool = False) -> AbstractContextManager:
        return SameDraws(bench.device, is_constant) if self.is_random else nullcontext()


class SameDraws(TorchDispatchMode):
    """Makes each random draw depend on its size alone, and not on an engine's order of calls or layout of memory.

    If `is_constant`, not even on its size: dropout then keeps everything, and any other draw is one fixed number.
    """

    def __init__(self, device: torch.device, is_constant: bool) -> None:
        super().__init__()
        self.device, self.is_constant = device, is_constant

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_meta = (args and getattr(args[0], "is_meta", False)) or str(kwargs.get("device")) == "meta"
        if torch.Tag.nondeterministic_seeded not in func.tags or is_meta or kwargs.get("generator"):
            return func(*args, **kwargs)
        seed_torch(self.device, 0)
        if func is torch.ops.aten.native_dropout.default and args[2] is not False:  # a GPU's fused form
            kept = args[0].new_empty(args[0].shape).bernoulli_(1 if self.is_constant else 1 - args[1])
            return args[0] * kept / (1 - args[1]), kept.bool()
        operands = [x.clone(memory_format=torch.contiguous_format) if isinstance(x, Tensor) else x for x in args[:1]]
        drawn = func(*operands, *args[1:], **kwargs)
        if self.is_constant and isinstance(drawn, Tensor):
            drawn.fill_(1 if "bernoulli" in func.name() else 0.5 if drawn.is_floating_point() else 0)
        return args[0].copy_(drawn) if func.overloadpacket.__name__.endswith("_") else drawn


def _least_errors(both: Callable[[int], tuple[Params, Params]], tolerance: float, trials: range = TRIALS) -> Errors:
    """Each weight's smallest error in a few trials. A fault shows in all of them, and unlucky rounding in few.

    It is empty if the expected gradient was never finite.
    """
    least = Errors()
    for trial in trials:
        found, expected = both(trial)
        if is_finite(expected):
            errors = _relative_errors(found, expected)
            least = {name: min(error, least.get(name, error)) for name, error in errors.items()}
        # The last trial stays close to the initial weights, where a fault can hide, so it is only a last resort.
        if least and (max(least.values()) < tolerance or trial == TRIALS[-2]):
            break
    return least


def _relative_errors(found: Params, expected: Params) -> Errors:
    sizes = {name: gradient.norm().item() for name, gradient in expected.items()}
    floor = NEGLIGIBLE * max(size for name, size in sizes.items() if name != "loss") or 1.0
    errors = {name: (found[name] - expected[name]).norm() / max(size, floor) for name, size in sizes.items()}
    return {name: error.nan_to_num(torch.inf, torch.inf).item() for name, error in errors.items()}


def _worse(first: Errors, second: Errors) -> Errors:
    return first | {name: max(error, first.get(name, 0)) for name, error in second.items()}


def _require(errors: Errors, tolerance: float, expected: str) -> None:
    if wrong := sorted((name for name in errors if errors[name] >= tolerance), key=lambda name: -errors[name]):
        weights = [name for name in wrong if name != "loss"]
        what = f"meta-gradient of {name_weights(weights)}" if weights else "meta-loss"
        raise Unsuitable(f"its {what} is up to {100 * errors[wrong[0]]:.3g}% off {expected}")


def _runs(bench: Bench) -> bool:
    try:
        bench.run_once()
    except Exception:  # finite differences have already said why
        return False
    return True


def _found(reference: str, errors: Errors) -> dict[str, Any]:
    return {"compared_with": reference, "largest_error": max(errors.values())}
