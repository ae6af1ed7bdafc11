"""What every method provides. A method is written for one task; an engine maps it over a meta-batch."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from meta_exp.base.ranges import Metric, QueryNorm
from meta_exp.core.arguments import RemembersArguments
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import find_adapted_head, find_head, resize_head
from meta_exp.core.inner_loop import LossFunction, UpdateRule, unroll
from meta_exp.core.inputs import Inputs
from meta_exp.core.learner import Learner, Params
from meta_exp.core.objective import BUILT_IN, Objective, task_loss


class Adapted(NamedTuple):
    """All that a method knows of a task after adapting to it.

    Attributes:
        params: The adapted weights by name, or any other named tensors that `predict` needs.
        support: The task's support set.

    Examples:
        >>> adapted = MAML(MLP((1,), 1)).adapt(Examples(torch.randn(5, 1), torch.randn(5, 1)))
        >>> adapted.params["head.weight"].shape, adapted.statistics_of("support").shape
        (torch.Size([1, 40]), torch.Size([5, 1]))
    """

    params: Params
    support: Examples

    def statistics_of(self, query_norm: QueryNorm) -> Inputs | None:
        """The third argument for the learner: the support inputs, or None if the queries use their own statistics.

        Args:
            query_norm: Whose statistics batch norm uses on the queries: `"batch"` for their own, or `"support"`.
        """
        return self.support.x if query_norm == "support" else None


class Algorithm(RemembersArguments):
    """A few-shot method, written for one task. A subclass defines `iterates` and `predict`.

    Its parameters are what is meta-learned, and it keeps nothing of a task on `self`. It calls the network as
    `self.learner(params, x)`.

    Args:
        learner: The network, or a `Learner`. The algorithm takes it over, and may remove its head.

    Examples:
        >>> class Shifted(Algorithm):  # adds the support set's mean residual to each prediction
        ...     metrics = ("mse",)
        ...
        ...     def iterates(self, support):
        ...         yield Adapted({"shift": (support.y - self.learner({}, support.x)).mean(dim=0)}, support)
        ...
        ...     def predict(self, adapted, x, query_norm="batch"):
        ...         return self.learner({}, x, adapted.statistics_of(query_norm)) + adapted.params["shift"]
        >>> method = Shifted(MLP((1,), 1))
        >>> episode = evaluation_tasks(Sinusoid(), "val", Shape(None, 5, 10), range(1)).select(0)
        >>> method.predict(method.adapt(episode.support), episode.query.x).shape
        torch.Size([10, 1])
        >>> loss, prediction = method.meta_loss(episode)
    """

    objective: Objective | None = None  # the task source's. Without one, the loss is inferred from the targets
    metrics: ClassVar[tuple[Metric, ...]] = ("accuracy", "mse")  # the kinds of task that it can learn
    fixed_ways = True  # whether its head ties it to the number of classes it was built for
    has_both_orders: ClassVar[bool] = False  # whether switching `second_order` gives a meta-gradient worth comparing
    sees_task: ClassVar[bool] = False  # whether `observe` appends the task's parameters to each input
    favours_large_classes: ClassVar[bool] = True  # if so, `meta_exp.adapt` repeats the examples of smaller classes
    test_keys: ClassVar[tuple[str, ...]] = ("inner_lr", "test_inner_steps")  # the arguments that a test may change

    def __init__(self, learner: nn.Module) -> None:
        super().__init__()
        self.learner = as_learner(learner)

    @classmethod
    def suits(cls, objective: Objective) -> bool:
        """Whether the method can learn tasks with this objective."""
        return any(BUILT_IN[metric].kind == objective.kind for metric in cls.metrics)

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        """Yield the task's state before adaptation and after each inner step. A method without steps yields once.

        Args:
            support: One task's inputs `[examples, ...]`, with their labels or targets.
        """
        yield Adapted(self.learner.initial_params(), support)

    def adapt(self, support: Examples) -> Adapted:
        """The last of `iterates`, which is what `predict` takes.

        Args:
            support: One task's inputs `[examples, ...]`, with their labels or targets.
        """
        return deque(self.iterates(support), maxlen=1).pop()

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        """Class scores `[queries, classes]`, or regression outputs `[queries, ...]`.

        Args:
            adapted: One of the results of `iterates`.
            x: The queries' inputs `[queries, ...]`.
            query_norm: Whose statistics batch norm uses on the queries: `"batch"` for their own, or `"support"`.
        """
        return self.learner(adapted.params, x, adapted.statistics_of(query_norm))

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        """The loss that meta-training minimises. By default it is the query loss after adaptation.

        Args:
            episode: One training task, without an axis of tasks.
            query_norm: Whose statistics batch norm uses on the queries: `"batch"` for their own, or `"support"`.

        Returns:
            The scalar loss, and the query predictions `[queries, ...]` for the training curve.
        """
        prediction = self.predict(self.adapt(episode.support), episode.query.x, query_norm)
        return task_loss(prediction, episode.query.y, self.objective), prediction

    def observe(self, episode: Episode) -> Episode:
        """A meta-batch as this method is shown it. Only an oracle changes it."""
        return episode

    def anneal(self, progress: float) -> Hashable:
        """Follow a schedule of the method's own. This is called before each meta-step.

        Compiled code freezes Python values. So write a value that changes smoothly into a buffer, and return any flag
        that changes `meta_loss`. An engine then compiles once for each value that is returned.

        Args:
            progress: The share of training that is done, from 0 to 1.

        Examples:
            >>> class FirstOrderAtFirst(MAML):
            ...     def anneal(self, progress):
            ...         self.second_order = progress >= 0.3
            ...         return self.second_order
            >>> FirstOrderAtFirst(MLP((1,), 1)).anneal(0.1)
            False
        """
        return None

    def survey(self, batches: Iterable[Inputs]) -> None:
        """Measure something on the training data, and keep it in a buffer. This is called before `tune`.

        Args:
            batches: About a thousand training inputs, one task's at a time. They are drawn only if they are read.

        Examples:
            >>> method = SimpleShot(MLP((8,), 3), n_outputs=3, n_train_classes=64)  # It keeps the features' mean.
            >>> method.survey(torch.randn(4, 10, 8))
        """

    def tune(self, merit: Callable[[], float]) -> None:
        """Choose a value that isn't learned, and keep it in a buffer. This is called before each meta-validation.

        Args:
            merit: Scores the method as it now stands on meta-validation tasks. Higher is better.

        Examples:
            >>> method = Finetune(MLP((1,), 1))  # It tries several inner rates, and keeps the best.
            >>> method.tune(lambda: -abs(float(method.rule.lr) - 0.1))
            >>> method.rule.lr
            tensor(0.1000)
        """

    def set_ways(self, n_way: int) -> None:
        """Prepare for tasks with another number of classes. Each class then starts from the learned head's mean.

        Args:
            n_way: The number of classes.

        Examples:
            >>> method = MAML(MLP((8,), 5))
            >>> method.set_ways(3)
            >>> method.learner({}, torch.randn(4, 8)).shape
            torch.Size([4, 3])
        """
        if find_head(self.learner)[1].out_features != n_way:
            resize_head(find_adapted_head(self.learner)[1], n_way)


class GradientBased(Algorithm):
    """A method that adapts by following an update rule down the support loss.

    A subclass chooses the rule, and may override `start`, `support_loss` or `meta_loss`.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        rule: How the weights move in one inner step.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        second_order: Whether the meta-gradient flows through the inner gradients. If not, they count as constants.

    Examples:
        >>> method = GradientBased(MLP((1,), 1), SGD(0.01), inner_steps=3, test_inner_steps=None, second_order=True)
        >>> episode = evaluation_tasks(Sinusoid(), "val", Shape(None, 5, 10), range(1)).select(0)
        >>> first_loss = method.support_loss(episode.support)(method.start(episode.support))
        >>> losses, prediction = method.losses_by_step(episode, "batch")
        >>> losses.shape, prediction.shape
        (torch.Size([3]), torch.Size([10, 1]))
    """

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
        """θ_0, the weights by name that the inner loop starts from. By default they are the learner's own.

        Args:
            support: The task's support set. The meta-gradient flows through whatever is computed from it.
        """
        return self.learner.initial_params()

    def support_loss(self, support: Examples) -> LossFunction:
        """The function that the inner loop descends, from the weights to a scalar. Each inner step calls it once.

        Args:
            support: One task's inputs `[examples, ...]`, with their labels or targets.
        """
        return lambda params: task_loss(self.learner(params, support.x), support.y, self.objective)

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        start = self.start(support)
        for params in unroll(start, self.support_loss(support), self.rule, self.n_steps, self.second_order):
            yield Adapted(params, support)

    def losses_by_step(self, episode: Episode, query_norm: QueryNorm) -> tuple[Tensor, Tensor]:
        """The query loss after each inner step `[steps]`, and the predictions after the last `[queries, ...]`.

        Args:
            episode: One task, without an axis of tasks.
            query_norm: Whose statistics batch norm uses on the queries: `"batch"` for their own, or `"support"`.
        """
        _, *iterates = self.iterates(episode.support)
        predictions = [self.predict(adapted, episode.query.x, query_norm) for adapted in iterates]
        return torch.stack(
            [task_loss(prediction, episode.query.y, self.objective) for prediction in predictions]
        ), predictions[-1]


def as_learner(module: nn.Module) -> Learner:
    """The `Learner` for a method's `learner` argument. Use it in a constructor that needs the weights' names or shapes.

    Args:
        module: A `Learner`, as a run supplies, which is returned as it is. A plain network is wrapped in one.

    Examples:
        >>> as_learner(MLP((1,), 1)).initial_params()["head.weight"].shape
        torch.Size([1, 40])
    """
    return module if isinstance(module, Learner) else Learner(module)
