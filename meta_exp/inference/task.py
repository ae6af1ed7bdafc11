"""A method after adapting to one support set: its answers, and how sure it is of them.

Everything here works on the learner's inputs, whatever kind of data they were read from.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.inputs import Inputs, map_inputs
from meta_exp.evaluation.calibration import Validated, fit_temperature, temperature_for, ways_and_shots
from meta_exp.evaluation.rehearsal import Rehearsal
from meta_exp.inference.familiarity import Activations, Familiarity, evened_out, recording
from meta_exp.inference.network import AdaptedMethod, NotPlainError, adapt_a_copy, plain_network

SCORES_AT_ONCE = 2**20
ENOUGH_HELD_OUT = 200  # With this many spare examples, a support set says more of its task than other tasks do.


class Task:
    """Adapts a copy of `algorithm` to `support`. For classes, it also fits the temperature and the familiarity.

    Args:
        algorithm: The trained method, with its objective.
        support: The learner's inputs, with labels from 0 or with targets.
        calibration: What meta-validation found. With None, the confidence of equal classes is a plain softmax.
        is_encoded: Whether the inputs are an image encoder's features. Familiarity is then measured in those.
        mix: Whether the queries' classes are as common as in the `"support"` set, or `"equal"`. It changes no label.
        times: Numbers that order the support examples, if they have an order.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        support: Examples,
        calibration: Sequence[Validated] | None = None,
        is_encoded: bool = False,
        mix: str = "support",
        times: Tensor | None = None,
    ) -> None:
        self.algorithm, self.adapted = adapt_a_copy(algorithm, support)
        self.device = self.adapted.support.y.device
        self.support = support.map(lambda tensor: tensor.to(self.device))  # without the repeats that even out classes
        self.temperature, self.calibrated_on, self.is_encoded = 1.0, "", is_encoded
        self.evening: nn.Module = nn.Identity()
        if self.algorithm.objective and self.algorithm.objective.has_classes:
            self.rehearsal = Rehearsal(self.algorithm, self.support, times)
            self.sizes = sizes = self.rehearsal.sizes  # of the classes
            self.mix = sizes / sizes.max() if mix == "support" else torch.ones(len(sizes))
            parts = torch.arange(len(support.y)).tensor_split(1 + len(support.y) * len(sizes) // SCORES_AT_ONCE)
            activations = zip(*(self._observe(support.select(rows).x)[1] for rows in parts), strict=True)
            self.familiarity = Familiarity([*map(torch.cat, activations)], support.y.cpu())
            if not self.rehearsal.is_equal:
                self.evening = self.rehearsal.evening(sizes).to(self.device)
            if calibration is not None or not self.rehearsal.is_equal:
                self._calibrate(calibration or [])

    @property
    def network(self) -> nn.Module:
        """An ordinary module from the learner's inputs to `outputs`."""
        if isinstance(self._network, UsageError):
            raise self._network
        return (
            self._network
            if isinstance(self.evening, nn.Identity)
            else nn.Sequential(self._network, self.evening).eval()
        )

    @torch.no_grad()
    def outputs(self, x: Inputs) -> Tensor:
        """Class scores `[queries, classes]` before the temperature, or the outputs of a regression."""
        x = map_inputs(lambda tensor: tensor.to(self.device), x)
        if isinstance(self._network, UsageError):  # This is slower, as each call finds the support set's statistics.
            return self.evening(self.algorithm.predict(self.adapted, x, "support"))
        return self.evening(self._network(x))

    def classify(self, x: Inputs) -> list[tuple[int, float, float]]:
        """The label, the confidence and the familiarity of each query."""
        scores, activations = self._observe(x)
        scores = scores.cpu() / self.temperature
        labels = scores.argmax(dim=1)
        confidences = (scores + self.mix.log()).softmax(dim=1)[torch.arange(len(labels)), labels]
        return list(zip(labels.tolist(), confidences.tolist(), self.familiarity(activations).tolist(), strict=True))

    def _observe(self, x: Inputs) -> tuple[Tensor, Activations]:
        """The class scores, and what familiarity is measured in."""
        with recording(self._learner) as activations:
            scores = self.outputs(x)
        return scores, evened_out(x) if self.is_encoded else activations

    def _calibrate(self, calibration: Sequence[Validated]) -> None:
        temperature = temperature_for(calibration, *ways_and_shots(self.sizes.tolist()))
        if (not temperature or (self.sizes - 1).sum() >= ENOUGH_HELD_OUT) and (held_out := self.rehearsal.held_out):
            self.temperature = fit_temperature(held_out.scores, held_out.labels)
            self.calibrated_on = "left-out support examples"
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
