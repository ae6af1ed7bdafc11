"""The task loop, which is the reference, and the same computation batched by vmap."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.core.metrics import collecting_metrics
from meta_exp.core.padding import Size
from meta_exp.engines.views import view_of


class Unsuitable(Exception):
    """An engine can't run this algorithm here, or would run it wrongly. The message says why."""


class Engine:
    """Runs one task after another. It takes any learner that autograd does."""

    name = "loop"
    is_batched = False  # whether it runs the method under vmap
    pads = False  # whether the method is run on the padding of a protocol's tasks
    buckets: Sequence[Size] = ()  # the sizes to which an engine that records its computation pads them

    def __init__(self, algorithm: Algorithm, chunk_size: int | None = None) -> None:
        self.algorithm = algorithm
        self.chunk_size = chunk_size
        self.phase: Hashable = None
        self.metric_names: list[str] = []  # of the method's own metrics in the latest meta-gradient

    def built_with(self) -> str:
        """What its arithmetic depends on, besides torch and meta_exp."""
        return torch.backends.cpu.get_cpu_capability()

    def meta_gradient(self, episodes: Episode, query_norm: QueryNorm, progress: float = 0.0) -> Tensor:
        """Set each `.grad` to the gradient of the mean meta-loss. Returns the mean `[loss, score, *metrics]`."""
        return self.differentiate(self.begin_step(episodes, progress), query_norm)

    def begin_step(self, episodes: Episode, progress: float) -> Episode:
        self.phase = self.algorithm.anneal(progress)
        return self.observed(episodes)

    def observed(self, episodes: Episode) -> Episode:
        return type(episodes)(*self.algorithm.observe(episodes))

    def differentiate(self, episodes: Episode, query_norm: QueryNorm) -> Tensor:
        """The part of `meta_gradient` that is the same work at every meta-step of a phase."""
        self.algorithm.zero_grad()
        shares = []
        for chunk in self.chunks(episodes):
            share = self.over_tasks(partial(self.loss_and_score, query_norm), chunk).sum(dim=0) / episodes.n_tasks
            share[0].backward()
            shares.append(share.detach())
        return torch.stack(shares).sum(dim=0)

    def scores(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> Tensor:
        """`[tasks, query norms, iterates]`: the query score before adaptation and after each inner step."""
        return self.scores_and_labels(episodes, query_norms)[0]

    def scores_and_labels(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> tuple[Tensor, Tensor]:
        """The scores, and the labels `[tasks, query norms, queries]` that are predicted after the last inner step.

        There are no labels unless each query belongs to one class.
        """
        outcome, y = self.evaluate(episodes, query_norms), episodes.query.y
        n_labels = y.shape[1] if self._predicts_labels(y[0]) else 0
        scores, labels = outcome.split([outcome.shape[-1] - n_labels, n_labels], dim=-1)
        return scores, labels.long()

    @torch.no_grad()
    def evaluate(self, episodes: Episode, query_norms: tuple[QueryNorm, ...]) -> Tensor:
        """The scores and the labels, joined along the last axis because a recorded computation returns one tensor."""
        chunks = self.chunks(self.observed(episodes))
        return torch.cat([self.over_tasks(partial(self.score_iterates, query_norms), chunk) for chunk in chunks])

    def loss_and_score(self, query_norm: QueryNorm, episode: Episode) -> Tensor:
        view = view_of(self.algorithm, episode, for_training=True, padded=self.pads)
        with view.running(), collecting_metrics() as logged:
            loss, prediction = self.algorithm.meta_loss(view.episode, query_norm)
        self.metric_names = list(logged)
        metrics = [torch.stack([value.to(loss.dtype).mean() for value in values]).mean() for values in logged.values()]
        return torch.stack([loss, view.score(prediction.detach()), *metrics])

    def score_iterates(self, query_norms: tuple[QueryNorm, ...], episode: Episode) -> Tensor:
        view, by_iterate = view_of(self.algorithm, episode, padded=self.pads), []
        support, (x, y), _ = view.episode
        with view.running():
            for adapted in self.algorithm.iterates(support):
                predictions = [self.algorithm.predict(adapted, x, norm) for norm in query_norms]
                by_iterate.append(torch.stack([view.score(prediction) for prediction in predictions]))
        scores = torch.stack(by_iterate, dim=1)
        if not self._predicts_labels(y):
            return scores
        labels = torch.stack([view.labels(prediction).to(scores.dtype) for prediction in predictions])
        return torch.cat([scores, labels], dim=1)

    def _predicts_labels(self, y: Tensor) -> bool:
        objective = self.algorithm.objective
        return objective is not None and objective.has_classes and y.dim() == 1

    def chunks(self, episodes: Episode) -> list[Episode]:
        """The parts of a meta-batch that are held in memory one at a time."""
        return split_tasks(episodes, 1)

    def over_tasks(self, function: Callable[[Episode], Tensor], episodes: Episode) -> Tensor:
        return torch.stack([function(episodes.select(task)) for task in range(episodes.n_tasks)])


class VmapEngine(Engine):
    """Runs all tasks of a chunk as one batched computation."""

    name = "vmap"
    is_batched = pads = True

    def chunks(self, episodes: Episode) -> list[Episode]:
        return split_tasks(episodes, self.chunk_size or episodes.n_tasks)

    def over_tasks(self, function: Callable[[Episode], Tensor], episodes: Episode) -> Tensor:
        return torch.vmap(function, randomness="different")(episodes)


def split_tasks(episodes: Episode, size: int) -> list[Episode]:
    if size >= episodes.n_tasks:
        return [episodes]
    return [episodes.select(slice(first, first + size)) for first in range(0, episodes.n_tasks, size)]
