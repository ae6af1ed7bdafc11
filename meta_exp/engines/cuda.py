"""Replaying a meta-gradient as one CUDA graph, which saves launching each of its kernels from Python."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.episode import Episode
from meta_exp.core.stand_ins import State
from meta_exp.engines.eager import Engine, Unsuitable
from meta_exp.engines.static import Runner, StaticEngine, add_up, run_each

WARM_UP_CALLS = 2


class ReplayEngine(StaticEngine):
    """Captures the kernels that `inner` launches for one chunk of tasks. Evaluation stays with `inner`.

    The optimiser's step is left out of the graph, so any optimiser, schedule or hook works as it does elsewhere.
    """

    def __init__(self, inner: Engine) -> None:
        super().__init__(inner)
        self.name = "compile" if inner.name == "compile" else "replay"
        self.latest_graph: torch.cuda.CUDAGraph | None = None

    def record(self, function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Runner:
        with _without_magma():
            return self._capture(function, inputs)

    def _capture(self, function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Runner:
        with _on_side_stream():
            for _ in range(WARM_UP_CALLS):  # libraries set themselves up in their first calls
                function()
            # A capture that fails can leave CUDA unusable, so the usual cause is looked for beforehand.
            with _refusing_to_wait():
                function()
        # The graphs of all phases and shapes share their memory, as each result is copied before the next replay.
        graph, pool = torch.cuda.CUDAGraph(), self.latest_graph.pool() if self.latest_graph else None
        # The outer block restores the stream, which a failed capture leaves changed. By default, a data loader's
        # thread could make the capture fail.
        with (
            torch.cuda.stream(torch.cuda.current_stream()),
            torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"),
        ):
            output = function()
        self.latest_graph = graph

        def replay(*tensors: Tensor) -> Tensor:
            torch._foreach_copy_(list(inputs), tensors)
            graph.replay()
            return output

        return run_each(replay)

    def _summed_gradient(self, query_norm: QueryNorm, state: State, chunk: Episode) -> Tensor:
        inner = self.eager
        if not isinstance(inner, StaticEngine):
            return super()._summed_gradient(query_norm, state, chunk)
        if (total := inner.run(inner._summed_gradient, query_norm, state, chunk, add_up)) is None:
            raise Unsuitable("the computation inside it couldn't be recorded")
        self.contents[self.key] = inner.contents[inner.key]
        return total


@contextmanager
def _without_magma() -> Iterator[None]:
    """Some versions of torch give batches of linear systems, such as R2-D2's, to MAGMA, which makes the CPU wait."""
    library = torch.backends.cuda.preferred_linalg_library()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*is an experimental feature")
        torch.backends.cuda.preferred_linalg_library("cusolver")
    try:
        yield
    finally:
        torch.backends.cuda.preferred_linalg_library(library)


@contextmanager
def _on_side_stream() -> Iterator[None]:
    """CUDA's rules for a capture ask for its warm-up to run on a stream of its own."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Raise at any call that makes the CPU wait for the GPU, such as `.item()`. A graph can't hold one."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
