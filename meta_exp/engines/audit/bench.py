"""Running a method away from its initial weights, without touching the method or any random stream."""

import math
import random
import re
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.ranges import QueryNorm
from meta_exp.base.tracebacks import describe_error
from meta_exp.core.algorithm import Algorithm, GradientBased
from meta_exp.core.devices import keeping_random_streams, seed_torch
from meta_exp.core.episode import Episode, Examples, seed_for
from meta_exp.core.learner import Params
from meta_exp.core.padding import Uneven
from meta_exp.core.stand_ins import State, stand_ins, state_of
from meta_exp.engines.eager import Engine

# How far each trial moves the weights, as a share of their size. The last is for networks that a larger move breaks.
MOVES = (0.1, 0.1, 0.1, 0.001)
TRIALS = range(len(MOVES))
FEW_INNER_STEPS, FEW_QUERIES = 2, 6
MOST_PHASES = 4


@dataclass(frozen=True)
class Bench:
    """A method, a meta-batch, and the precision and number of inner steps to try them with."""

    algorithm: Algorithm
    example: Episode
    query_norm: QueryNorm
    in_float64: bool = False
    most_inner_steps: int | None = None

    @property
    def device(self) -> torch.device:
        """The example's device, or the CPU for float64 on Apple's GPUs, which lack it."""
        own = self.example.task.device
        return torch.device("cpu") if self.in_float64 and own.type == "mps" else own

    @cached_property
    def phases(self) -> list[float]:
        """For each form that the meta-loss takes, the share of training at which it begins."""
        starts: dict[Hashable, float] = {}
        with stand_ins(self.algorithm, self.copy_of(dict(self.algorithm.named_buffers()))):
            for percent in range(100):
                starts.setdefault(self.algorithm.anneal(percent / 100), percent / 100)
        return list(starts.values())[:MOST_PHASES]

    def weights(self, trial: int, rounding: float = 0.0) -> State:
        """The method's state with its trained weights moved at random, as a head of zeros would hide the body.

        `rounding` moves them a little further, to show how much errors of that size matter.
        """
        generator, further = (torch.Generator().manual_seed(seed_for("audit", trial, n)) for n in range(2))
        state = {}
        for name, tensor in state_of(self.algorithm).items():
            value = self.convert(tensor.detach())
            if tensor.requires_grad:
                size = value.abs().mean()
                size = torch.where(size > 0, size, 3 / math.sqrt(max(1, math.prod(value.shape[1:]))))
                value += MOVES[trial] * size * noise_like(value, generator)
                value *= 1 + rounding * noise_like(value, further) if rounding else 1
            state[name] = value.requires_grad_(tensor.requires_grad)
        return state

    def tasks(self, trial: int, n_tasks: int = 1) -> Episode:
        """Each trial starts at another task, and the tasks repeat if there are too few."""
        numbers = [(trial + number) % self.example.n_tasks for number in range(n_tasks)]
        return self.example.map(lambda x: self.convert(torch.stack([x[number] for number in numbers])))

    def convert(self, tensor: Tensor) -> Tensor:
        """A copy in this bench's precision."""
        copy = tensor.to(self.device, copy=True) if tensor.device == self.example.task.device else tensor.clone()
        return copy.to(torch.promote_types(copy.dtype, torch.float64)) if self._widens(copy) else copy

    def copy_of(self, state: State) -> State:
        return {name: self.convert(x.detach()).requires_grad_(x.requires_grad) for name, x in state.items()}

    @contextmanager
    def holding(self, state: State, training: bool = True) -> Iterator[None]:
        """The method holds `state`. Its Python attributes and all random streams start alike in every such block."""
        default_dtype = torch.get_default_dtype()
        with keeping_random_streams(self.device), stand_ins(self.algorithm, state, self.convert):
            self.algorithm.train(training)
            if self.most_inner_steps and isinstance(self.algorithm, GradientBased):
                self.algorithm.inner_steps = min(self.algorithm.inner_steps, self.most_inner_steps)
                self.algorithm.test_inner_steps = min(self.algorithm.test_inner_steps, self.most_inner_steps)
            seed_torch(self.device, 0)
            np.random.seed(0)
            random.seed(0)
            torch.set_default_dtype(torch.float64 if self.in_float64 else default_dtype)
            try:
                with StayInFloat64() if self.in_float64 else nullcontext():
                    yield
            finally:
                torch.set_default_dtype(default_dtype)

    def gradient(self, engine: Engine, state: State, episodes: Episode, progress: float) -> Params:
        """The meta-gradient of each trained weight, with the mean meta-loss under the name `loss`."""
        state = self.copy_of(state)
        with self.holding(state):
            loss = engine.meta_gradient(episodes, self.query_norm, progress)[0]
        trained = {name: weight for name, weight in state.items() if weight.requires_grad}
        return {"loss": loss} | {name: torch.zeros_like(w) if w.grad is None else w.grad for name, w in trained.items()}

    def smallest(self) -> "Bench":
        """The cheapest form of this bench that the method runs on. Raises if it doesn't even run on this one."""
        if isinstance(self.example, Uneven):  # Some checks call the method directly, and any labels serve those.
            support, query, ids = self.example
            plain = Episode(_one_of_each(support, ids), _one_of_each(query, ids), ids.clamp(min=0))
            return replace(self, example=plain).smallest()
        every = math.ceil(self.example.query.y.shape[1] / FEW_QUERIES)
        few = self.example.query.map(lambda tensor: tensor[:, ::every])
        small = replace(self, example=self.example._replace(query=few), most_inner_steps=FEW_INNER_STEPS)
        with suppress(Exception):  # a user's method may rely on its number of steps or queries
            small.run_once()
            return small
        try:
            self.run_once()
        except Exception as error:
            if isinstance(error, UsageError) or is_out_of_memory(error):
                raise
            raise UsageError(
                f"The meta-gradient can't be computed: {describe_error(error, self._forward_frames())}\n"
                "Mend the network or the method. HYDRA_FULL_ERROR=1 shows the whole traceback."
            ) from error
        return self

    def run_once(self) -> None:
        for progress in self.phases:
            self.gradient(Engine(self.algorithm), state_of(self.algorithm), self.tasks(0), progress)

    def _forward_frames(self) -> list[traceback.FrameSummary]:
        """The forward call behind an error in the backward pass, whose own traceback has none of the user's lines."""
        with warnings.catch_warnings(record=True) as caught, suppress(Exception):
            warnings.simplefilter("always")
            with torch.autograd.detect_anomaly(check_nan=False):
                self.run_once()
        text = "".join(str(warning.message) for warning in caught)
        found = re.findall(r'File "(.+)", line (\d+), in (\S+)', text)
        ours = [number for number, (_, _, name) in enumerate(found) if name == "loss_and_score"]
        below = found[ours[-1] :] if ours else []
        return [traceback.FrameSummary(file, int(line), name) for file, line, name in below]

    def _widens(self, tensor: Tensor) -> bool:
        return self.in_float64 and (tensor.is_floating_point() or tensor.is_complex())


class StayInFloat64(TorchFunctionMode):
    """Code often casts to a narrower float, as in `logits.float()`. That would round a small step away."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if isinstance(value, torch.dtype) and value.is_floating_point else value

        func = Tensor.double if func in (Tensor.float, Tensor.half, Tensor.bfloat16) else func
        return func(*map(widened, args), **{name: widened(value) for name, value in (kwargs or {}).items()})


def _one_of_each(examples: Examples, ids: Tensor) -> Examples:
    labels = torch.arange(ids.shape[1], device=ids.device)
    return Examples(examples.map(lambda x: x[:, labels % x.shape[1]]).x, labels.expand_as(ids))


def noise_like(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """The same normal draws on every device and in every precision."""
    return torch.randn(tensor.shape, generator=generator, dtype=torch.float32).to(tensor)


def is_finite(gradient: Params) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in gradient.values())


def name_weights(names: list[str]) -> str:
    short = [name.removeprefix("learner.module.") for name in names]
    return ", ".join(short[:4]) + (f" and {len(short) - 4} more" if len(short) > 4 else "")
