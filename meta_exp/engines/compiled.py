"""The compiling engine."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor

from meta_exp.core.episode import Episode
from meta_exp.engines import native, patches
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.inductor import compile_ahead, compile_just_in_time
from meta_exp.engines.layers import FastLayers
from meta_exp.engines.stages import Program
from meta_exp.engines.traced import Function, State, TracedEngine, arguments
from meta_exp.engines.workers import Cores
from meta_exp.ranges import QueryNorm


class CompiledEngine(TracedEngine):
    """Compiles both levels of derivative together.

    With the loop as `mapper`, one task is compiled, and a CPU's cores each run tasks of their own. With vmap a
    whole chunk is, which suits a GPU and tiny learners. Evaluation is compiled too, unless left to `evaluator`.
    """

    def __init__(self, mapper: Engine, recompute: bool = False, evaluator: Engine | None = None) -> None:
        super().__init__(mapper, recompute)
        self.name, self.evaluator = "compile", evaluator
        self.batched = isinstance(mapper, VmapEngine)
        self.scorers: dict[Hashable, tuple[Function, Cores]] = {}

    def scores(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> Tensor:
        if self.evaluator:
            return self.evaluator.scores(episodes, query_norms)
        state = self.state(dict(self.algorithm.named_parameters()))
        chunks, calls = self.chunks(self.algorithm.observe(episodes)), []
        for chunk in chunks:
            key = self.key(chunk, query_norms)
            if key not in self.scorers:
                self.scorers[key] = self._compile_scores(state, chunk, query_norms)
            run, cores = self.scorers[key]
            calls.append(partial(run, arguments(state, chunk)))
        return torch.cat(cores.in_shares(lambda share: torch.cat([call() for call in share]), calls))

    def state(self, parameters: State) -> State:
        """Convolutions' weights are laid out once as the kernels read them, and inner steps keep them so."""
        return {
            name: tensor.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1) if tensor.dim() == 4 else tensor
            for name, tensor in super().state(parameters).items()
        }

    def formulation(self, device: torch.device) -> AbstractContextManager:
        if self.batched or device.type != "cpu":
            return FastLayers(patches)
        native.load()
        return FastLayers(native)

    def build(self, program: Program, device: torch.device, n_chunks: int) -> tuple[Function, Cores]:
        if device.type != "cpu":
            return program.build(compile_just_in_time), Cores(1, 1)
        # Workers would draw from the one random generator in no fixed order.
        at_once = 1 if program.is_random else min(n_chunks, self.chunk_size or n_chunks)
        cores = Cores(1, 1) if self.batched else Cores.shared_by(at_once)
        return program.build(partial(compile_ahead, cores=cores)), cores

    def _compile_scores(
        self, state: State, chunk: Episode, query_norms: tuple[QueryNorm, ...]
    ) -> tuple[Function, Cores]:
        device = chunk.task.device

        @torch.no_grad()
        def scores(weights: State, chunk: Episode, marks: list[Tensor]) -> Tensor:
            with self.formulation(device):
                return self.over_tasks(partial(self.score_iterates, query_norms), chunk)

        # Batches of evaluation come in several sizes, and one build serves them all.
        return self.build(self.trace(scores, state, chunk), device, torch.get_num_threads())
