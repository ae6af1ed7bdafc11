"""Recording a computation, with all its derivatives, as one flat graph that marks where inner steps end."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from meta_exp.core.inner_loop import UpdateRule
from meta_exp.engines.toolchain import CompileError

torch.library.define("meta_exp::end_of_step", "(bool forward) -> ()")
torch.library.impl("meta_exp::end_of_step", "default", lambda forward: None)
END_OF_STEP = torch.ops.meta_exp.end_of_step.default


def trace(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> GraphModule:
    """A graph without in-place operations. Nothing is computed, so tracing takes no memory to speak of."""

    def record(function: Callable) -> GraphModule:
        return make_fx(function, tracing_mode="fake", _allow_non_fake_inputs=True)(*inputs)

    random_state = _python_random_state()
    try:
        with torch.inference_mode(False), torch.autograd.set_multithreading_enabled(False):
            graph = record(function)
            if any(map(_mutates, graph.graph.nodes)):
                graph = record(torch.func.functionalize(graph))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise CompileError(f"it can't be traced: {error}") from error
    if any(map(_mutates, graph.graph.nodes)):
        raise CompileError("it writes to its inputs or buffers")
    if _python_random_state() != random_state:
        raise CompileError("it draws random numbers outside torch, which a trace would freeze")
    return graph


@contextmanager
def marking_steps(algorithm: nn.Module, device: torch.device) -> Iterator[list[Tensor]]:
    """Marks the end of each call of an update rule. Differentiate the yielded scalars too, to mark the way back.

    Autograd visits operations in the reverse of their order, so it reaches each scalar between two steps.
    """
    scalars: list[Tensor] = []

    def mark(*_: object) -> None:
        END_OF_STEP(True)
        if torch.is_grad_enabled():
            scalars.append(torch.zeros((), device=device, requires_grad=True).clone())
            scalars[-1].register_hook(lambda _: END_OF_STEP(False))

    with ExitStack() as hooks:
        for module in algorithm.modules():
            if isinstance(module, UpdateRule):
                hooks.enter_context(module.register_forward_hook(mark))
        yield scalars


def _mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _python_random_state() -> object:
    return random.getstate(), repr(np.random.get_state())
