"""The compiling engine for a GPU."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, _inductor
from torch.fx import GraphModule

from meta_exp.engines.eager import Engine
from meta_exp.engines.static import Runner, run_each
from meta_exp.engines.trace import patches
from meta_exp.engines.trace.engine import TracedEngine
from meta_exp.engines.trace.layers import FastLayers


class InductorEngine(TracedEngine):
    """Compiles a chunk of tasks with torch's inductor, which keeps its own cache. Evaluation stays eager."""

    def __init__(self, eager: Engine, recompute: bool = False) -> None:
        super().__init__(eager, recompute)
        self.name = "compile"

    def layers(self) -> AbstractContextManager:
        return FastLayers(patches)

    def lay_out(self, weight: Tensor) -> Tensor:
        return weight.contiguous()

    def build(self, module: GraphModule) -> Runner:
        device = next(self.algorithm.parameters()).device
        examples: list[Any] = [
            torch.zeros_like(node.meta["val"], device=device) for node in module.graph.find_nodes(op="placeholder")
        ]
        for node in module.graph.nodes:
            node.meta.clear()
        # With torch's own random numbers, the audit can give this engine and the loop the same dropout.
        compiled = _inductor.compile(module, examples, {"fallback_random": True})
        compiled(*examples)  # some kernels are built only when they first run
        return run_each(lambda *inputs: compiled(*(tensor.detach().contiguous() for tensor in inputs))[0])
