"""What every method provides. A method is written for one task; an engine maps it over a meta-batch."""

import inspect
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import find_adapted_head, find_head, resize_head
from meta_exp.core.inner_loop import LossFunction, UpdateRule, unroll
from meta_exp.core.inputs import Inputs
from meta_exp.core.learner import Learner, Params
from meta_exp.core.objective import Objective, objective_named, task_loss
from meta_exp.ranges import Metric, QueryNorm


class Adapted(NamedTuple):
    """All that is known of a task after adaptation."""

    params: Params
    support: Examples

    def statistics_of(self, query_norm: QueryNorm) -> Inputs | None:
        """The inputs whose statistics normalise the queries. None means their own."""
        return self.support.x if query_norm == "support" else None


class Algorithm(nn.Module):
    """A few-shot method. Its parameters are what is meta-learned, and nothing of a task lives on `self`."""

    objective: Objective | None = None  # the task source's. Without one, the loss is inferred from the targets
    metrics: ClassVar[tuple[Metric, ...]] = ("accuracy", "mse")  # the kinds of task that it can learn
    fixed_ways = True  # whether its head ties it to the number of classes it was built for
    has_both_orders: ClassVar[bool] = False  # whether switching `second_order` gives a meta-gradient worth comparing
    sees_task: ClassVar[bool] = False  # whether `observe` appends the task's parameters to each input
    favours_large_classes: ClassVar[bool] = True  # if so, `meta_exp.adapt` repeats the examples of smaller classes
    learns_inner_lr: ClassVar[bool] = False  # whether `inner_lr` is only a first value, which a checkpoint replaces

    def __init__(self, learner: nn.Module) -> None:
        super().__init__()
        self.learner = as_learner(learner)

    @classmethod
    def suits(cls, objective: Objective) -> bool:
        """Whether the method can learn tasks with this objective."""
        return any(objective_named(metric).kind == objective.kind for metric in cls.metrics)

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        """The state before adaptation and after each inner step. A method without steps yields one."""
        yield Adapted(self.learner.initial_params(), support)

    def adapt(self, support: Examples) -> Adapted:
        return deque(self.iterates(support), maxlen=1).pop()

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        """Class scores `[examples, classes]`, or regression outputs."""
        return self.learner(adapted.params, x, adapted.statistics_of(query_norm))

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        """The loss that meta-training minimises, and the query predictions for the training curve."""
        prediction = self.predict(self.adapt(episode.support), episode.query.x, query_norm)
        return task_loss(prediction, episode.query.y, self.objective), prediction

    def observe(self, episode: Episode) -> Episode:
        """A meta-batch as this method is shown it. Only an oracle changes it."""
        return episode

    def anneal(self, progress: float) -> Hashable:
        """Called before each meta-step with the share of training that is done.

        Write values that change smoothly into buffers. Return anything else that changes `meta_loss`, such as a
        flag: a compiling engine traces once for each value returned.
        """
        return None

    def tune(self, merit: Callable[[], float]) -> None:
        """Called before each meta-validation, to choose what isn't learned. Keep the choice in a buffer.

        `merit()` scores the method as it stands on meta-validation tasks. Higher is better.
        """

    def set_ways(self, n_way: int) -> None:
        """Get ready for tasks of `n_way` classes. If that is a change, each starts from the learned head's mean."""
        if find_head(self.learner)[1].out_features != n_way:
            resize_head(find_adapted_head(self.learner)[1], n_way)


class GradientBased(Algorithm):
    """Adapts by following `rule` down the support loss: `inner_steps` times, or `test_inner_steps` in eval mode."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Let a subclass's `start(self)` be called like one that takes the support set."""
        super().__init_subclass__(**options)
        if not _takes_support(start := cls.start):
            cls.start = lambda self, support=None: start(self)  # type: ignore[method-assign]

    def __init__(
        self,
        learner: nn.Module,
        rule: UpdateRule,
        inner_steps: int,
        test_inner_steps: int | None,
        second_order: bool,
    ) -> None:
        super().__init__(learner)
        self.rule = rule
        self.inner_steps = inner_steps
        self.test_inner_steps = inner_steps if test_inner_steps is None else test_inner_steps
        self.second_order = second_order

    @property
    def n_steps(self) -> int:
        return self.inner_steps if self.training else self.test_inner_steps

    def start(self, support: Examples | None = None) -> Params:
        """θ_0, which a subclass may compute from the support set. One that doesn't may leave the argument out."""
        return self.learner.initial_params()

    def support_loss(self, support: Examples) -> LossFunction:
        """What the inner loop descends. It is called once in each inner step."""
        return lambda params: task_loss(self.learner(params, support.x), support.y, self.objective)

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        start = self.start(support)
        for params in unroll(start, self.support_loss(support), self.rule, self.n_steps, self.second_order):
            yield Adapted(params, support)

    def losses_by_step(self, episode: Episode, query_norm: QueryNorm) -> tuple[Tensor, Tensor]:
        """The query loss after each inner step, and the last predictions."""
        _, *iterates = self.iterates(episode.support)
        predictions = [self.predict(adapted, episode.query.x, query_norm) for adapted in iterates]
        return torch.stack(
            [task_loss(prediction, episode.query.y, self.objective) for prediction in predictions]
        ), predictions[-1]


def _takes_support(start: Callable[..., Params]) -> bool:
    _, *arguments = inspect.signature(start).parameters.values()
    return any(each.name == "support" or each.default is each.empty for each in arguments)


def as_learner(module: nn.Module) -> Learner:
    return module if isinstance(module, Learner) else Learner(module)
