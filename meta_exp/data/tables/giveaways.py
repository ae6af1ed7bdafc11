"""Cells that were computed from the answers, and would make any method look good, or bad."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.data.tables.table import Table

FEWEST_ROWS = 20  # Fewer could show any of these patterns by chance.
MOST_ROWS = 20_000  # A column is compared with the target in this many.


def giveaways(
    table: Table, columns: Sequence[str], target: str, group: str | None, has_classes: bool, is_training: np.ndarray
) -> dict[str, str]:
    """Those of `columns` that give the target away, each with the reason. Subtotals in them are refused."""
    units = codes(table, group or target)
    y = codes(table, target) if has_classes else table.numbers(target)
    sample = np.flatnonzero(is_training)[:: 1 + int(is_training.sum()) // MOST_ROWS]
    found = {}
    for name in columns:
        is_numeric = table.is_numeric(name)
        if not is_numeric and table.is_dated(name):
            continue
        values = _numbers(table, name) if is_numeric else codes(table, name)
        rows = sample[~np.isnan(values[sample])]
        if is_numeric and has_classes:
            refuse_subtotals(table, name, values, units)
        known = ~np.isnan(values)
        if (
            is_numeric
            and _is_row_number(values[known])
            and any(_sorts(values[known], each[known]) for each in (units, y))
        ):
            found[name] = "numbers the rows in the order of their classes or groups"
        elif len(rows) >= FEWEST_ROWS and (
            _renames(values[rows], y[rows], len(np.unique(y[sample])))
            or (is_numeric and not has_classes and _rescales(values[rows], y[rows], units[rows]))
        ):
            found[name] = "restates the target"
    return found


def refuse_subtotals(
    table: Table, column: str, values: np.ndarray, units: np.ndarray, only_reports: bool = False
) -> None:
    """Refuse a column in which many classes or groups have a row with their sum, among their own rows or below them."""
    units, values = np.nan_to_num(units).astype(int), np.nan_to_num(values)
    sums, sizes, above = np.bincount(units, values), np.bincount(units, values != 0), np.roll(units, 1)
    step = np.diff(np.unique(values)).min(initial=np.abs(values).max() + 1)

    def find_sums(cells: np.ndarray) -> tuple[np.ndarray, int]:
        """The rows, and how many classes or groups they sum. Each level of subtotals counts a group's rows again."""
        is_sum = np.isclose(cells, sums[above], 1e-3, 0) & (above != units) & (sizes[above] > 3)
        summed = np.where(is_sum, above, units)
        for times in (2, 3, 4):
            is_sum |= np.isclose((times - 1) * cells, sums[units] - cells, 1e-3, 0) & (sizes[units] >= 2 * times)
        rows = np.flatnonzero(is_sum & (np.abs(values) > 5.5 * step))
        return rows, len(np.unique(summed[rows]))

    # Counts up to 5 add up by chance. If larger ones do, they do so as often when they are moved a little.
    moved = values - np.sign(values) * step * np.ceil(0.01 * np.abs(values) / step)
    rows, n_summed = find_sums(values)
    if n_summed > 3 + np.count_nonzero(sizes > 3) / 10 + 3 * find_sums(moved)[1]:
        problem = f"{table.where(rows[0], column)} is the sum of other rows, and so are {len(rows) - 1:,} more cells."
        if not only_reports:
            raise UsageError(f"{problem} Delete the rows of subtotals.")
        findings.report(findings.Kind.UNUSUAL_DATA, problem)


def codes(table: Table, column: str) -> np.ndarray:
    """float64 `[rows]`: a number for each different text, and NaN for an empty cell."""
    return table.cells[column].rank("dense").to_numpy().astype(np.float64)


def _numbers(table: Table, column: str) -> np.ndarray:
    """A column of categories may look like numbers and not be readable as such. Otherwise, the reader refuses it."""
    try:
        return table.numbers(column)
    except UsageError:
        return codes(table, column)


def _is_row_number(values: np.ndarray) -> bool:
    """Whole numbers that hardly repeat, and that are in order or lie so close that measurements would repeat more."""
    n_repeats, steps = len(values) - len(np.unique(values)), np.diff(values)
    if len(values) < FEWEST_ROWS or not (values == values.round()).all() or n_repeats > len(values) / 20:
        return False
    return bool((steps >= 0).all() or (steps <= 0).all() or len(values) ** 2 > 20 * np.ptp(values) * (1 + n_repeats))


def _sorts(values: np.ndarray, units: np.ndarray) -> bool:
    """Whether sorting by `values` brings the rows of each class or group together."""
    most = len(units) - len(np.unique(units))
    return most > len(units) / 2 and int((np.diff(units[values.argsort()]) == 0).sum()) >= 0.8 * most


def _renames(values: np.ndarray, y: np.ndarray, n_targets: int) -> bool:
    """Whether each value goes with one target and each target with one value, as a class's number and name do."""
    n_values = len(np.unique(values))
    if not max(1, n_targets / 2) < n_values <= len(values) / 2:
        return False
    return len(np.unique(values + 1j * y)) == n_values == len(np.unique(y))


def _rescales(values: np.ndarray, y: np.ndarray, groups: np.ndarray) -> bool:
    """Whether the target only rises with the values, or only falls, as with another unit, a logarithm or a rank.

    Rounding keeps that order, and the noise of an honest measurement doesn't. One cell in 20 may be a mistake. Each
    group may also have a factor of its own, but a group's few rows are in order more easily, so there it is one in 100.
    """
    places = groups.argsort(kind="stable").argsort()
    for (parts, one_in), signed in product(((np.zeros_like(groups), 20), (groups, 100)), (y, -y)):
        order = np.lexsort((signed, values, parts))
        is_step = (np.diff(values[order]) > 0) & (np.diff(parts[order]) == 0)
        slopes = np.diff(signed[order])[is_step] / np.diff(values[order])[is_step]
        # All that grows with time, as meter readings do, rises from row to row. That counts only on a straight line.
        is_telling = (np.abs(np.diff(places[order]))[is_step] > 1) | np.isclose(slopes, np.roll(slopes, 1), 0.01, 0)
        n_rises = np.count_nonzero(slopes > 0)
        if n_rises >= one_in * (1 + np.count_nonzero(slopes < 0)) and is_telling[slopes > 0].mean() > 0.5:
            return True
    return False
