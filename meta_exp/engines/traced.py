"""An engine that traces the meta-gradient of a chunk of tasks once, and from then on runs the graph."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial, reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.stateless import _reparametrize_module

from meta_exp.core.episode import Episode
from meta_exp.engines.eager import Engine
from meta_exp.engines.stages import Program
from meta_exp.engines.tracing import marking_steps, trace
from meta_exp.engines.workers import Cores
from meta_exp.ranges import QueryNorm

State = dict[str, Tensor]  # an algorithm's parameters and buffers
Function = Callable[[Sequence[Tensor]], Tensor]


class Gradient(NamedTuple):
    """`run` returns a chunk's summed loss, score and gradients as one vector. Other weights get no gradient."""

    run: Function
    cores: Cores
    weights: list[str]


class TracedEngine(Engine):
    """Maps over tasks as `mapper` does. With `recompute` it keeps only the state between inner steps.

    Parameters and buffers are inputs of the graph, so it holds whatever their values are.
    """

    def __init__(self, mapper: Engine, recompute: bool) -> None:
        super().__init__(mapper.algorithm, mapper.chunk_size)
        self.name, self.mapper, self.recompute = mapper.name, mapper, recompute
        self.gradients: dict[Hashable, Gradient] = {}

    def chunks(self, episodes: Episode) -> list[Episode]:
        return self.mapper.chunks(episodes)

    def over_tasks(self, function: Callable[[Episode], Tensor], episodes: Episode) -> Tensor:
        return self.mapper.over_tasks(function, episodes)

    def differentiate(self, episodes: Episode, query_norm: QueryNorm) -> Tensor:
        parameters = dict(self.algorithm.named_parameters())
        state, chunks, calls = self.state(parameters), self.chunks(episodes), []
        for chunk in chunks:
            key = self.key(chunk, query_norm, len(chunks))
            if key not in self.gradients:
                self.gradients[key] = self._trace_gradient(state, chunk, query_norm, len(chunks))
            calls.append(partial(self.gradients[key].run, arguments(state, chunk)))
        _, cores, names = self.gradients[key]
        mean = reduce(Tensor.add_, cores.in_shares(_add_up, calls)) / episodes.n_tasks

        outcome, *pieces = mean.split([2, *(state[name].numel() for name in names)])
        gradients = dict(zip(names, pieces, strict=True))
        for name, weight in parameters.items():
            weight.grad = _unflatten(gradients[name], weight) if name in gradients else None
        return outcome.clone()  # a view would keep the gradients alive

    def state(self, parameters: State) -> State:
        state = parameters | dict(self.algorithm.named_buffers())
        return {name: tensor.detach().contiguous() for name, tensor in state.items()}

    def key(self, chunk: Episode, *options: Hashable) -> Hashable:
        """What a trace depends on."""
        layouts = tuple((tensor.shape, tensor.dtype, tensor.device) for tensor in chunk.tensors())
        return self.phase, self.algorithm.training, layouts, options

    def formulation(self, device: torch.device) -> AbstractContextManager:
        """In force while tracing."""
        return nullcontext()

    def build(self, program: Program, device: torch.device, n_chunks: int) -> tuple[Function, Cores]:
        return program.build(lambda stage: partial(_call, stage.module())), Cores.shared_by(1)

    def trace(
        self, function: Callable[[State, Episode, list[Tensor]], Tensor], state: State, chunk: Episode
    ) -> Program:
        """`function` is called with the algorithm holding `state`, and with the scalars that mark its steps."""
        device = chunk.task.device

        def flat(*tensors: Tensor) -> Tensor:
            weights = {name: tensor.detach() for name, tensor in zip(state, tensors, strict=False)}
            for name, parameter in self.algorithm.named_parameters():
                weights[name].requires_grad_(parameter.requires_grad)
            with (
                _reparametrize_module(self.algorithm, weights, tie_weights=True),
                marking_steps(self.algorithm, device) as marks,
            ):
                return function(weights, Episode.from_tensors(tensors[len(state) :]), marks)

        return Program(trace(flat, arguments(state, chunk)), self.recompute)

    def _trace_gradient(self, state: State, chunk: Episode, query_norm: QueryNorm, n_chunks: int) -> Gradient:
        device, reached = chunk.task.device, []

        @torch.enable_grad()
        def summed(weights: State, chunk: Episode, marks: list[Tensor]) -> Tensor:
            with self.formulation(device):
                outcome = self.over_tasks(partial(self.loss_and_score, query_norm), chunk).sum(dim=0)
            trained = {name: weight for name, weight in weights.items() if weight.requires_grad}
            found = torch.autograd.grad([outcome[0], *marks], [*trained.values(), *marks], allow_unused=True)
            gradients = {name: value for name, value in zip(trained, found, strict=False) if value is not None}
            reached.extend(gradients)
            return torch.cat([outcome.detach(), *map(_flatten, gradients.values())])

        return Gradient(*self.build(self.trace(summed, state, chunk), device, n_chunks), reached)


def arguments(state: State, chunk: Episode) -> list[Tensor]:
    return [*state.values(), *(tensor.contiguous() for tensor in chunk.tensors())]


def _add_up(calls: Sequence[Callable[[], Tensor]]) -> Tensor:
    return reduce(Tensor.add_, (call() for call in calls))


def _call(module: Callable, inputs: list[Tensor]) -> Sequence[Tensor]:
    return module(*inputs)


def _flatten(gradient: Tensor) -> Tensor:
    """Convolutions' gradients are computed as `[rows, columns, in, out]`, and are summed as they are."""
    return (gradient.permute(2, 3, 1, 0) if gradient.dim() == 4 else gradient).flatten()


def _unflatten(vector: Tensor, like: Tensor) -> Tensor:
    if like.dim() != 4:
        return vector.view_as(like)
    return torch.empty_like(like).copy_(vector.view_as(like.permute(2, 3, 1, 0)).permute(3, 2, 0, 1))
