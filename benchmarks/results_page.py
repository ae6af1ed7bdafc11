"""Writes docs/results.md from rows.yaml and the files in results/."""

import functools
import json
import shlex
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import yaml
from overview import DATA_SETS, METHODS, Point, draw_chart, overview_lines

from meta_exp.config.compose import composer, resolve
from meta_exp.evaluation.selection import flatten
from meta_exp.report.published import find_published

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "results"
PAGE = HERE.parent / "docs" / "results.md"
CHART = PAGE.parent / "images" / "results.png"
LAYOUT = yaml.safe_load((HERE / "rows.yaml").read_bytes())
SPLITS = ("val", "test")
Record = dict[str, Any]


class Row(NamedTuple):
    name: str
    label: str
    overrides: list[str]
    seeds: list[int]

    def records(self) -> list[Record]:
        """Results of another command than the row's present one don't count."""
        files = [RESULTS / f"{self.name}-{seed}.json" for seed in self.seeds]
        stored = [json.loads(file.read_bytes()) for file in files if file.exists()]
        return [record for record in stored if record["overrides"] == self.overrides]


def read_rows() -> dict[str, Row]:
    return {
        name: Row(name, row["label"], shlex.split(row["run"]), row.get("seeds", [0]))
        for table in LAYOUT["tables"]
        for name, row in table["rows"].items()
    }


def render_page() -> str:
    rows, (methods, *scored) = read_rows(), overview_lines(_points())
    parts = [LAYOUT["introduction"].strip(), _table(methods, scored), LAYOUT["after_overview"].strip()]
    for table in LAYOUT["tables"]:
        parts += [f"## {table['title']}", table["text"].strip()]
        if table.get("has_baselines"):
            header = ["", "score", "baseline", "difference", "verdict", "runs", "time", "hardware", "`meta-train` with"]
            parts.append(_table(header, [_cells_with_baseline(rows[name]) for name in table["rows"]]))
            continue
        steps = table.get("after_steps")
        scores = [f"after {' / '.join(map(str, steps))} steps"] if steps else ["`batch`", "`support`"]
        header = ["", *scores, "published", "seeds", "meta-steps", "time", "hardware", "`meta-train` with"]
        parts.append(_table(header, [_cells(rows[name], steps) for name in table["rows"]]))
    return "\n\n".join(parts) + "\n"


def write_page() -> None:
    PAGE.write_text(render_page(), encoding="utf-8")
    draw_chart(_points(), CHART)


def _points() -> list[Point]:
    points = []
    for row in read_rows().values():
        records, config = row.records(), compose(row.overrides)
        if records and all(record["test"] for record in records) and config["choices.dataset"] in DATA_SETS:
            val, test = (100 * fmean(_under(each[split], "batch")["mean"] for each in records) for split in SPLITS)
            published = _published_score(config)
            benchmark = config["choices.dataset"], config["n_way"], config["k_shot"]
            minutes = fmean(map(_seconds, records)) / 60
            methods = {compose(each["overrides"])["choices.algorithm"] for each in _lineage(records[0])}
            points.append(
                Point(
                    config["choices.algorithm"],
                    benchmark,
                    val,
                    test,
                    minutes,
                    published,
                    _best_published(config),
                    len(methods) > 1,
                )
            )
    return points


def _published_score(config: dict[str, Any]) -> float | None:
    found = find_published(config)
    return float(found.figure.split()[0]) if found else None


def _best_published(config: dict[str, Any]) -> float:
    return max(_published_score(config | {"choices.algorithm": method}) or 0 for method in METHODS)


def _label(row: Row, records: list[Record]) -> str:
    times = max(record.get("times_tested", 1) for record in records)
    return row.label + f" (meta-tested {'twice' if times == 2 else f'{times} times'})" * (times > 1)


def _table(header: list[str], lines: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *lines))


def _cells_with_baseline(row: Row) -> list[str]:
    command = f"`{shlex.join(row.overrides)}`"
    if not (records := row.records()):
        return [row.label, "not run", *[""] * 6, command]
    scale, baselines = 100 if records[0]["metric"] == "accuracy" else 1, [record["baseline"] for record in records]
    scores = [[record["test"] for record in records], baselines, [each["difference"] for each in baselines]]
    verdicts = Counter(each["verdict"] for each in baselines)
    verdict = ", ".join(f"{word} in {n}" if len(records) > 1 else word for word, n in verdicts.most_common())
    return [
        _label(row, records),
        *(_score(each, scale) for each in scores),
        verdict,
        str(len(records)),
        *_cost(records),
        command,
    ]


def _cost(records: list[Record]) -> tuple[str, str]:
    hardware = "; ".join(sorted({f"{each['machine']}, {each['hardware'].removeprefix('CPU, ')}" for each in records}))
    return f"{fmean(map(_seconds, records)) / 60:.1f} min", hardware


def _cells(row: Row, steps: list[int] | None) -> list[str]:
    records, config = row.records(), compose(row.overrides)
    published = _published(config, steps) if config["steps"] or config["init_from"] else ""
    command = f"`{shlex.join(row.overrides)}`"
    if not records:
        return [row.label, "not run", *[""] * (not steps), published, "", "", "", "", command]
    if failed := [record for record in records if not record["test"]]:
        scores = [f"failed at meta-step {failed[0]['steps_done']:,}", *[""] * (not steps)]
    elif steps:
        scores = [" / ".join(_score([_after(record, step) for record in records], 1) for step in steps)]
    else:
        scores = [_score([_under(record["test"], norm) for record in records], 100) for norm in ("batch", "support")]
    unshortened = [word for word in row.overrides if not word.startswith("steps=")]
    recipe = config if unshortened == row.overrides else compose(unshortened)
    is_short = str(config["choices.experiment"]).endswith("_paper") and config["steps"] < recipe["steps"]
    length = f"{records[0]['steps_done']:,}" + f", **shortened** from {recipe['steps']:,}" * is_short
    return [_label(row, records), *scores, published, str(len(records)), length, *_cost(records), command]


def compose(overrides: list[str]) -> dict[str, Any]:
    return _compose(*overrides)


@functools.cache
def _compose(*overrides: str) -> dict[str, Any]:
    with composer() as configs:
        return flatten(resolve(configs.compose(overrides)))


def _published(config: dict[str, Any], steps: list[int] | None) -> str:
    if not steps:
        found = find_published(config)
        return found.figure if found else ""
    key = "algorithm.test_inner_steps"
    by_step = [find_published(config | {key: step}) for step in steps]
    figures = [f.figure if f and key not in [d[0] for d in f.differences] else "–" for f in by_step]
    return " / ".join(figures) if any(by_step) else ""


def _after(record: Record, step: int) -> Record:
    """A method without inner steps is level."""
    test = record["test"]
    step = min(step, len(test["per_step"]) - 1)
    return {"mean": test["per_step"][step], "ci95": test["per_step_ci95"][step]}


def _under(scores: Record, norm: str) -> Record:
    return scores if scores["query_norm"] == norm else scores["other_norm"] or scores


def _score(seeds: list[Record], scale: int) -> str:
    if any(seed["mean"] is None for seed in seeds):
        return "diverged"
    means, interval = [scale * seed["mean"] for seed in seeds], scale * fmean(seed["ci95"] for seed in seeds)
    digits = 3 if interval < 0.01 else 2 if interval < 2 else 1
    spread = f" (SD {stdev(means):.{digits}f})" if len(seeds) > 1 else ""
    return f"{fmean(means):.{digits}f} ± {interval:.{digits}f}{spread}"


def _lineage(record: Record) -> list[Record]:
    """A run, the run whose weights it started from, and so on."""
    if start := compose(record["overrides"])["init_from"]:
        return [record, *_lineage(json.loads((RESULTS / f"{Path(start).name}.json").read_bytes()))]
    return [record]


def _seconds(record: Record) -> float:
    """The time of a run, together with that of the runs that trained its starting weights."""
    # One thread's processor time is what the run takes on a core of its own, whatever else the machine ran.
    return sum(
        each["seconds"]["processor" if each["hardware"] == "CPU, 1 thread" else "wall"] for each in _lineage(record)
    )


if __name__ == "__main__":
    write_page()
