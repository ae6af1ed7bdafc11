"""The 95% Student-t interval of a mean. Every table and figure takes its intervals from here."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def mean_and_interval(scores: ArrayLike) -> dict[str, float | None]:
    """The `mean` of some scores and the half-width `ci95` of its interval. Each is None where it isn't finite."""
    scores = np.asarray(scores, dtype=np.float64)
    return {"mean": finite_or_none(scores.mean()), "ci95": finite_or_none(float(interval_of_mean(scores)))}


def interval_of_mean(samples: ArrayLike) -> np.ndarray:
    """The half-width of the interval of the mean over the first axis. It is NaN for a single sample."""
    samples = np.asarray(samples, dtype=np.float64)
    n = len(samples)
    if n < 2:
        return np.full(samples.shape[1:], np.nan)
    with np.errstate(over="ignore", invalid="ignore"):  # a nearly diverged error overflows when it is squared
        return half_width(samples.std(axis=0, ddof=1) / math.sqrt(n), n - 1)


def half_width(standard_error: ArrayLike, degrees_of_freedom: float) -> np.ndarray:
    return stdtrit(degrees_of_freedom, 0.975) * np.asarray(standard_error)


def finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
