"""The interval, the text of a score, and whether a run is going."""

import numpy as np
import pytest
import torch
from filelock import FileLock
from scipy import stats

from meta_exp.evaluation.intervals import interval_of_mean, mean_and_interval
from meta_exp.evaluation.score_text import format_score
from meta_exp.figures.sinusoid import _plot_errors
from meta_exp.runs.lock import is_running
from meta_exp.runs.results import Interval


def test_the_interval_is_students_for_each_column():
    samples = np.random.default_rng(0).normal(size=(7, 3))
    low, high = stats.ttest_1samp(samples, 0).confidence_interval()
    assert interval_of_mean(samples) == pytest.approx((high - low) / 2)
    assert mean_and_interval([2.0]) == Interval(mean=2.0, ci95=None)
    assert mean_and_interval([2.0, np.nan]) == Interval(mean=None, ci95=None)


def test_the_sinusoids_figure_gives_the_interval_of_the_table():
    errors = torch.tensor([[4.0, 1.0], [4.0, 2.0], [4.0, 3.0]])
    (label,) = _plot_errors("", {"maml": errors}).legends[0].get_texts()
    assert label.get_text() == "maml: 2.0000 ± 2.4841"  # t(2) = 4.3027, over the root of 3


def test_a_score_as_text():
    assert format_score(Interval(mean=0.911, ci95=0.0059), "accuracy") == "91.10 ± 0.59%"
    assert format_score(Interval(mean=-3.5, ci95=None), "return") == "-3.50"
    assert format_score(Interval(mean=2e-5, ci95=1e-6), "mse") == "2.00e-05 ± 1.00e-06"
    assert format_score(Interval(mean=None, ci95=None), "mse") == "diverged"


def test_a_run_is_going_while_its_lock_is_held_and_asking_leaves_no_trace(tmp_path):
    assert not is_running(tmp_path)
    assert list(tmp_path.iterdir()) == []
    with FileLock(tmp_path / ".lock"):
        assert is_running(tmp_path)
    (tmp_path / ".lock").touch()  # as a killed process leaves it
    assert not is_running(tmp_path)
    with FileLock(tmp_path / ".lock", timeout=0):
        assert is_running(tmp_path)
