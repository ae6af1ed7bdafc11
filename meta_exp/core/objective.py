"""What a task asks for: the loss that is minimised, and the score that is reported."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.core.masks import in_play
from meta_exp.core.metrics import RESERVED_NAMES


class Objective(ABC):
    """The loss and the score of one task. A task source holds one as its `objective`.

    Attributes:
        name: The score's name in logs and reports.
        higher_is_better: The direction in which the score improves.
        has_classes: Whether targets are labels below `n_way`, which the last axis of a prediction scores.

    Examples:
        >>> class AbsoluteError(Objective):
        ...     name = "mae"
        ...
        ...     def loss(self, prediction, target):
        ...         return (prediction - target).abs().mean()
        >>> prediction, target = torch.zeros(2, 1), torch.tensor([[1.0], [-3.0]])
        >>> AbsoluteError().check_outputs(prediction, target, n_way=None)
        >>> AbsoluteError().score(prediction, target)
        tensor(2.)
    """

    name: str
    higher_is_better: bool = False
    has_classes: bool = False

    @abstractmethod
    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The scalar that both the inner and the outer loop minimise.

        Args:
            prediction: The outputs for one task: `[examples, classes]`, or the shape of the targets.
            target: Its labels `[examples]`, or its targets `[examples, ...]`.
        """

    def score(self, prediction: Tensor, target: Tensor) -> Tensor:
        """The scalar that is reported and selects the best checkpoint. It is the loss, unless you override it.

        Args:
            prediction: As for `loss`. The score needs no gradient.
            target: As for `loss`.
        """
        return self.loss(prediction, target)

    @property
    def kind(self) -> str:
        """The kind of task in words. It decides which algorithms suit this objective."""
        return "classification" if self.has_classes else "regression"

    @property
    def diverged_score(self) -> float:
        """The score that is counted for a task whose predictions aren't finite."""
        return 0.0 if self.name == "accuracy" else math.nan

    def check_outputs(self, prediction: Tensor, target: Tensor, n_way: int | None) -> None:
        """Refuse a learner whose outputs have the wrong shape, as it might otherwise train without complaint.

        Args:
            prediction: The outputs for one task, before training starts.
            target: Its labels or targets.
            n_way: The number of classes, or None.
        """
        expected = [*target.shape, n_way] if self.has_classes else list(target.shape)
        if list(_aligned(prediction, target, self)[0].shape) != expected:
            raise UsageError(
                f"learner: its output has shape {list(prediction.shape)}, but these tasks need {expected}. "
                "Set the learner's number of outputs."
            )


class Classification(Objective):
    """Cross-entropy and accuracy, for labels `[examples]` or for a label at each token, `[examples, tokens]`.

    A token with a negative label, such as the usual -100 for padding, doesn't count.

    Examples:
        >>> scores, labels = torch.tensor([[2.0, 0.0], [2.0, 0.0]]), torch.tensor([0, 1])
        >>> Classification().score(scores, labels)
        tensor(0.5000)
    """

    name = "accuracy"
    higher_is_better = True
    has_classes = True

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        if target.is_floating_point() or prediction.shape[:-1] != target.shape:
            raise _mismatch("Classification needs an integer label for each row of class scores", prediction, target)
        labels = target.long() if target.dim() == 1 else target.long().clamp(min=0)
        log_likelihoods = F.log_softmax(prediction, dim=-1).gather(-1, labels[..., None])
        return -_mean_over_labelled(log_likelihoods, target)

    def score(self, prediction: Tensor, target: Tensor) -> Tensor:
        return _mean_over_labelled((prediction.argmax(dim=-1) == target).to(prediction.dtype), target)


class Regression(Objective):
    """Mean squared error, for real or integer targets `[examples, ...]` and predictions of the same shape.

    Examples:
        >>> Regression().loss(torch.zeros(2, 1), torch.tensor([[1.0], [3.0]]))
        tensor(5.)
    """

    name = "mse"

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        if prediction.shape != target.shape:
            raise _mismatch("Regression needs one output for each target", prediction, target)
        return (prediction - target).square().mean()


class ScaledRegression(Regression):
    """For targets that were divided by `scale`, which keeps the loss near 1. The score is in the original units."""

    def __init__(self, scale: float) -> None:
        self.scale = scale

    def score(self, prediction: Tensor, target: Tensor) -> Tensor:
        return self.loss(prediction, target) * self.scale**2


class Return(Objective):
    """The sum of a trajectory's rewards. Methods for reinforcement learning estimate its gradient themselves."""

    name = "return"
    higher_is_better = True
    kind = "reinforcement learning"

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        raise UsageError("Reinforcement-learning tasks have no targets. Use a method of meta_exp.rl.methods.")


BUILT_IN = {objective.name: objective for objective in (Classification(), Regression(), Return())}


def require_objective(value: object) -> Objective:
    if not isinstance(value, Objective) or not isinstance(getattr(value, "name", None), str):
        raise UsageError(
            f"objective={value!r}: it must be an instance of meta_exp.Objective that has a name. In a task source, "
            "set objective = meta_exp.Classification() or meta_exp.Regression()."
        )
    known = BUILT_IN.get(value.name)  # reports rank and format these scores by their names
    is_like_known = known and (known.kind, known.higher_is_better) == (value.kind, value.higher_is_better)
    if value.name in RESERVED_NAMES and not is_like_known:
        raise UsageError(f"objective: the name {value.name!r} already means something else. Choose another name.")
    return value


def infer_objective(target: Tensor, output_shape: tuple[int, ...]) -> Objective:
    """The objective that the dtype and the shapes leave no doubt about. This is only for when none was given."""
    if target.is_floating_point():
        return BUILT_IN["mse"]
    if target.dtype != torch.bool:
        if output_shape[:-1] == target.shape and output_shape[-1] > 1:
            return BUILT_IN["accuracy"]
        # A single output can't score classes. Several outputs with an integer for each might be counts or tags.
        if math.prod(output_shape) == target.numel() == len(target):
            return BUILT_IN["mse"]
    raise UsageError(
        f"It isn't clear whether outputs of shape {list(output_shape)} with {target.dtype} targets of shape "
        f"{list(target.shape)} mean classification or regression. Set algorithm.objective to "
        "meta_exp.Classification(), meta_exp.Regression() or a meta_exp.Objective of your own."
    )


def task_loss(
    prediction: Tensor, target: Tensor, objective: Objective | None = None, all_classes: bool = False
) -> Tensor:
    """The scalar loss of one task. Under a protocol, it skips padding and the classes that have no support.

    Args:
        prediction: Class scores `[examples, classes]`, or one output for each target.
        target: Labels `[examples]`, or targets `[examples, ...]`.
        objective: An algorithm passes its `self.objective`. With None, the targets decide between cross-entropy and
            squared error.
        all_classes: Whether the scores are of other classes than the task's, such as all those of the training split.

    Examples:
        >>> task_loss(torch.zeros(2, 1), torch.tensor([1.0, 3.0]), Regression())
        tensor(5.)
    """
    objective = objective or infer_objective(target, prediction.shape)
    return objective.loss(*in_play(*_aligned(prediction, target, objective), all_classes))


def task_score(prediction: Tensor, target: Tensor, objective: Objective | None = None) -> Tensor:
    """The score of one task, or NaN if the task diverged."""
    objective = objective or infer_objective(target, prediction.shape)
    score = objective.score(*_aligned(prediction, target, objective)).to(prediction.dtype)
    return torch.where(prediction.isfinite().all() & score.isfinite(), score, torch.nan)


def _aligned(prediction: Tensor, target: Tensor, objective: Objective) -> tuple[Tensor, Tensor]:
    """Give a prediction its target's shape if only that differs, as `[n] - [n, 1]` would broadcast to `[n, n]`.

    Integer targets that aren't labels become real numbers, which most of torch's losses need.
    """
    if objective.has_classes:
        return prediction, target
    if prediction.numel() == target.numel():
        prediction = prediction.reshape(target.shape)
    return prediction, target if target.is_floating_point() else target.to(prediction.dtype)


def _mismatch(rule: str, prediction: Tensor, target: Tensor) -> UsageError:
    return UsageError(
        f"{rule}, but the learner's output has shape {list(prediction.shape)}, and the targets are {target.dtype} of "
        f"shape {list(target.shape)}. Correct the learner's number of outputs, the targets or the objective."
    )


def _mean_over_labelled(values: Tensor, target: Tensor) -> Tensor:
    if target.dim() == 1:
        return values.mean()
    is_labelled = (target >= 0).to(values.dtype)
    return (values.reshape(target.shape) * is_labelled).sum() / is_labelled.sum().clamp(min=1)
