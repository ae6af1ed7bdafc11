"""Temperature scaling (Guo, Pleiss, Sun and Weinberger, 2017), for support sets of any number of ways and shots.

Class scores are divided by a temperature before the softmax. That changes how sure a prediction is, but not its label.
"""

import math
from collections.abc import Sequence
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

SEARCHED = np.exp(np.linspace(-7, 4, 221))  # These are multiplied by the spread of the scores.
STRIDE = 5  # of a first, coarse search
PRIOR_SCALE = 0.2
# The temperature for k shots is in proportion to this power of 1 + 1 / k. It was chosen on validation classes.
POWER_OF_SHOTS = 1.5
MISLABELLED = 0.01  # Allowing for this share keeps a few odd examples from lowering the confidence of all the others.


class Validated(NamedTuple):
    """What meta-validation found for one size of support set. A checkpoint keeps these as dictionaries."""

    ways: int | None  # None in regression
    shots: int
    mean: float
    ci95: float | None
    temperature: float | None = None


def ways_and_shots(sizes: Sequence[int]) -> tuple[int, float]:
    """For classes of unequal `sizes` the shots are their harmonic mean, as the smallest cause the most errors."""
    return len(sizes), round(harmonic_mean(sizes), 6)


class Evening(nn.Module):
    """Puts the scores `[n, classes]` of classes with unequal numbers of examples on one footing.

    A class that is known from k examples is misjudged by a variance in proportion to 1 / k. That has two effects. Most
    methods score it lower, by `handicap` / k: for a prototype, the variance adds to every squared distance. And a gap
    between two scores says less, the smaller the two classes are. Equal classes keep their gaps.
    """

    def __init__(self, sizes: Tensor, handicap: float, shots: float) -> None:
        """The result suits the temperature of equal classes with `shots` examples each."""
        super().__init__()
        self.offsets = nn.Buffer(handicap * (1 / sizes - 1 / shots))
        self.noise = nn.Buffer(((1 + 1 / sizes) / (1 + 1 / shots)) ** POWER_OF_SHOTS)

    def forward(self, scores: Tensor) -> Tensor:
        scores = scores + self.offsets
        top, labels = scores.max(dim=1, keepdim=True)
        return top + (scores - top) * 2 / (self.noise[labels] + self.noise)


def fit_temperature(scores: Tensor, labels: Tensor) -> float:
    """The likeliest temperature, given class scores `[n, classes]` and which of their top classes match `labels` `[n]`.

    With a few labels, all of them right, the likelihood alone would ask for certainty. So the logarithm has a prior
    around 0. That is Student's t with two degrees of freedom, whose heavy tails yield to clear evidence.
    """
    scores = scores.detach().cpu().double()
    gaps, is_right = scores - scores.amax(dim=1, keepdim=True), scores.argmax(dim=1) == labels.cpu()
    if not (spread := float(-gaps.mean())):
        return 1.0

    def losses(temperatures: Tensor) -> Tensor:
        confidence = (1 - MISLABELLED) / (gaps / temperatures[:, None, None]).exp().sum(dim=2)
        prior = 1.5 * ((temperatures.log() / PRIOR_SCALE) ** 2 / 2).log1p()
        return prior - torch.where(is_right, confidence, 1 - confidence).log().sum(dim=1)

    def best_of(temperatures: Tensor) -> int:
        return int(torch.cat([*map(losses, temperatures.split(1 + 2**18 // gaps.numel()))]).argmin())

    searched = spread * torch.from_numpy(SEARCHED)
    near = searched[max(0, STRIDE * (best_of(searched[::STRIDE]) - 1)) :][: 2 * STRIDE + 1]
    return float(near[best_of(near)])


def temperature_for(validated: Sequence[Validated], ways: int, shots: float) -> float | None:
    """The temperature for a support set of any size, by a least-squares fit to the sizes that were validated.

    A method's scores may shrink as a power of the number of ways, as a mean loss shares its gradient among them. A
    class's mean is off by a variance in proportion to 1 / shots. Those are the two terms of the fit.
    """
    if not (known := [each for each in validated if each.temperature]):
        return None
    terms = np.array([_terms(each.ways, each.shots) for each in known])
    logs, centre = np.log([each.temperature or 1 for each in known]), terms.mean(axis=0)
    # Rounding makes a term that never varies exactly zero, so that it gets no slope.
    slopes = np.linalg.lstsq(np.round(terms - centre, 9), logs - logs.mean(), rcond=None)[0]
    return math.exp(logs.mean() + (_terms(ways, shots) - centre) @ slopes)


def nearest_size(validated: Sequence[Validated], ways: int | None, shots: float) -> Validated | None:
    def distance(each: Validated) -> float:
        return abs(math.log((each.ways or 1) / (ways or 1))) + abs(math.log(each.shots / shots))

    return min(validated, key=distance, default=None)


def _terms(ways: int | None, shots: float) -> np.ndarray:
    return np.array([math.log(ways or 1), math.log1p(1 / shots)])
