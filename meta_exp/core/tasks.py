"""Drawing tasks from a source, so that they depend only on their number, and the order of their examples says nothing.

A source gives its examples class by class. A method with positions, such as a transformer, could then read a query's
label from its row number. So the queries are shuffled, whatever the source.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource, seed_for
from meta_exp.core.inputs import concatenate, require_tensors
from meta_exp.core.padding import Uneven, join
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
        return _joined([_follow(protocol, source, split, shape, 1, each)[0] for each in generators], protocol, shape)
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


def _follow(
    protocol: Protocol, source: TaskSource, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator
) -> list[Episode]:
    """Meta-batches of one size each, in random order, that together have `n_tasks` tasks."""
    rules, batches = _rules(protocol, source, shape, generator), []
    if not changes_sizes(protocol):
        batches.append(_with_classes(source.sample(split, shape, n_tasks, generator), shape.n_way))
    for _ in range(n_tasks if not batches else 0):
        sizes, read, _ = plan_task(source, split, rules, generator)
        support, query, ids = _with_classes(read(), len(sizes.shots))
        batches.append(Episode(_first_of_each(support, sizes.shots), _first_of_each(query, sizes.queries), ids))
    if type(protocol).labels is Protocol.labels:
        return [in_random_order(batch, [generator] * batch.n_tasks, source) for batch in batches]
    # The support set is shuffled too, as its order would otherwise tell which labels were changed.
    return [in_random_order(_relabelled(batch, rules), [generator] * batch.n_tasks) for batch in batches]


def _with_classes(episodes: Episode, n_way: int | None) -> Episode:
    require_tensors(episodes)
    if episodes.support.y.dim() != 2 or episodes.task.shape[1:] != (n_way,) or episodes.task.is_floating_point():
        raise UsageError(
            "protocol: it needs one label for each example, and an id for each class in the episode's `task`. "
            "Change the source, or use protocol=balanced."
        )
    return episodes


def _first_of_each(examples: Examples, counts: np.ndarray) -> Examples:
    """Of each class in a meta-batch of one task, only its count."""
    if examples.y.shape[1] == counts.sum():
        return examples
    labels = examples.y[0].cpu().numpy()
    rows = np.concatenate([np.flatnonzero(labels == label)[:count] for label, count in enumerate(counts)])
    return _reordered(examples, torch.from_numpy(rows)[None])


def _relabelled(episodes: Episode, rules: Rules) -> Episode:
    x, y = episodes.support
    given = np.stack([rules.labels(true, episodes.task.shape[1]) for true in y.long().cpu().numpy()])
    return episodes._replace(support=Examples(x, send(torch.from_numpy(given), y.device)))


def _joined(batches: list[Episode], protocol: Protocol, shape: Shape) -> Episode:
    assert shape.n_way is not None
    return concatenate(batches) if protocol.is_regular else join(batches, shape.n_way)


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
    """`rows` is `[tasks, chosen]`."""
    places = (rows + examples.y.shape[1] * torch.arange(len(rows), device=rows.device)[:, None]).flatten()
    return examples.map(lambda x: x.flatten(0, 1).index_select(0, send(places, x.device)).unflatten(0, rows.shape))
