"""The 95% Student-t interval of a mean. Every table and figure takes its intervals from here."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from meta_exp.runs.results import Interval


def mean_and_interval(scores: ArrayLike, groups: ArrayLike | None = None) -> Interval:
    """The `mean` of some scores and the half-width `ci95` of its interval. Each is None where it isn't finite.

    With each score's group, the interval is over the groups: it says how far the mean would move with other groups.
    """
    scores = np.asarray(scores, dtype=np.float64)
    width = interval_of_mean(scores if groups is None else _pull_of_groups(scores, groups))
    return Interval(mean=finite_or_none(scores.mean()), ci95=finite_or_none(float(width)))


def verdict(difference: Interval, higher_is_better: bool) -> str:
    """Whether a paired difference from a baseline is "better", "worse" or "within noise". A diverged one is worse."""
    mean, width = difference.mean, difference.ci95
    if mean is None:
        return "worse"
    if width is None or abs(mean) <= width:
        return "within noise"
    return "better" if (mean > 0) == higher_is_better else "worse"


def _pull_of_groups(scores: np.ndarray, groups: ArrayLike) -> np.ndarray:
    """How far each group moves the mean, scaled so that their standard error is the cluster-robust one."""
    _, places = np.unique(np.asarray(groups), return_inverse=True)
    with np.errstate(invalid="ignore"):
        totals = np.bincount(places, scores - scores.mean())
    return totals * len(totals) / len(scores)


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
