"""What the page's script draws, as plain data. Scores are in the units shown: accuracy in percent."""

import math
from typing import Any

from meta_exp.report import wording
from meta_exp.report.collect import Omission
from meta_exp.report.curves import adaptation_curve, compact, training_curves
from meta_exp.report.leaderboard import Entry, Problem, compare
from meta_exp.runs import score_text
from meta_exp.runs.selection import Setting, setting_values

MAX_BASELINES = 20  # all pairs would grow as the square of a large ablation


def chart_data(problem: Problem) -> tuple[dict[str, Any], list[Omission]]:
    scale = score_text.display_scale(problem.metric)
    series, omissions = [], []
    for index, entry in enumerate(problem.entries):
        for setting in entry.cell.settings:
            curves, damaged = training_curves(setting, scale)
            omissions += damaged
            series.append({"entry": index, "curves": curves, **_series(setting, entry, scale)})
    tested = [(index, entry) for index, entry in enumerate(problem.entries) if entry.test]
    data = {
        "title": problem.title,
        "metric": problem.metric,
        "metricName": score_text.metric_name(problem.metric),
        "entries": [entry.name for entry in problem.entries],
        "series": series,
        "pairs": {
            index: [
                {"entry": other_index, **_pair(other, baseline, problem.metric)}
                for other_index, other in tested
                if other is not baseline
            ]
            for index, baseline in tested[:MAX_BASELINES]
        },
    }
    return data, omissions


def _series(setting: Setting, entry: Entry, scale: float) -> dict[str, Any]:
    config = setting.runs[0].config
    seeds = [math.nan if run.val_score is None else run.val_score * scale for run in setting.runs]
    shown = entry.cell.values | setting_values(config)
    return {
        "label": wording.setting_label(setting),
        "chosen": setting is entry.chosen,
        "status": wording.setting_status(setting),
        "adaptation": {split: adaptation_curve(setting, split, scale) for split in ("val", "test")},
        "val": None if setting.val_score is None else setting.val_score * scale,
        "valBySeed": compact(seeds),
        "swept": [wording.short_key(key) for key in wording.telling(setting.values) if key in config],
        "config": {wording.short_key(key): wording.as_typed(value) for key, value in shown.items()},
    }


def _pair(entry: Entry, baseline: Entry, metric: str) -> dict[str, Any]:
    difference, verdict = compare(entry, baseline, metric)
    if difference is None:
        return {"verdict": verdict, "values": None, "texts": [score_text.MISSING] * 3}
    values = [difference.mean, difference.task_ci95, difference.seed_ci95]
    return {
        "verdict": verdict,
        "values": [value and value * score_text.display_scale(metric) for value in values],
        "texts": [
            score_text.number(difference.mean, metric, "+"),
            *(score_text.MISSING if half is None else f"± {score_text.number(half, metric)}" for half in values[1:]),
        ],
    }
