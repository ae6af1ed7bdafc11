"""Drawing tasks from a source, so that they depend only on their number, and the order of their examples says nothing.

A source gives its examples class by class. A method with positions, such as a transformer, could then read a query's
label from its row number. So the queries are shuffled, whatever the source.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from meta_exp.base.ranges import Split
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource, seed_for
from meta_exp.core.inputs import concatenate, require_tensors


def training_tasks(source: TaskSource, shape: Shape, n_tasks: int, seed: int, step: int) -> Episode:
    """The meta-batch of one meta-step. It depends only on the seed and the step, which makes resuming exact.

    Args:
        source: Where the tasks come from.
        shape: The classes, support examples and query examples of an episode.
        n_tasks: The number of tasks.
        seed: The run's seed.
        step: The number of the meta-step.

    Returns:
        Tasks of the training split, with inputs `[tasks, examples, ...]` and their queries in random order.

    Examples:
        >>> training_tasks(Sinusoid(), Shape(None, 5, 10), n_tasks=25, seed=0, step=0).support.x.shape
        torch.Size([25, 5, 1])
    """
    # Consecutive seeds never repeat a meta-batch within a run, as hashes of 32 bits would.
    generator = torch.Generator().manual_seed(seed_for("train", seed) + step)
    return in_random_order(source.sample("train", shape, n_tasks, generator), [generator] * n_tasks, source)


def evaluation_tasks(source: TaskSource, split: Split, shape: Shape, indices: range) -> Episode:
    """Tasks of a split by number. Task i is the same in every run, and in every batch that holds it.

    Args:
        source: Where the tasks come from.
        split: `"train"`, `"val"` or `"test"`.
        shape: The classes, support examples and query examples of an episode.
        indices: The numbers of the tasks.

    Returns:
        A meta-batch, with inputs `[tasks, examples, ...]` and its queries in random order.

    Examples:
        >>> evaluation_tasks(Sinusoid(), "test", Shape(None, 5, 10), range(100)).query.x.shape
        torch.Size([100, 10, 1])
    """
    return in_random_order(drawn_tasks(source, split, shape, indices), order_generators(split, indices), source)


def drawn_tasks(source: TaskSource, split: Split, shape: Shape, indices: range) -> Episode:
    """`evaluation_tasks` in the source's own order. A score's `episodes` hash is of these, and no method sees them."""
    episodes = [source.sample(split, shape, 1, generator) for generator in evaluation_generators(split, indices)]
    require_tensors(episodes[0])
    return concatenate(episodes)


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
