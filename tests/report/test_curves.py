import json

import pytest
from report.made_up_runs import add_row, write_run

from meta_exp.report.curves import MAX_EXTRA_CURVES, MAX_POINTS, adaptation_curve, lost_curves, training_curves


def run_with(path, scores, seconds_a_step=1):
    run = write_run(path)
    rows = [
        {"split": "train", "step": step, "seconds": step * seconds_a_step, "score": score, "loss": None}
        for step, score in enumerate(scores, 1)
    ]
    run.folder.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows) + '{"split": "tr')
    return run


def test_a_band_spans_the_seeds_that_got_that_far(tmp_path):
    runs = [run_with(tmp_path / "a", [0.1, 0.5], 9), run_with(tmp_path / "b", [0.3, 0.9, 0.8], 1)]
    assert training_curves(runs, 100) == {
        "training score": {"x": [1, 2, 3], "seconds": [5, 10, 11], "y": [20, 70, 80]}
        | {"low": [10, 50, 80], "high": [30, 90, 80]}
    }
    assert list(map(lost_curves, runs)) == [[], []]


def test_a_long_curve_is_averaged_in_blocks_up_to_its_last_step(tmp_path):
    run = run_with(tmp_path, [0.0, 1.0] * (2 * MAX_POINTS - 1))
    curve = training_curves([run], 1)["training score"]
    assert curve["y"] == [0.5] * MAX_POINTS
    assert curve["x"][-1] == 4 * MAX_POINTS - 2


def test_an_inner_step_on_which_a_seed_diverged_has_no_mean(tmp_path):
    runs = [
        write_run(tmp_path / str(seed), test={"mean": per_step[-1], "per_step": per_step})
        for seed, per_step in enumerate([[3.0, 1.0, 0.5], [5.0, 2.0, None]])
    ]
    assert adaptation_curve(runs, "test", 1)["y"] == pytest.approx([4, 1.5, None])


def test_an_algorithms_own_metrics_get_curves_that_are_not_percentages(tmp_path):
    run = write_run(tmp_path, steps=0)
    add_row(run, "train", 1, metrics={"gate": 0.25, "score": 3})
    add_row(run, "train", 2)
    add_row(run, "train", 3, metrics={"gate": 0.75})
    add_row(run, "val", 3, metrics={"gate": 0.5})
    curves = training_curves([run], 100)
    own = {name: (curve["x"], curve["y"]) for name, curve in curves.items() if "/" in name}
    assert own == {"train/gate": ([1, 3], [0.25, 0.75]), "train/score": ([1], [3]), "val/gate": ([3], [0.5])}


def test_metrics_past_the_limit_are_named(tmp_path):
    run = write_run(tmp_path, steps=0)
    add_row(run, "train", 1, metrics={f"m{number}": 1 for number in range(MAX_EXTRA_CURVES + 1)})
    curves, (omission,) = training_curves([run], 1), lost_curves(run)
    assert sum("/" in name for name in curves) == MAX_EXTRA_CURVES
    assert omission.reason.endswith(f"not train/m{MAX_EXTRA_CURVES}.")
