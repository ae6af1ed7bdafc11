"""An engine that traces the meta-gradient of a chunk of tasks once, and from then on runs the graph."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor
from torch.fx import GraphModule

from meta_exp.engines.eager import Engine
from meta_exp.engines.static import Runner, StaticEngine, run_each
from meta_exp.engines.trace import graphs
from meta_exp.engines.trace.recorder import trace


class TracedEngine(StaticEngine):
    """Runs the graph with torch's own operators. With `recompute` it keeps only what passes between inner steps."""

    def __init__(self, eager: Engine, recompute: bool = False) -> None:
        super().__init__(eager)
        self.recompute = recompute

    def layers(self) -> AbstractContextManager:
        """Replaces the learner's layers by the forms that a compiler prefers."""
        return nullcontext()

    def build(self, module: GraphModule) -> Runner:
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            node.target = torch.ops.aten.reshape.default  # a device's kernels may choose other strides
        module.recompile()
        return run_each(lambda *inputs: module(*inputs)[0])

    @contextmanager
    def formulation(self) -> Iterator[list[Tensor]]:
        device = next(self.algorithm.parameters()).device
        with self.layers(), graphs.marking_steps(self.algorithm, device) as marks:
            yield marks

    def record(self, function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Runner:
        module = trace(function, inputs)
        graphs.merge_repeats(module.graph)
        if self.recompute:
            graphs.recompute_steps(module.graph)
        graphs.drop_unused(module.graph)
        module.recompile()
        return self.build(module)
