"""What the engines share that record a computation once, and from then on run it without its Python code."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_structure

from meta_exp.base.errors import is_out_of_memory
from meta_exp.base.ranges import QueryNorm
from meta_exp.base.tracebacks import describe_error
from meta_exp.core.episode import Episode
from meta_exp.core.padding import Uneven, bucket_for, real_size, resized, size_of
from meta_exp.core.stand_ins import State, stand_ins, state_of
from meta_exp.engines.eager import Engine, Unsuitable, split_tasks
from meta_exp.engines.frozen import Values, changed_names, python_values

log = logging.getLogger(__name__)
MOST_CHANGES = 3  # Each change of a frozen Python value needs a new recording. After this many, recording stops.
MOST_SHAPES = 8  # Each shape of episode needs a recording too. Buckets don't count.

Combine = Callable[[Iterable[Tensor]], Tensor]  # It must use up each result before it asks for the next.
Runner = Callable[[Sequence[Tensor], Sequence[Episode], Combine], Tensor]  # takes the state, and chunks of one size


class Recording(NamedTuple):
    runner: Runner
    python_values: Values  # the values that the recording has frozen
    results: set[tuple[str, str]]  # the attributes that the method sets each time it runs, which may therefore change
    attributes: object  # keeps alive any plain tensors that the recording reads


class StaticEngine(Engine):
    """Maps over tasks as `eager` does, through a recording that a subclass makes in `record`.

    Parameters and buffers are inputs of the recording, so it stays right whatever their values are.
    """

    pads = True

    def __init__(self, eager: Engine) -> None:
        super().__init__(eager.algorithm, eager.chunk_size)
        self.name, self.is_batched, self.eager = eager.name, eager.is_batched, eager
        self.recordings: dict[Hashable, Recording | None] = {}
        # For each recording, the names of its metrics and of the weights that get a gradient.
        self.contents: dict[Hashable, tuple[list[str], list[str]]] = {}
        self.changes = Counter[Hashable]()
        self.shapes = set[Hashable]()
        self.find_hidden_state: Callable[[], str | None] = lambda: None  # The audit's check, repeated after a change.
        self.is_abandoned, self.causes = False, set[str]()  # whether only the loop may run now, and why it fell back
        self.key: Hashable = None  # of the recording in use
        self.may_fall_back = False  # whether to go on eagerly when a later computation can't be recorded

    def record(self, function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> Runner:
        """`function` computes its result from `inputs`, which are the state and then the tensors of a chunk."""
        raise NotImplementedError

    def lay_out(self, weight: Tensor) -> Tensor:
        """The strides that a weight has in the recording."""
        return weight

    def formulation(self) -> AbstractContextManager:
        """A context that is active while the forward pass is recorded. It may yield more tensors to differentiate."""
        return nullcontext()

    def chunks(self, episodes: Episode) -> list[Episode]:
        return self.eager.chunks(episodes)

    def over_tasks(self, function: Callable[[Episode], Tensor], episodes: Episode) -> Tensor:
        return self.eager.over_tasks(function, episodes)

    def begin_step(self, episodes: Episode, progress: float) -> Episode:
        episodes = self.eager.begin_step(episodes, progress)
        self.phase = self.eager.phase
        return episodes

    def scores_and_labels(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> tuple[Tensor, Tensor]:
        if self.is_batched or not self.buckets or self.buckets == [size_of(episodes)]:
            return super().scores_and_labels(episodes, query_norms)
        each = [Engine.scores_and_labels(self, self._in_bucket(task), query_norms) for task in split_tasks(episodes, 1)]
        labels = [F.pad(own, (0, size_of(episodes).queries - own.shape[-1])) for _, own in each]
        return torch.cat([scores for scores, _ in each]), torch.cat(labels)

    def evaluate(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> Tensor:
        return self.eager.evaluate(episodes, query_norms)

    def differentiate(self, episodes: Episode, query_norm: QueryNorm) -> Tensor:
        state = state_of(self.algorithm)
        total = self.run(self._summed_gradient, query_norm, state, episodes, add_up)
        if total is None:
            outcome = self.eager.differentiate(episodes, query_norm)
            self.metric_names = self.eager.metric_names
            return outcome
        self.metric_names, reached = self.contents[self.key]
        sizes = [2 + len(self.metric_names), *(state[name].numel() for name in reached)]
        outcome, *pieces = (total / episodes.n_tasks).split(sizes)
        gradients = dict(zip(reached, pieces, strict=True))
        for name, weight in state.items():
            weight.grad = _unflatten(gradients[name], weight) if name in gradients else None
        return outcome.clone()  # a view would keep the gradients alive

    def run(
        self, method: Callable[..., Tensor], option: Hashable, state: State, episodes: Episode, combine: Combine
    ) -> Tensor | None:
        """`method(option, state, chunk)` for each chunk, combined. None if that must be done eagerly."""
        if self.is_abandoned:
            return None
        results = []
        in_order = sorted(map(self._in_bucket, self.chunks(episodes)), key=size_of)  # Scores come in one size.
        for _, group in groupby(in_order, lambda chunk: (chunk.n_tasks, size_of(chunk))):
            chunks = list(group)
            layouts = tuple((x.shape, x.dtype, x.requires_grad) for x in (*state.values(), *chunks[0].tensors()))
            form: tuple = self.phase, self.algorithm.training, type(self.algorithm.objective), _structure(chunks[0])
            self.key = method.__name__, option, form, episodes.task.device, layouts
            if (recording := self._find_recording(partial(method, option), state, chunks[0])) is None:
                return None
            with torch.no_grad():
                results.append(recording.runner(list(state.values()), chunks, combine))
        return results[0] if len(results) == 1 else combine(results)

    def _in_bucket(self, episodes: Episode) -> Episode:
        """Only a lone task is measured without its padding, because a batch may be on a GPU, and mustn't wait."""
        if not (self.buckets and isinstance(episodes, Uneven)):
            return episodes
        is_lone = episodes.n_tasks == 1 and not self.is_batched
        return resized(episodes, bucket_for(real_size(episodes) if is_lone else size_of(episodes), self.buckets))

    def _find_recording(self, function: Callable[..., Tensor], state: State, chunk: Episode) -> Recording | None:
        changed = set[tuple[str, str]]()
        if recording := self.recordings.get(self.key):
            changed = set(changed_names(recording.python_values, python_values(self.algorithm))) - recording.results
        if changed or self.key not in self.recordings:
            try:
                self._refuse_another_recording(sorted(changed), chunk)
                self.recordings[self.key] = self._record_on_stand_ins(function, state, chunk)
            except Exception as error:
                if not self.may_fall_back or is_out_of_memory(error):
                    raise
                self._fall_back(str(error) if isinstance(error, Unsuitable) else describe_error(error))
        return self.recordings[self.key]

    def _refuse_another_recording(self, changed: list[tuple[str, str]], chunk: Episode) -> None:
        if not self.buckets:
            self.shapes.add(tuple(tensor.shape for tensor in chunk.tensors()))
        if len(self.shapes) > MOST_SHAPES:
            raise Unsuitable("the episodes keep changing their shape, and each shape needs a recording of its own")
        self.changes[self.key] += bool(changed)
        if self.changes[self.key] > MOST_CHANGES:
            name = ".".join(changed[0]).lstrip(".")
            raise Unsuitable(f"{name} keeps changing, and each value needs a recording of its own")
        if changed and (obstacle := self.find_hidden_state()):
            raise Unsuitable(obstacle)

    def _record_on_stand_ins(self, function: Callable[..., Tensor], state: State, chunk: Episode) -> Recording:
        copies = {name: self.lay_out(x.detach()).clone().requires_grad_(x.requires_grad) for name, x in state.items()}
        chunk = chunk.map(lambda x: x.clone(memory_format=torch.contiguous_format))
        values = python_values(self.algorithm, keep=True)
        with stand_ins(self.algorithm, copies) as attributes:
            before = [dict(own) for own in attributes]
            runner = self.record(partial(function, copies, chunk), [*copies.values(), *chunk.tensors()])
            modules = zip(self.algorithm.named_modules(), before, strict=True)
            results = {
                (prefix, n) for (prefix, m), old in modules for n, new in vars(m).items() if new is not old.get(n)
            }
        return Recording(runner, values, results, list(_plain_attributes(before + attributes)))

    def _fall_back(self, cause: str) -> None:
        part = "training" if self.algorithm.training else "evaluation"
        if self.find_hidden_state():  # vmap, too, would run the method's Python code only once for all tasks.
            self.eager, self.is_batched, self.is_abandoned = Engine(self.algorithm), False, True
        if cause not in self.causes:
            log.warning("engine=%s takes over for %s, as %s.", self.eager.name, part, cause)
        self.causes.add(cause)
        self.recordings[self.key] = None

    @torch.enable_grad()
    def _summed_gradient(self, query_norm: QueryNorm, state: State, chunk: Episode) -> Tensor:
        """The chunk's loss, score, metrics and gradients, as one vector."""
        with self.formulation() as further:
            outcome = self.over_tasks(partial(self.loss_and_score, query_norm), chunk).sum(dim=0)
        trained, marks = {name: weight for name, weight in state.items() if weight.requires_grad}, further or []
        found = torch.autograd.grad([outcome[0], *marks], [*trained.values(), *marks], allow_unused=True)
        gradients = {name: value for name, value in zip(trained, found, strict=False) if value is not None}
        self.contents[self.key] = self.metric_names, list(gradients)
        return torch.cat([outcome.detach(), *map(_flatten, gradients.values())])


def run_each(function: Callable[..., Tensor]) -> Runner:
    """The runner for a function of the state's tensors and one chunk's."""
    return lambda state, chunks, combine: combine(function(*state, *chunk.tensors()) for chunk in chunks)


def add_up(results: Iterable[Tensor]) -> Tensor:
    remaining = iter(results)
    total = next(remaining).clone()
    for result in remaining:
        total += result
    return total


def concatenate(results: Iterable[Tensor]) -> Tensor:
    return torch.cat([result.clone() for result in results])


def _structure(episodes: Episode) -> Hashable:
    """A recording takes tensors by position, so a dict with its keys in another order needs its own."""
    return None if isinstance(episodes.support.x, Tensor) else tree_structure(episodes)


def _plain_attributes(modules: list[dict[str, Any]]) -> Iterable[Any]:
    return (value for own in modules for name, value in own.items() if name not in ("_parameters", "_buffers"))


def _flatten(gradient: Tensor) -> Tensor:
    """Convolutions' gradients are computed as `[rows, columns, in, out]`, and are summed as they are."""
    return (gradient.permute(2, 3, 1, 0) if gradient.dim() == 4 else gradient).flatten()


def _unflatten(vector: Tensor, like: Tensor) -> Tensor:
    """The result has the strides of `like`, because a fused optimiser assumes that a gradient has its weight's."""
    gradient = vector.view_as(like.permute(2, 3, 1, 0)).permute(3, 2, 0, 1) if like.dim() == 4 else vector.view_as(like)
    return gradient if gradient.stride() == like.stride() else torch.empty_like(like).copy_(gradient)
