"""A method after adapting to one support set: its answers, and how sure it is of them.

Everything here works on the learner's inputs, whatever kind of data they were read from.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.inputs import Inputs, map_inputs
from meta_exp.evaluation.calibration import Validated, fit_temperature, temperature_for, ways_and_shots
from meta_exp.inference.familiarity import Activations, Familiarity, evened_out, recording
from meta_exp.inference.network import AdaptedMethod, NotPlainError, adapt_a_copy, plain_network, support_rows

MOST_FOLDS = 5
ENOUGH_HELD_OUT = 200  # With this many spare examples, a support set says more of its task than other tasks do.


class HeldOut(NamedTuple):
    """The class scores `[n, classes]` of support examples that the method hadn't adapted to, and their labels."""

    scores: Tensor
    labels: Tensor


class Task:
    """Adapts a copy of `algorithm` to `support`. For classes, it also fits the temperature and the familiarity.

    Args:
        algorithm: The trained method, with its objective.
        support: The learner's inputs, with labels from 0 or with targets.
        calibration: What meta-validation found. None leaves the confidence a plain softmax.
        is_encoded: Whether the inputs are an image encoder's features. Familiarity is then measured in those.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        support: Examples,
        calibration: Sequence[Validated] | None = None,
        is_encoded: bool = False,
    ) -> None:
        self.algorithm, self.adapted = adapt_a_copy(algorithm, support)
        self.device = self.adapted.support.y.device
        self.support = support.map(lambda tensor: tensor.to(self.device))  # without the repeats that even out classes
        self.temperature, self.calibrated_on, self.is_encoded = 1.0, "", is_encoded
        if self.algorithm.objective and self.algorithm.objective.has_classes:
            self.sizes = support.y.cpu().bincount().tolist()  # of the classes
            self.familiarity = Familiarity(self._observe(support.x)[1], support.y.cpu())
            if calibration is not None:
                self._calibrate(calibration)

    @property
    def network(self) -> nn.Module:
        """An ordinary module from the learner's inputs to `outputs`."""
        if isinstance(self._network, UsageError):
            raise self._network
        return self._network

    @torch.no_grad()
    def outputs(self, x: Inputs) -> Tensor:
        """Class scores `[queries, classes]` before the temperature, or the outputs of a regression."""
        x = map_inputs(lambda tensor: tensor.to(self.device), x)
        if isinstance(self._network, UsageError):  # This is slower, as each call finds the support set's statistics.
            return self.algorithm.predict(self.adapted, x, "support")
        return self._network(x)

    def classify(self, x: Inputs) -> list[tuple[int, float, float]]:
        """The label, the confidence and the familiarity of each query."""
        scores, activations = self._observe(x)
        confidences, labels = (scores / self.temperature).softmax(dim=1).max(dim=1)
        return list(zip(labels.tolist(), confidences.tolist(), self.familiarity(activations).tolist(), strict=True))

    @cached_property
    @torch.inference_mode(False)
    @torch.no_grad()
    def held_out(self) -> HeldOut | None:
        """None if no class has an example to spare.

        A fold leaves out one example of every class, or a fifth of a larger one, so the classes keep their proportions.
        """
        if (n_folds := min(max(self.sizes), MOST_FOLDS)) < 2:
            return None
        y = self.support.y.cpu()
        places = torch.empty_like(y).scatter(0, y.argsort(stable=True), torch.cat([*map(torch.arange, self.sizes)]))
        folds = torch.where(y.bincount()[y] > 1, places % n_folds, -1)
        parts = []
        for fold in range(n_folds):
            kept, left = (self.support.select(rows.nonzero().flatten()) for rows in (folds != fold, folds == fold))
            adapted = self.algorithm.adapt(kept.select(support_rows(self.algorithm, kept.y)))
            scores = self.algorithm.predict(adapted, left.x, "support").cpu()
            if scores.isfinite().all():
                parts.append((scores, left.y.cpu()))
        return HeldOut(*map(torch.cat, zip(*parts, strict=True))) if parts else None

    def _observe(self, x: Inputs) -> tuple[Tensor, Activations]:
        """The class scores, and what familiarity is measured in."""
        with recording(self._learner) as activations:
            scores = self.outputs(x)
        return scores, evened_out(x) if self.is_encoded else activations

    def _calibrate(self, calibration: Sequence[Validated]) -> None:
        temperature = temperature_for(calibration, *ways_and_shots(self.sizes))
        if (not temperature or sum(self.sizes) - len(self.sizes) >= ENOUGH_HELD_OUT) and self.held_out:
            self.temperature, self.calibrated_on = fit_temperature(*self.held_out), "left-out support examples"
        elif temperature:
            self.temperature, self.calibrated_on = temperature, "meta-validation"

    @cached_property
    def _network(self) -> nn.Module | NotPlainError:
        try:
            return plain_network(self.algorithm, self.adapted)
        except NotPlainError as error:
            return error

    @property
    def _learner(self) -> nn.Module:
        """The learner's module that `outputs` calls."""
        if isinstance(self._network, UsageError):
            return self.algorithm.learner.module
        return self._network.method.learner.module if isinstance(self._network, AdaptedMethod) else self._network
