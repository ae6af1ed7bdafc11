"""Temperature scaling (Guo, Pleiss, Sun and Weinberger, 2017), for support sets of any number of ways and shots.

Class scores are divided by a temperature before the softmax. That changes how sure a prediction is, but not its label.
"""

import math
from collections.abc import Sequence
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

SEARCHED = np.exp(np.linspace(-7, 4, 221))  # These are multiplied by the spread of the scores.
PRIOR_SCALE = 0.2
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


def fit_temperature(scores: Tensor, labels: Tensor) -> float:
    """The likeliest temperature, given class scores `[n, classes]` and which of their top classes match `labels` `[n]`.

    With a few labels, all of them right, the likelihood alone would ask for certainty. So the logarithm has a prior
    around 0. That is Student's t with two degrees of freedom, whose heavy tails yield to clear evidence.
    """
    scores = scores.detach().cpu().double()
    gaps, is_right = scores - scores.amax(dim=1, keepdim=True), scores.argmax(dim=1) == labels.cpu()
    if not (spread := float(-gaps.mean())):
        return 1.0

    def loss(temperature: float) -> float:
        confidence = (1 - MISLABELLED) / (gaps / temperature).exp().sum(dim=1)
        prior = 1.5 * math.log1p((math.log(temperature) / PRIOR_SCALE) ** 2 / 2)
        return prior - float(torch.where(is_right, confidence, 1 - confidence).log().sum())

    return min((spread * SEARCHED).tolist(), key=loss)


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
