"""Which column orders the rows of each group, so that an episode's support set can come before its queries."""

import re

import numpy as np

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column
from meta_exp.data.hashes import places_of
from meta_exp.data.tables.table import Table, plain_name, quote_some

NONE = "none"
TIME_NAMES = ("time", "timestamp", "date", "datetime", "year", "quarter", "month", "week", "day", "days", "period")
# Any of these words in a name raises the question. Plurals and rates, such as "hours_per_week", are durations.
TIME_WORD = r"(?<!per )\b(time|\w*stamp|ts|dt|date|datetime|year|quarter|month|week|day|hour|period|created|at$)\b"


def choose_time(table: Table, given: Column, group: str | None, target: str, is_unchecked: bool) -> str | None:
    """The column that the user has `given` as `dataset.time`, or else the one that plainly orders the rows."""
    if given == NONE or (given is None and not group):
        return None
    if not group:
        raise UsageError("dataset.time orders the rows of each group. Add dataset.group=COLUMN, or leave it out.")
    if given is not None:
        column = table.find(given, "dataset.time")
        if column in (None, group, target) or not (table.is_numeric(column) or table.is_dated(column)):
            raise UsageError(
                f"dataset.time={given} must be a column of dates or numbers, and not the target or group. Write dates "
                "as 2024-01-31 13:30, or add dataset.time=none."
            )
        return column
    groups = places_of(table.groups(group))[1]
    others = [name for name in table.names if name not in (group, target)]
    dated = [name for name in others if table.is_dated(name)]
    numbered = [name for name in others if plain_name(name) in TIME_NAMES and table.is_numeric(name)]
    doubtful = [name for name in others if name not in (*dated, *numbered) and _suggests_time(name)]
    candidates = [name for name in (*dated, *numbered, *doubtful) if _varies_within(table, name, groups)]
    if candidates and is_unchecked:
        findings.report(
            findings.Kind.UNUSUAL_DATA,
            f"The run began without ordering rows by {quote_some(candidates)}, and goes on so. Support rows may come "
            "after their queries, which flatters a forecast.",
        )
    if not candidates or is_unchecked:
        return None
    moments = [_moments(times_in(table, name), groups) for name in candidates if name not in doubtful]
    # A number called "time" or "month" may be a duration or a season, unless it tells all of a group's rows apart.
    is_plain = len(moments) == len(candidates) and (candidates[0] in dated or moments[0].max() + 1 == len(groups))
    if not is_plain or any((each != moments[0]).any() for each in moments):
        raise UsageError(
            f'{table.path}: it isn\'t plain whether {quote_some(candidates)} orders the rows of each "{group}". If so, '
            "the support rows must come before the queries. Name the column as dataset.time=COLUMN, or add "
            "dataset.time=none."
        )
    return candidates[0]


def times_in(table: Table, column: str) -> np.ndarray:
    """float64 `[rows]`, with NaN for a missing time."""
    return table.numbers(column) if table.is_numeric(column) else table.days(column)


def rows_with_time(table: Table, column: str) -> np.ndarray:
    if (is_missing := np.isnan(times_in(table, column))).any():
        rows = name_some(table.row_numbers[is_missing], 5)
        findings.report(
            findings.Kind.LEFT_OUT,
            f'Rows without a "{column}" are left out ({is_missing.sum():,}), as they have no place in time: {rows}. '
            "With dataset.time=none they stay.",
        )
    return ~is_missing


def _suggests_time(name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return bool(re.search(TIME_WORD, " ".join(words).lower()))


def _varies_within(table: Table, column: str, groups: np.ndarray) -> bool:
    """A shop's opening date, which is the same in all its rows, orders nothing."""
    texts = table.cells[column].rank("dense").cast(float).to_numpy()
    is_filled = ~np.isnan(texts)
    return is_filled.any() and _moments(texts[is_filled], groups[is_filled]).max() >= len(set(groups[is_filled]))


def _moments(times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each row's rank, by its group and then by its time."""
    return np.unique(groups * len(times) + np.unique(times, return_inverse=True)[1], return_inverse=True)[1]
