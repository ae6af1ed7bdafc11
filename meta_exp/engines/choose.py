"""Turning the `engine` key into an engine."""

from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.engines.cuda import InductorEngine
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.trace.engine import TracedEngine
from meta_exp.engines.trace.recorder import CompileError, first_line
from meta_exp.engines.workload import Workload
from meta_exp.errors import UsageError, is_out_of_memory
from meta_exp.ranges import QueryNorm


def choose_engine(
    name: str,
    algorithm: Algorithm,
    example: Episode,
    query_norm: QueryNorm,
    steps: float,
    chunk_size: int | None = None,
    recompute: bool = False,
) -> tuple[Engine, str]:
    """The engine for `steps` meta-batches like `example`, and the reason for it in a few words."""
    choice = Choice(algorithm, example, query_norm, chunk_size, recompute)
    try:
        if name == "auto":
            return choice.best(steps)
        return choice.loop if name == "loop" else choice.vmap() if name == "vmap" else choice.compiled(), ""
    except Unsuitable as obstacle:
        raise UsageError(f"engine={name}: {obstacle}. Use engine=loop, or in a new run engine=auto.") from obstacle


class Unsuitable(Exception):
    """Why an engine can't run this algorithm here."""


class Choice:
    """Each engine is tried on the example before it is handed out."""

    def __init__(
        self, algorithm: Algorithm, example: Episode, query_norm: QueryNorm, chunk_size: int | None, recompute: bool
    ) -> None:
        self.algorithm, self.example, self.query_norm = algorithm, example, query_norm
        self.chunk_size, self.recompute = chunk_size, recompute
        self.device = example.task.device.type

    @cached_property
    def work(self) -> Workload:
        loop = self.loop
        with Workload(self.device) as work:
            loop.meta_gradient(self.example.select(slice(1)), self.query_norm)
        return work

    def best(self, steps: float) -> tuple[Engine, str]:
        loop, work = self.loop, self.work
        verdict = "too short a run to repay compiling"
        if work.repays_compiling(self.example.n_tasks, steps):
            try:
                return self._checked(self.compiled(), loop), "the run is long enough to repay compiling"
            except Unsuitable as obstacle:
                verdict = f"not compiled, as {obstacle}"
        if not work.gains_from_batching(self.example.n_tasks):
            return loop, f"batching wouldn't pay; {verdict}"
        try:
            return self.vmap(), verdict
        except Unsuitable as obstacle:
            return loop, f"{obstacle}; {verdict}"

    @cached_property
    def loop(self) -> Engine:
        engine = Engine(self.algorithm, self.chunk_size)
        if not self.recompute:
            return engine
        try:
            return self._tried(TracedEngine(engine, recompute=True))
        except Unsuitable as obstacle:
            raise UsageError(f"recompute needs a trace of the method, but {obstacle}. Use recompute=false.") from None

    def vmap(self) -> Engine:
        engine = VmapEngine(self.algorithm, self.chunk_size)
        try:
            if self.recompute:
                return self._tried(TracedEngine(engine, recompute=True))
            engine.meta_gradient(self.example.select(slice(2)), self.query_norm)
        except (RuntimeError, Unsuitable) as error:
            if is_out_of_memory(error):
                raise
            raise Unsuitable(f"vmap can't batch this learner ({first_line(error)})") from error
        return engine

    def compiled(self) -> Engine:
        if self.device == "cpu":
            if self.work.is_tiny():
                with suppress(Unsuitable):  # vmap doesn't take every learner
                    return self._tried(CompiledEngine(self.algorithm, self.chunk_size, self.recompute, batched=True))
            return self._tried(CompiledEngine(self.algorithm, self.chunk_size, self.recompute))
        if self.device == "cuda":
            return self._tried(InductorEngine(VmapEngine(self.algorithm, self.chunk_size), self.recompute))
        raise Unsuitable("only CPUs and CUDA GPUs have a compiler")

    def _tried(self, engine: TracedEngine) -> Engine:
        try:
            engine.meta_gradient(self._first_chunk(engine), self.query_norm)
        except CompileError as error:
            raise Unsuitable(str(error)) from error
        engine.may_fall_back = True
        return engine

    def _checked(self, engine: Engine, loop: Engine) -> Engine:
        """A guard against a broken compiler. It is loose, as a ReLU that rounds the other way moves a gradient."""
        chunk = self._first_chunk(engine)
        expected = self._gradient(loop, chunk)
        error = (self._gradient(engine, chunk) - expected).norm() / (expected.norm() + 1e-12)
        if not error < 0.3 and expected.isfinite().all() and not getattr(engine, "is_random", False):
            raise Unsuitable(f"the compiled gradient is {error:.0%} off the loop's")
        return engine

    def _first_chunk(self, engine: Engine) -> Episode:
        return engine.chunks(self.example)[0]

    def _gradient(self, engine: Engine, episodes: Episode) -> Tensor:
        engine.meta_gradient(episodes, self.query_norm)
        return torch.cat([w.grad.flatten() for w in self.algorithm.parameters() if w.grad is not None])
