"""How a method is shown one task, and how its predictions are then judged.

A task of a protocol may have padding, and classes without support. The loop takes both away, which is right for every
method. The other engines need fixed shapes, and mask both. engines/audit/padding.py checks that they may.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.masks import OUT_OF_PLAY, Masks, marked, masking
from meta_exp.core.objective import task_score
from meta_exp.core.padding import PADDING, Uneven
from meta_exp.core.stand_ins import stand_ins, state_of


class View:
    """A task as it is. Its `episode` may be given to the method inside `running`."""

    def __init__(self, algorithm: Algorithm, episode: Episode) -> None:
        self.algorithm, self.episode = algorithm, episode

    def running(self) -> AbstractContextManager:
        return nullcontext()

    def score(self, prediction: Tensor) -> Tensor:
        return task_score(prediction, self.episode.query.y, self.algorithm.objective)

    def labels(self, prediction: Tensor) -> Tensor:
        return prediction.argmax(dim=-1)


class UnevenView(View):
    """A query whose class has no support is always a wrong answer. It has no finite loss, so training leaves it out."""

    def __init__(self, algorithm: Algorithm, task: Uneven, for_training: bool) -> None:
        super().__init__(algorithm, task)
        self.n_rows = len(y := task.query.y)
        classes = torch.arange(len(task.task), device=y.device)
        self.has_support = (classes[:, None] == task.support.y).any(dim=1)
        self.is_asked = self.has_support.gather(0, y.clamp(min=0)) & (y >= 0) if for_training else y >= 0
        self.true_labels = y.where(self.is_asked, PADDING)
        self.n_asked, self.n_queries = self.is_asked.sum(), (y >= 0).sum()

    def class_scores(self, prediction: Tensor) -> Tensor:
        """`[queries, classes]`, under the task's own labels."""
        return prediction.where(self.has_support, OUT_OF_PLAY)

    def labels(self, prediction: Tensor) -> Tensor:
        return F.pad(self.class_scores(prediction).argmax(dim=-1), (0, self.n_rows - len(prediction)))

    def _score(self, class_scores: Tensor, labels: Tensor) -> Tensor:
        objective = self.algorithm.objective
        score = task_score(class_scores, labels, objective)
        return score if objective and objective.name != "accuracy" else score * self.n_asked / self.n_queries


class Padded(UnevenView):
    def __init__(self, algorithm: Algorithm, task: Uneven, for_training: bool) -> None:
        super().__init__(algorithm, task, for_training)
        sets = [task.support, Examples(task.query.x, self.true_labels)]
        if algorithm.learner.uses_batch_statistics:
            sets = [Examples(marked(x, y >= 0), y) for x, y in sets]
        self.episode = Episode(sets[0], sets[1], task.task.clamp(min=0))

    def running(self) -> AbstractContextManager:
        return masking(Masks(self.has_support, is_padded=True))

    def score(self, prediction: Tensor) -> Tensor:
        return self._score(self.class_scores(prediction)[:, None], self.true_labels[:, None])


class Unpadded(UnevenView):
    """A method that takes any number of classes gets only those with support. Any other keeps its outputs."""

    def __init__(self, algorithm: Algorithm, task: Uneven, for_training: bool) -> None:
        super().__init__(algorithm, task, for_training)
        support, query = task.support.select(task.support.y >= 0), task.query.select(self.is_asked)
        self.true_labels, self.for_training = query.y, for_training
        self.episode = Episode(support, query, task.task.clamp(min=0))
        if not algorithm.fixed_ways:
            renamed = (self.has_support.cumsum(0) - 1).where(self.has_support, PADDING)
            support, query = (Examples(x, renamed[y]) for x, y in (support, query))
            self.episode = Episode(support, query, task.task[self.has_support].clamp(min=0))

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.algorithm.fixed_ways:
            with masking(Masks(self.has_support, is_padded=False)):
                yield
        elif self.for_training:  # `meta_loss` reads the number of classes from the episode.
            yield
        else:
            with stand_ins(self.algorithm, state_of(self.algorithm)):
                self.algorithm.set_ways(len(self.episode.task))
                yield

    def class_scores(self, prediction: Tensor) -> Tensor:
        if not self.algorithm.fixed_ways:
            prediction = prediction[:, (self.has_support.cumsum(0) - 1).clamp(min=0)]
        return super().class_scores(prediction)

    def score(self, prediction: Tensor) -> Tensor:
        return self._score(self.class_scores(prediction), self.true_labels)


@contextmanager
def plain_tasks(algorithm: Algorithm, episodes: Episode) -> Iterator[Episode]:
    """A meta-batch that the method may be given directly inside the block. Of uneven tasks, it has only the first."""
    view = view_of(algorithm, episodes.select(0))
    with view.running():
        yield view.episode.map(lambda tensor: tensor[None]) if isinstance(episodes, Uneven) else episodes


def view_of(algorithm: Algorithm, task: Episode, for_training: bool = False, padded: bool = False) -> View:
    """`task` has no axis of tasks."""
    if not isinstance(task, Uneven):
        return View(algorithm, task)
    return (Padded if padded else Unpadded)(algorithm, task, for_training)
