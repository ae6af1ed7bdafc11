"""Writes docs/results.md and results/README.md from rows.yaml and the files in results/."""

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
LEDGER = RESULTS / "README.md"
CHART = PAGE.parent / "images" / "results.png"
LAYOUT = yaml.safe_load((HERE / "rows.yaml").read_bytes())
SPLITS, NORMS = ("val", "test"), ("batch", "support")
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
    header = ["", "score", "published", "time", "hardware", "`meta-train` with"]
    headlines = [_headline(rows[name], label) for name, label in LAYOUT["headlines"].items()]
    queries = [
        [label, *(_test_score(rows[name + end].records()) for end in ("", "_imbalanced"))]
        for name, label in LAYOUT["queries"].items()
    ]
    return LAYOUT["page"].format(
        headlines=_table(header, headlines),
        overview=_table(methods, scored),
        queries=_table(["", "balanced queries", "imbalanced queries"], queries),
    )


def render_ledger() -> str:
    rows, parts = read_rows(), [LAYOUT["ledger"].strip()]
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
    LEDGER.write_text(render_ledger(), encoding="utf-8")
    draw_chart(_points(), CHART)


def _points() -> list[Point]:
    points = []
    for row in read_rows().values():
        records, config = row.records(), compose(row.overrides)
        is_benchmark = config["choices.dataset"] in DATA_SETS and config["choices.protocol"] == "balanced"
        if is_benchmark and records and all(record["test"] for record in records):
            val, test = (100 * fmean(each[split]["mean"] for each in records) for split in SPLITS)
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
                    _mark(records),
                )
            )
    return points


def _published_score(config: dict[str, Any]) -> float | None:
    found = find_published(config)
    return float(found.figure.split()[0]) if found else None


def _best_published(config: dict[str, Any]) -> float:
    return max(_published_score(config | {"choices.algorithm": method}) or 0 for method in METHODS)


def _mark(records: list[Record], norm: str | None = None) -> str:
    """A dagger if the score under `norm` is transductive. Only batch norm gives a run a score under the other norm."""

    def is_transductive(record: Record) -> bool:
        test = record["test"]
        is_own_score = norm in (None, test["query_norm"]) or not test["other_norm"]
        if is_own_score and record.get("transductive") is not None:
            return record["transductive"]
        return bool(test["other_norm"]) and (norm or test["query_norm"]) == "batch"

    return "†" * any(map(is_transductive, records))


def _test_score(records: list[Record]) -> str:
    if not records:
        return "not run"
    return _score([each["test"] for each in records], 100 if records[0]["metric"] == "accuracy" else 1) + _mark(records)


def _headline(row: Row, label: str) -> list[str]:
    records = row.records()
    published = _published(compose(row.overrides), None)
    return [label, _test_score(records), published, *_cost(records), f"`{shlex.join(row.overrides)}`"]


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
        row.label,
        _score(scores[0], scale) + _mark(records),
        *(_score(each, scale) for each in scores[1:]),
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
        scores = [_score([_under(each["test"], n) for each in records], 100) + _mark(records, n) for n in NORMS]
    is_paper = str(config["choices.experiment"]).endswith("_paper")
    recipe = compose([word for word in row.overrides if not word.startswith("steps=")]) if is_paper else config
    is_short = config["steps"] < recipe["steps"]
    length = f"{records[0]['steps_done']:,}" + f", **shortened** from {recipe['steps']:,}" * is_short
    return [row.label, *scores, published, str(len(records)), length, *_cost(records), command]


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
