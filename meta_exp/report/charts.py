"""What the page's script and the figures for a paper draw, as plain data. Accuracy is in percent."""

import hashlib
import json
import math
from typing import Any

from meta_exp.evaluation import score_text
from meta_exp.evaluation.selection import Run, Setting, cell_values, setting_values
from meta_exp.report import wording
from meta_exp.report.collect import Omission
from meta_exp.report.curves import adaptation_curve, compact, training_curves
from meta_exp.report.grid import Grid
from meta_exp.report.leaderboard import Entry, Problem, compare
from meta_exp.report.styles import Styles

MAX_BASELINES = 20  # all pairs would grow as the square of a large ablation
FEW_SETTINGS = 8  # a method that is alone in its problem starts with up to this many lines


def problem_id(problem: Problem) -> str:
    return _identifier(problem.values)


def entry_id(entry: Entry) -> str:
    return _identifier(entry.cell.values)


def series_id(setting: Setting) -> str:
    return _identifier(_identity(setting))


def chart_data(problem: Problem, styles: Styles) -> tuple[dict[str, Any], list[Omission]]:
    """A series is a setting."""
    chart = problem_id(problem)
    methods = styles.of_methods(chart, {entry_id(entry): entry.name for entry in problem.entries})
    chosen_first = sorted(problem.settings, key=lambda pair: pair[1] is not pair[0].chosen)  # They get the solid lines.
    looks = {id(each): styles.of_setting(chart, entry_id(entry), series_id(each)) for entry, each in chosen_first}
    scale = score_text.display_scale(problem.metric)
    few = len(problem.entries) == 1 and len(problem.settings) <= FEW_SETTINGS
    series, omissions = [], []
    for entry, setting in problem.settings:
        curves, by_seed, damaged = training_curves(setting, scale)
        omissions += damaged
        runs = [_run(run, own, setting, scale) for run, own in zip(setting.runs, by_seed, strict=True)]
        is_unfinished = any(run.results.status in wording.UNFINISHED for run in setting.runs)
        ticked = few or is_unfinished or entry.chosen is None or entry.chosen is setting
        drawn = {"curves": curves, "runs": runs, "ticked": ticked, **looks[id(setting)]}
        series.append(_series(setting, entry, scale) | drawn)
    tested = [entry for entry in problem.entries if entry.test]
    data = {
        "id": chart,
        "title": problem.title,
        "metricName": score_text.metric_name(problem.metric),
        "unit": problem.unit,
        "lowerIsBetter": not problem.higher_is_better,
        "timeUnit": _time_unit(series),
        "entries": [{"id": entry_id(each), "name": each.name, **methods[entry_id(each)]} for each in problem.entries],
        "series": series,
        "baselines": [
            {
                "entry": entry_id(baseline),
                "pairs": [_pair(other, baseline, problem.metric) for other in tested if other is not baseline],
            }
            for baseline in tested[:MAX_BASELINES]
        ],
    }
    return data, omissions


def shots_data(grid: Grid, styles: Styles) -> list[dict[str, Any]]:
    """The meta-test score against K, for each number of ways on which some method has a score at two K or more."""
    looks = styles.of_methods(grid.title, {name: name for name in grid.rows})
    scale = score_text.display_scale(grid.metric)
    charts = []
    for n_way in dict.fromkeys(problem.n_way for problem in grid.columns):
        lines = {
            name: [
                {
                    "series": series_id(entry.chosen),
                    "shots": problem.k_shot,
                    "mean": entry.test.mean * scale,
                    "ci95": (entry.test.ci95 or 0) * scale,
                }
                for problem, entry in zip(grid.columns, row, strict=True)
                if problem.n_way == n_way and entry and entry.chosen and entry.test and entry.test.mean is not None
            ]
            for name, row in grid.rows.items()
        }
        if any(len(points) > 1 for points in lines.values()):
            charts.append(
                {
                    "title": f"{grid.title} {n_way}-way" if n_way else grid.title,
                    "metricName": score_text.metric_name(grid.metric),
                    "unit": grid.unit,
                    "problems": [problem_id(problem) for problem in grid.columns if problem.n_way == n_way],
                    "lines": [{"name": name, "points": each, **looks[name]} for name, each in lines.items() if each],
                }
            )
    return charts


def _identifier(values: dict[str, Any]) -> str:
    """A name for the page's address. Unlike a rank or a label, it stays the same when more runs arrive."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def _identity(setting: Setting) -> dict[str, Any]:
    config = setting.runs[0].config
    return cell_values(config) | setting_values(config)


def _as_typed(values: dict[str, Any]) -> dict[str, str]:
    return {wording.short_key(key): wording.as_typed(value) for key, value in values.items()}


def _series(setting: Setting, entry: Entry, scale: float) -> dict[str, Any]:
    seeds = [math.nan if run.val_score is None else run.val_score * scale for run in setting.runs]
    return {
        "id": series_id(setting),
        "entry": entry_id(entry),
        "label": entry.label(setting),
        "name": f"{entry.name} {entry.label(setting)}".strip(),
        "chosen": setting is entry.chosen,
        "status": wording.setting_status(setting),
        "adaptation": _adaptation(setting, scale),
        "val": None if setting.val_score is None else setting.val_score * scale,
        "valBySeed": compact(seeds),
        "swept": [wording.short_key(key) for key in wording.telling(setting.values) if key in setting.runs[0].config],
        "config": _as_typed(_identity(setting)),
    }


def _run(run: Run, curves: dict[str, Any], setting: Setting, scale: float) -> dict[str, Any]:
    """What the filter needs to single out a seed. A setting's only seed has the setting's own curves."""
    shared = _identity(setting)
    own = {key: value for key, value in run.config.items() if key not in shared}
    data = {"status": run.results.status, "config": _as_typed(own)}
    if len(setting.runs) == 1:
        return data
    return data | {"curves": curves, "adaptation": _adaptation(Setting(setting.values, [run]), scale)}


def _adaptation(setting: Setting, scale: float) -> dict[str, Any]:
    return {split: adaptation_curve(setting, split, scale) for split in ("val", "test")}


def _time_unit(series: list[dict[str, Any]]) -> tuple[str, int]:
    longest = max((curve["seconds"][-1] or 0 for each in series for curve in each["curves"].values()), default=0)
    return ("hours", 3600) if longest > 10800 else ("minutes", 60) if longest > 180 else ("seconds", 1)


def _pair(entry: Entry, baseline: Entry, metric: str) -> dict[str, Any]:
    difference, verdict = compare(entry, baseline)
    pair = {"entry": entry_id(entry), "verdict": verdict}
    if difference is None:
        return pair | {"values": None, "texts": [score_text.MISSING] * 3}
    values = [difference.mean, difference.task_ci95, difference.seed_ci95]
    return pair | {
        "values": [value and value * score_text.display_scale(metric) for value in values],
        "texts": [
            score_text.number(difference.mean, metric, "+"),
            *(score_text.MISSING if half is None else f"± {score_text.number(half, metric)}" for half in values[1:]),
        ],
    }
