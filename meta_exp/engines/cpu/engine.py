"""The compiling engine for a CPU."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial

import torch
from torch import Tensor
from torch.fx import GraphModule

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.core.stand_ins import State, state_of
from meta_exp.engines.cpu import convolution, toolchain
from meta_exp.engines.cpu.program import Instance, Program, Workspace, run_side_by_side
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.static import Combine, Runner, concatenate
from meta_exp.engines.trace import patches
from meta_exp.engines.trace.engine import TracedEngine
from meta_exp.engines.trace.graphs import is_random
from meta_exp.engines.trace.layers import FastLayers


class CompiledEngine(TracedEngine):
    """Compiles one task, with both levels of derivative. Cores share several tasks at once, `chunk_size` at most.

    Tasks so small that starting one costs more than its arithmetic are `batched`: one program holds a whole chunk.
    """

    def __init__(
        self, algorithm: Algorithm, chunk_size: int | None = None, recompute: bool = False, batched: bool = False
    ) -> None:
        super().__init__((VmapEngine if batched else Engine)(algorithm, chunk_size), recompute)
        self.name, self.workspaces = "compile", defaultdict[int, Workspace](Workspace)

    def built_with(self) -> str:
        return f"{toolchain.identify()} on {torch.get_num_threads()} threads"

    def evaluate(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> Tensor:
        if self.is_batched:  # each size of batch would be a program of its own
            return self.eager.evaluate(episodes, query_norms)
        state, observed = state_of(self.algorithm), self.observed(episodes)
        outcome = self.run(self._scores, query_norms, state, observed, concatenate)
        return self.eager.evaluate(episodes, query_norms) if outcome is None else outcome

    def lay_out(self, weight: Tensor) -> Tensor:
        """Convolutions' weights are laid out once as the kernels read them, and inner steps keep them so."""
        return weight.permute(2, 3, 1, 0).contiguous().permute(3, 2, 0, 1) if weight.dim() == 4 else weight

    def layers(self) -> AbstractContextManager:
        return FastLayers(patches if self.is_batched else convolution)

    def build(self, module: GraphModule) -> Runner:
        program = Program(module)
        # Side by side, the order in which tasks draw random numbers would depend on the number of cores.
        is_serial = self.is_batched or any(map(is_random, module.graph.nodes))

        def run(state: Sequence[Tensor], tasks: Sequence[Episode], combine: Combine) -> Tensor:
            at_once = 1 if is_serial else min(len(tasks), self.chunk_size or len(tasks), torch.get_num_threads())
            instances = [self.workspaces[number].instance_of(program) for number in range(at_once)]
            return combine(_results(program, instances, state, tasks))

        return run

    @torch.no_grad()
    def _scores(self, query_norms: tuple[QueryNorm, ...], state: State, chunk: Episode) -> Tensor:
        with self.layers():
            return self.over_tasks(partial(self.score_iterates, query_norms), chunk)


def _results(
    program: Program, instances: list[Instance], state: Sequence[Tensor], tasks: Sequence[Episode]
) -> Iterator[Tensor]:
    for instance in instances:
        with torch.no_grad():
            torch._foreach_copy_(instance.inputs[: len(state)], list(state))
        state = instance.inputs[: len(state)]  # These are laid out already, so they are quicker to copy.
    for first in range(0, len(tasks), len(instances)):
        busy = instances[: len(tasks) - first]
        for instance, task in zip(busy, tasks[first:], strict=False):
            torch._foreach_copy_(instance.inputs[len(state) :], task.tensors())
        run_side_by_side(program, busy)
        yield from (instance.output for instance in busy)
