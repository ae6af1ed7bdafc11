"""An engine that traces the meta-gradient of a chunk of tasks once, and from then on runs the graph."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.nn.utils.stateless import _reparametrize_module

from meta_exp.core.episode import Episode
from meta_exp.engines.eager import Engine
from meta_exp.engines.trace import graphs
from meta_exp.engines.trace.recorder import CompileError, trace
from meta_exp.ranges import QueryNorm

log = logging.getLogger(__name__)

State = dict[str, Tensor]  # an algorithm's parameters and buffers
Combine = Callable[[Iterable[Tensor]], Tensor]  # it is done with each result before it asks for the next
Runner = Callable[[Sequence[Tensor], Sequence[Episode], Combine], Tensor]  # of the state, for chunks of one size


class TracedEngine(Engine):
    """Maps over tasks as `eager` does. With `recompute` it keeps only what passes between inner steps.

    Parameters and buffers are inputs of the graph, so it holds whatever their values are.
    """

    def __init__(self, eager: Engine, recompute: bool = False) -> None:
        super().__init__(eager.algorithm, eager.chunk_size)
        self.name, self.eager, self.recompute = eager.name, eager, recompute
        self.runners: dict[Hashable, Runner | None] = {}
        self.reached: dict[Hashable, list[str]] = {}  # in each phase, the weights that get a gradient
        self.is_random = False
        self.may_fall_back = False  # whether to go on eagerly if a later phase, or evaluation, can't be traced

    def chunks(self, episodes: Episode) -> list[Episode]:
        return self.eager.chunks(episodes)

    def over_tasks(self, function: Callable[[Episode], Tensor], episodes: Episode) -> Tensor:
        return self.eager.over_tasks(function, episodes)

    def differentiate(self, episodes: Episode, query_norm: QueryNorm) -> Tensor:
        total = self.run(self._summed_gradient, query_norm, episodes, add_up)
        if total is None:
            return self.eager.differentiate(episodes, query_norm)
        weights, reached = dict(self.algorithm.named_parameters()), self.reached[self.phase]
        outcome, *pieces = (total / episodes.n_tasks).split([2, *(weights[name].numel() for name in reached)])
        gradients = dict(zip(reached, pieces, strict=True))
        for name, weight in weights.items():
            weight.grad = _unflatten(gradients[name], weight) if name in gradients else None
        return outcome.clone()  # a view would keep the gradients alive

    def run(
        self, method: Callable[..., Tensor], option: Hashable, episodes: Episode, combine: Combine
    ) -> Tensor | None:
        """`method(option, state, chunk)` for each chunk, combined. None if that must be done eagerly."""
        state = dict(self.algorithm.named_parameters()) | dict(self.algorithm.named_buffers())
        results = []
        for _, group in groupby(self.chunks(episodes), lambda chunk: chunk.n_tasks):
            chunks = list(group)
            layouts = tuple((x.shape, x.dtype, x.device) for x in (*state.values(), *chunks[0].tensors()))
            key = method.__name__, option, self.phase, self.algorithm.training, layouts
            if key not in self.runners:
                self.runners[key] = self._prepare(partial(method, option), state, chunks[0])
            if (runner := self.runners[key]) is None:
                return None
            with torch.no_grad():
                results.append(runner(list(state.values()), chunks, combine))
        return results[0] if len(results) == 1 else combine(results)

    def lay_out(self, weight: Tensor) -> Tensor:
        """The strides that a weight has in the trace."""
        return weight

    def formulation(self) -> AbstractContextManager:
        """In force while tracing."""
        return nullcontext()

    def build(self, module: GraphModule) -> Runner:
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.view.default):
            node.target = torch.ops.aten.reshape.default  # a device's kernels may choose other strides
        module.recompile()
        return lambda state, chunks, combine: combine(module(*state, *chunk.tensors())[0] for chunk in chunks)

    def _prepare(self, function: Callable[[State, Episode], Tensor], state: State, chunk: Episode) -> Runner | None:
        try:
            return self.build(self._trace(function, state, chunk))
        except CompileError as error:
            if not self.may_fall_back:
                raise
            part = "this phase of training" if self.algorithm.training else "evaluation"
            log.warning("engine=%s takes over for %s, as %s.", self.eager.name, part, error)
            return None

    def _trace(self, function: Callable[[State, Episode], Tensor], state: State, chunk: Episode) -> GraphModule:
        def flat(*tensors: Tensor) -> Tensor:
            weights = {
                name: x.requires_grad_(state[name].requires_grad) for name, x in zip(state, tensors, strict=False)
            }
            with _reparametrize_module(self.algorithm, weights, tie_weights=True):
                return function(weights, Episode.from_tensors(tensors[len(state) :]))

        module = trace(flat, [*map(self.lay_out, state.values()), *(x.contiguous() for x in chunk.tensors())])
        graphs.merge_repeats(module.graph)
        if self.recompute:
            graphs.recompute_steps(module.graph)
        graphs.drop_unused(module.graph)
        module.recompile()
        self.is_random |= any(map(graphs.is_random, module.graph.nodes))
        return module

    @torch.enable_grad()
    def _summed_gradient(self, query_norm: QueryNorm, state: State, chunk: Episode) -> Tensor:
        """The chunk's loss, score and gradients, as one vector."""
        with self.formulation(), graphs.marking_steps(self.algorithm, chunk.task.device) as marks:
            outcome = self.over_tasks(partial(self.loss_and_score, query_norm), chunk).sum(dim=0)
        trained = {name: weight for name, weight in state.items() if weight.requires_grad}
        found = torch.autograd.grad([outcome[0], *marks], [*trained.values(), *marks], allow_unused=True)
        gradients = {name: value for name, value in zip(trained, found, strict=False) if value is not None}
        self.reached[self.phase] = list(gradients)
        return torch.cat([outcome.detach(), *map(_flatten, gradients.values())])


def add_up(results: Iterable[Tensor]) -> Tensor:
    remaining = iter(results)
    total = next(remaining).clone()
    for result in remaining:
        total += result
    return total


def concatenate(results: Iterable[Tensor]) -> Tensor:
    return torch.cat([result.clone() for result in results])


def _flatten(gradient: Tensor) -> Tensor:
    """Convolutions' gradients are computed as `[rows, columns, in, out]`, and are summed as they are."""
    return (gradient.permute(2, 3, 1, 0) if gradient.dim() == 4 else gradient).flatten()


def _unflatten(vector: Tensor, like: Tensor) -> Tensor:
    """With the strides of `like`, which a fused optimiser takes for granted."""
    gradient = vector.view_as(like.permute(2, 3, 1, 0)).permute(3, 2, 0, 1) if like.dim() == 4 else vector.view_as(like)
    return gradient if gradient.stride() == like.stride() else torch.empty_like(like).copy_(gradient)
