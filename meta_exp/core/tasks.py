"""Drawing tasks from a source, so that they depend only on their number, and the order of their examples says nothing.

A source gives its examples class by class. A method with positions, such as a transformer, could then read a query's
label from its row number. So the queries are shuffled, whatever the source.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource, seed_for
from meta_exp.core.inputs import Inputs, concatenate, map_inputs, require_tensors, tensors_of
from meta_exp.core.padding import PADDING, Uneven
from meta_exp.core.protocol import Plan, Protocol, Rules, changes_sizes, plan_task, smallest_shape


def training_tasks(
    source: TaskSource, shape: Shape, n_tasks: int, seed: int, step: int, protocol: Protocol | None = None
) -> Episode:
    """The meta-batch of one meta-step. It depends only on the seed and the step, which makes resuming exact.

    Args:
        source: Where the tasks come from.
        shape: The classes, support examples and query examples of an episode.
        n_tasks: The number of tasks.
        seed: The run's seed.
        step: The number of the meta-step.
        protocol: How the tasks depart from `shape`. Those of different sizes are padded, with the label -100.

    Returns:
        Tasks of the training split, with inputs `[tasks, examples, ...]` and their queries in random order.

    Examples:
        >>> training_tasks(Sinusoid(), Shape(None, 5, 10), n_tasks=25, seed=0, step=0).support.x.shape
        torch.Size([25, 5, 1])
    """
    # Consecutive seeds never repeat a meta-batch within a run, as hashes of 32 bits would.
    generator = torch.Generator().manual_seed(seed_for("train", seed) + step)
    if protocol:
        return _joined(_follow(protocol, source, "train", shape, n_tasks, generator), protocol, shape)
    return in_random_order(source.sample("train", shape, n_tasks, generator), [generator] * n_tasks, source)


def evaluation_tasks(
    source: TaskSource, split: Split, shape: Shape, indices: range, protocol: Protocol | None = None
) -> Episode:
    """Tasks of a split by number. Task i is the same in every run, and in every batch that holds it.

    Args:
        source: Where the tasks come from.
        split: `"train"`, `"val"` or `"test"`.
        shape: The classes, support examples and query examples of an episode.
        indices: The numbers of the tasks.
        protocol: As for `training_tasks`.

    Returns:
        A meta-batch, with inputs `[tasks, examples, ...]` and its queries in random order.

    Examples:
        >>> evaluation_tasks(Sinusoid(), "test", Shape(None, 5, 10), range(100)).query.x.shape
        torch.Size([100, 10, 1])
    """
    drawn = drawn_tasks(source, split, shape, indices, protocol)
    return in_random_order(drawn, order_generators(split, indices), source)


def drawn_tasks(
    source: TaskSource, split: Split, shape: Shape, indices: range, protocol: Protocol | None = None
) -> Episode:
    """`evaluation_tasks` in the source's own order. A score's `episodes` hash is of these, and no method sees them."""
    generators = evaluation_generators(split, indices)
    if protocol:
        return _joined([next(_follow(protocol, source, split, shape, 1, each)) for each in generators], protocol, shape)
    episodes = [source.sample(split, shape, 1, generator) for generator in generators]
    require_tensors(episodes[0])
    return concatenate(episodes)


def evaluation_plans(source: TaskSource, split: Split, shape: Shape, n_tasks: int, protocol: Protocol) -> list[Plan]:
    """The sizes and groups of a split's first tasks, which cost little, as no example is read."""
    generators = evaluation_generators(split, range(n_tasks))
    return [plan_task(source, split, _rules(protocol, source, shape, each), each) for each in generators]


def _rules(protocol: Protocol, source: TaskSource, shape: Shape, generator: torch.Generator) -> Rules:
    """The protocol has a stream of its own, so a task has the classes that it has without one, as far as it can."""
    random = np.random.RandomState(seed_for("protocol", generator.initial_seed()))  # NumPy never changes this stream.
    return Rules(protocol, shape, smallest_shape(source, shape, protocol), random)


class _Chosen(NamedTuple):
    """One task's support set or queries, as rows of more inputs, and the labels that those rows are given."""

    x: Inputs
    rows: np.ndarray
    y: np.ndarray


def _follow(
    protocol: Protocol, source: TaskSource, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator
) -> Iterator[tuple[_Chosen, _Chosen, Tensor]]:
    """Each task's support set, queries and ids. They are chosen in NumPy, whose small operations cost far less."""
    rules = _rules(protocol, source, shape, generator)
    whole = None if changes_sizes(protocol) else source.sample(split, shape, n_tasks, generator)
    for number in range(n_tasks):
        if whole:
            task, sizes = whole.select(number), rules.sizes(np.full(shape.n_way or 0, shape.k_shot + shape.n_query))
        else:
            sizes, read, _ = plan_task(source, split, rules, generator)
            task = read().select(0)
        if task.support.y.dim() != 1 or task.task.shape != sizes.shots.shape or task.task.is_floating_point():
            raise UsageError(
                "protocol: it needs one label for each example, and an id for each class in the episode's `task`. "
                "Change the source, or use protocol=balanced."
            )
        (x, rows, true), query = (_choose(*each, rules.random) for each in zip(task[:2], sizes, strict=True))
        given = rules.labels(true, len(sizes.shots))
        order = given.argsort(kind="stable")  # The order then follows from chance and from these labels alone.
        yield _Chosen(x, rows[order], given[order]), query, task.task


def _choose(examples: Examples, counts: np.ndarray, random: np.random.RandomState) -> _Chosen:
    """The first examples of each class, as many as its count, in random order."""
    require_tensors(examples.x)
    labels = examples.y.cpu().numpy().astype(np.int64)
    order = labels.argsort(kind="stable")
    places = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    rows = random.permutation(order[places < counts[labels[order]]])
    return _Chosen(examples.x, rows, labels[rows])


def _joined(tasks: Iterable[tuple[_Chosen, _Chosen, Tensor]], protocol: Protocol, shape: Shape) -> Episode:
    supports, queries, each_ids = zip(*tasks, strict=True)
    ids = each_ids[0].new_full((len(each_ids), shape.n_way), PADDING)
    for row, own in zip(ids, each_ids, strict=True):
        row[: len(own)] = own
    if protocol.is_regular and (
        any(len(np.unique(each.y)) != shape.n_way for each in supports)
        or any(len({len(each.y) for each in sets}) > 1 for sets in (supports, queries))
    ):
        raise UsageError(
            f"protocol: {type(protocol).__name__}'s tasks differ in size, or lack a class. Give it is_regular = False."
        )
    return (Episode if protocol.is_regular else Uneven)(_padded(supports), _padded(queries), ids)


def _padded(sets: Sequence[_Chosen]) -> Examples:
    """Padding repeats a task's first example, because a network may fail on one of zeros."""
    rows, y = np.full((2, len(sets), max(len(each.rows) for each in sets)), PADDING)
    start = 0
    for number, each in enumerate(sets):
        rows[number], y[number, : len(each.y)] = start + each.rows[0], each.y
        rows[number, : len(each.rows)] = start + each.rows
        start += len(tensors_of(each.x)[0])
    x, places = concatenate([each.x for each in sets]), torch.from_numpy(rows.ravel())
    chosen = map_inputs(lambda tensor: tensor.index_select(0, send(places, tensor.device)).unflatten(0, y.shape), x)
    return Examples(chosen, send(torch.from_numpy(y), tensors_of(x)[0].device))


def evaluation_generators(split: Split, indices: range) -> list[torch.Generator]:
    return [torch.Generator().manual_seed(seed_for(split) + index) for index in indices]


def order_generators(split: Split, indices: range) -> list[torch.Generator]:
    return [torch.Generator().manual_seed(seed_for("order", split) + index) for index in indices]


def in_random_order(
    episodes: Episode, generators: Sequence[torch.Generator], source: TaskSource | None = None
) -> Episode:
    """Shuffle each task's examples with its generator, and then sort the support set by the labels that it is given.

    The support set's order then follows from its labels and from chance, so it tells a method nothing new.
    """
    if isinstance(episodes, Uneven):  # They were shuffled before they were padded.
        return episodes
    support, query, task = episodes
    has_labels = support.y.dim() == 2 and not support.y.is_floating_point()
    if source is not None and type(source).sample.__module__.startswith("meta_exp."):
        # Our own samplers draw the examples of a class, or of a task without classes, in random order already.
        return episodes._replace(query=_shuffled(query, generators)) if has_labels else episodes
    require_tensors(episodes)
    support = _shuffled(support, generators)
    support = _reordered(support, support.y.long().argsort(dim=1, stable=True)) if has_labels else support
    return Episode(support, _shuffled(query, generators), task)


def _shuffled(examples: Examples, generators: Sequence[torch.Generator]) -> Examples:
    return _reordered(examples, torch.stack([torch.randperm(examples.y.shape[1], generator=g) for g in generators]))


def _reordered(examples: Examples, rows: Tensor) -> Examples:
    """`rows` is `[tasks, examples]`."""
    places = (rows + rows.shape[1] * torch.arange(len(rows), device=rows.device)[:, None]).flatten()
    return examples.map(lambda x: x.flatten(0, 1).index_select(0, send(places, x.device)).unflatten(0, rows.shape))
