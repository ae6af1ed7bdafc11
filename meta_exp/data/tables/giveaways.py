"""Cells that were computed from the answers, and would make any method look good, or bad."""

from collections.abc import Sequence

import numpy as np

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
        if is_numeric and _is_row_number(values) and any(_sorts(values, each) for each in (units, y)):
            found[name] = "numbers the rows in the order of their classes or groups"
        elif len(rows) >= FEWEST_ROWS and (
            _renames(values[rows], y[rows], len(np.unique(y[sample])))
            or (is_numeric and not has_classes and _rescales(values[rows], y[rows]))
        ):
            found[name] = "restates the target"
    return found


def refuse_subtotals(table: Table, column: str, values: np.ndarray, units: np.ndarray) -> None:
    """Refuse a column in which most classes or groups have a row with their sum, among their own rows or below them."""
    units, values = np.nan_to_num(units).astype(int), np.nan_to_num(values)
    sums, sizes = np.bincount(units, values), np.bincount(units, values != 0)
    above = np.roll(units, 1)
    is_below = np.isclose(values, sums[above], 1e-3, 0) & (above != units)
    summed = np.where(is_below, above, units)
    is_sum = (is_below | np.isclose(values, sums[units] - values, 1e-3, 0)) & (sizes[summed] > 3)
    rows = np.flatnonzero(
        is_sum & ((np.abs(values) > 5) | (values != values.round()))
    )  # Small counts add up by chance.
    if len(np.unique(summed[rows])) > max(2, np.count_nonzero(sizes > 3) / 2):
        raise UsageError(
            f"{table.where(rows[0], column)} is the sum of other rows, and so are {len(rows) - 1:,} more cells of the "
            "column. Delete the rows of subtotals."
        )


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
    """Whole numbers that never repeat, and that are in order or lie so close that measurements would repeat."""
    if len(values) < FEWEST_ROWS or not (values == values.round()).all() or len(np.unique(values)) < len(values):
        return False
    return len(np.unique(np.sign(np.diff(values)))) == 1 or len(values) ** 2 > 20 * np.ptp(values)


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


def _rescales(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether the target only rises with the values, or only falls, as with another unit, a logarithm or a rank.

    Rounding keeps that order, and the noise of an honest measurement doesn't. A few cells may be mistakes.
    """
    for signed in (y, -y):
        order = np.lexsort((signed, values))
        steps = np.diff(signed[order])[np.diff(values[order]) > 0]
        if (n_rises := np.count_nonzero(steps > 0)) >= FEWEST_ROWS and np.count_nonzero(steps < 0) <= n_rises / 20:
            return True
    return False
