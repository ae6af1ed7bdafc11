"""A sweep at a glance, one row a setting: for summary.csv and for the terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from meta_exp.evaluation import score_text
from meta_exp.evaluation.selection import Cell, Setting
from meta_exp.report import wording
from meta_exp.report.leaderboard import rank_problems
from meta_exp.report.scores import baseline_over_seeds, mean_of_all, score_over_seeds
from meta_exp.report.spreadsheet import write_csv

LEADING_KEYS = ("choices.dataset", "n_way", "k_shot", "choices.algorithm")


def summary_rows(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """Every row has the same keys, and None where it has no value. docs/dashboards.md lists them."""
    keys: dict[str, Any] = dict.fromkeys(LEADING_KEYS)
    for values in [*(cell.values for cell in cells), *(s.values for cell in cells for s in cell.settings)]:
        keys |= wording.telling(values)
    return [
        {wording.short_key(key): _scalar(setting.runs[0].config.get(key)) for key in keys} | _outcome(setting, cell)
        for cell in cells
        for setting in cell.settings
    ]


def write_summary_csv(cells: Sequence[Cell], out: Path) -> None:
    write_csv(summary_rows(cells), out)


def summary_table(cells: Sequence[Cell]) -> Table:
    problems = rank_problems(cells)
    unit = " or ".join(dict.fromkeys(problem.unit for problem in problems))
    table = Table(
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        caption=f"* chosen on meta-validation   ± 95% interval over {unit}   sd: spread over seeds",
        caption_justify="left",
    )
    table.add_column("", no_wrap=True)
    table.add_column("setting", overflow="fold")
    for heading in ("seeds", "val", "test", "sd"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_column("notes", overflow="fold", max_width=28)
    for problem in problems:
        metric = problem.metric
        table.add_row("", Text(problem.title, "underline"), "", *[wording.METRIC_UNITS.get(metric, metric)] * 2)
        for entry in problem.entries:
            winner = entry.cell.winner
            for setting in entry.settings:
                test = score_over_seeds(setting, "test")
                error = next(filter(None, (run.results.error for run in setting.runs)), "")
                state = ": ".join(filter(None, [wording.shortfall(setting), " ".join(error.split())]))
                notes = Text("; ".join(filter(None, [*wording.damage(setting), state])), "red")
                if notes.plain == "pruned":
                    notes = Text(f"pruned at step {setting.runs[0].results.steps_done}", "dim")
                notes.truncate(80, overflow="ellipsis")
                table.add_row(
                    "*" if setting is winner else "",
                    Text(f"{entry.name} {entry.label(setting)}"),
                    str(len(setting.runs)),
                    score_text.number(setting.val_score, metric),
                    score_text.interval(test.mean, test.ci95, metric) if test else "",
                    score_text.number(test.seed_sd, metric) if test else "",
                    notes,
                    style="bold" if setting is winner else None,
                )
                if baseline := baseline_over_seeds(setting):
                    score = score_text.interval(baseline.score.mean, baseline.score.ci95, metric)
                    paired = wording.paired(baseline.difference, baseline.verdict, metric)
                    table.add_row("", Text(f"  against {baseline.name}"), "", "", score, "", paired)
        for entry in problem.entries:
            for warning in wording.mixed_code(entry.cell):
                table.add_row("", Text(f"Warning: {entry.name} {warning}.", "red"))
        if problem.outer_keys:
            table.add_row("", Text(f"The outer settings differ in {', '.join(problem.outer_keys)}.", "dim"))
        table.add_section()
    return table


def _outcome(setting: Setting, cell: Cell) -> dict[str, Any]:
    val = score_over_seeds(setting, "val") if setting.val_score is not None else None
    test = score_over_seeds(setting, "test")
    baseline = baseline_over_seeds(setting)
    difference = baseline.difference if baseline else None
    causes = [*wording.damage(setting), *wording.mixed_code(cell), wording.setting_cause(setting)]
    return {
        "seeds": len(setting.runs),
        "status": wording.setting_status(setting),
        "cause": "; ".join(filter(None, causes)) or None,
        "metric": cell.metric,
        "val_mean": setting.val_score,
        "val_seed_sd": val and val.seed_sd,
        "winner": setting is cell.winner,
        "test_mean": test and test.mean,
        "test_ci95": test and test.ci95,
        "test_seed_sd": test and test.seed_sd,
        "test_other_norm": test and test.other_norm,
        "test_diverged": test and test.diverged,
        "train_seconds": mean_of_all([run.results.train_seconds for run in setting.runs]),
        "runs": "; ".join(str(run.folder.path) for run in setting.runs),
        "pretrained": wording.pretrained_model(setting),
        "baseline": baseline and baseline.name,
        "baseline_mean": baseline and baseline.score.mean,
        "difference": difference and difference.mean,
        "difference_ci95": difference and difference.task_ci95,
        "verdict": baseline and baseline.verdict,
    }


def _scalar(value: Any) -> Any:
    return wording.as_typed(value) if isinstance(value, list) else value
