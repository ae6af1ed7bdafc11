"""The columns of the report's tables. A new column needs a line in `COLUMNS`, and no other change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from meta_exp.evaluation import score_text
from meta_exp.report import wording
from meta_exp.report.caveats import is_transductive
from meta_exp.report.rows import Row
from meta_exp.report.scores import mean_of_all

# The first two are tables of the page. `paper` is each problem's table in Markdown and LaTeX.
Table = Literal["leaderboard", "settings", "terminal", "paper"]
EVERYWHERE: tuple[Table, ...] = ("leaderboard", "settings", "terminal", "paper")


@dataclass(frozen=True)
class Column:
    """summary.csv has every column under its `key`. The tables in `shown_in` have it under its `heading`."""

    key: str
    value: Callable[[Row], Any]  # None where the row has none
    heading: str = ""
    shown_in: tuple[Table, ...] = ()
    written: Callable[[Row], str] | None = None  # Without it, a float is written as a score.

    def text(self, row: Row) -> str:
        if (value := self.value(row)) is None:
            return score_text.MISSING
        if self.written:
            return self.written(row)
        return score_text.number(value, row.metric) if isinstance(value, float) else str(value)


def _seconds(row: Row) -> float | None:
    results = [run.results for run in row.runs]
    return mean_of_all([each.train_seconds for each in results if each.steps_done or each.status != "waiting"])


def _normalised(row: Row) -> float | None:
    scores = [run.results.test and run.results.test.normalised for run in row.runs]
    return mean_of_all([each.mean if each else None for each in scores])


def _cause(row: Row) -> str | None:
    errors = [f"seed {run.config.get('seed')}: {run.results.error}" for run in row.runs if run.results.error]
    provisional = [row.standing] * (row.standing == "provisional")
    return "; ".join([*dict.fromkeys(each.label for each in row.findings), *provisional, *errors]) or None


COLUMNS = [
    Column("seeds", lambda row: len(row.runs) or None, "Seeds", EVERYWHERE),
    Column("status", lambda row: row.status),
    Column("cause", _cause),
    Column("metric", lambda row: row.metric),
    Column("val_mean", lambda row: row.val_so_far and row.val_so_far.mean, "Validation", EVERYWHERE),
    Column("val_seed_sd", lambda row: row.val_so_far and row.val_so_far.seed_sd, "Validation SD", ("settings",)),
    Column("winner", lambda row: row.is_winner),
    # The page has this one beside the row's name, with its caveats.
    Column("test_mean", lambda row: row.test and row.test.mean, "Test", ("terminal", "paper"), Row.test_text),
    Column("test_ci95", lambda row: row.test and row.test.ci95),
    Column("test_seed_sd", lambda row: row.test and row.test.seed_sd, "Seed SD", EVERYWHERE),
    Column("test_other_norm", lambda row: row.test and row.test.other_norm, "Other norm", ("leaderboard",)),
    Column("test_normalised", _normalised, "Above chance", ("leaderboard", "paper")),
    Column("test_diverged", lambda row: row.test and row.test.diverged),
    Column("transductive", lambda row: is_transductive(row.runs)),
    Column("findings", lambda row: " ".join(f"{label}: {message}" for label, message in row.findings) or None),
    Column("train_seconds", _seconds, "Training", EVERYWHERE[:2], lambda row: wording.duration(_seconds(row))),
    Column("runs", lambda row: "; ".join(str(run.folder.path) for run in row.runs)),
    Column("pretrained", lambda row: row.chosen and wording.pretrained_model(row.chosen)),
    Column("baseline", lambda row: row.baseline and row.baseline.name),
    Column("baseline_mean", lambda row: row.baseline and row.baseline.score.mean),
    Column("difference", lambda row: row.baseline and row.baseline.difference and row.baseline.difference.mean),
    Column("difference_ci95", lambda row: row.baseline and (paired := row.baseline.difference) and paired.task_ci95),
    Column("verdict", lambda row: row.baseline and row.baseline.verdict),
    Column("method", lambda row: row.name),
    Column("setting", lambda row: row.setting),
]


def columns_of(table: Table, rows: Sequence[Row] = ()) -> list[Column]:
    """Given the table's rows, it leaves out the columns in which none has a value."""
    shown = (column for column in COLUMNS if table in column.shown_in)
    return [column for column in shown if not rows or any(column.value(row) is not None for row in rows)]
