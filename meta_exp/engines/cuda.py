"""The compiling engine for a GPU, and replaying a whole meta-step as one CUDA graph."""

import logging
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from meta_exp.engines.eager import Engine
from meta_exp.engines.trace import patches
from meta_exp.engines.trace.engine import Runner, TracedEngine
from meta_exp.engines.trace.layers import FastLayers
from meta_exp.engines.trace.recorder import CompileError, first_line

log = logging.getLogger(__name__)

WARM_UP_CALLS = 3


class InductorEngine(TracedEngine):
    """Compiles a chunk of tasks with torch's inductor, which keeps its own cache. Evaluation stays eager."""

    def __init__(self, eager: Engine, recompute: bool = False) -> None:
        super().__init__(eager, recompute)
        self.name = "compile"

    def formulation(self) -> AbstractContextManager:
        return FastLayers(patches)

    def build(self, module: GraphModule) -> Runner:
        from torch import _inductor

        device = next(self.algorithm.parameters()).device
        examples: list[Any] = [
            torch.zeros_like(node.meta["val"], device=device) for node in module.graph.find_nodes(op="placeholder")
        ]
        for node in module.graph.nodes:
            node.meta.clear()
        try:
            compiled = _inductor.compile(module, examples)
            compiled(*examples)  # some kernels are built only when they first run
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise CompileError(f"inductor failed ({first_line(error)})") from error

        def call(*inputs: Tensor) -> Tensor:
            return compiled(*(tensor.detach().contiguous() for tensor in inputs))[0]

        return lambda state, chunks, combine: combine(call(*state, *chunk.tensors()) for chunk in chunks)

    def lay_out(self, weight: Tensor) -> Tensor:
        return weight.contiguous()


class Replay:
    """Calls `function` as it is a few times for each key, and from then on replays the kernels that it launches.

    Capturing runs nothing, so every call has the effect of exactly one call. If it fails, the calls stay ordinary.
    """

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.function = function
        self.key: Hashable = None
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, key: Hashable, *inputs: Tensor) -> Tensor:
        if key != self.key:
            self.key, self.calls, self.graph = key, 0, None
        self.calls += 1
        if self.calls == WARM_UP_CALLS + 1:
            self._capture(inputs)
        if self.graph is None:
            return self.function(*inputs)
        torch._foreach_copy_(self.inputs, inputs)
        self.graph.replay()
        return self.output.clone()

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        self.inputs, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
        try:
            # The outer block restores the stream, which a failed capture leaves changed.
            with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
                self.output = self.function(*self.inputs)
            self.graph = graph
        except RuntimeError as error:
            log.warning("Meta-steps run without a CUDA graph, as capturing one failed (%s).", first_line(error))
