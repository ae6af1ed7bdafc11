"""Finding the table in a grid of cells, which may also hold titles, empty rows and repeats of the header."""

import logging
from collections.abc import Iterable, Set
from pathlib import Path

import numpy as np
import polars as pl

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.data.tables.names import plain_name

log = logging.getLogger(__name__)
FIRST_ROWS = 100  # The separator and the header are found from these.


def split_header(path: Path, grid: pl.DataFrame, expected: Set[str]) -> tuple[list[str], pl.DataFrame, np.ndarray]:
    """The columns' names, the cells below them, and the number of each of those rows. `grid` starts at row 1.

    `expected` has likely names of columns, as `plain_name` spells them.
    """
    places = np.flatnonzero(filled_rows(grid))[:FIRST_ROWS]
    if not len(places):
        raise UsageError(f"{path} is empty.")
    rows = grid[places].rows()
    index = _find_header(rows, places, expected)
    header = int(places[index])
    if _is_example(path, header + 1, rows[index:]):
        names = [str(place + 1) if grid[:, place].count() else "" for place in range(grid.width)]
        _report_longer_rows(path, grid, rows[index])
        return names, grid.slice(header), np.arange(header, grid.height) + 1

    width = max(place for place, name in enumerate(rows[index], 1) if name)
    names, cells = [name or "" for name in rows[index][:width]], grid.slice(header + 1)
    row_numbers = np.arange(header + 1, grid.height) + 1
    if width < grid.width and (is_too_long := filled_rows(cells[:, width:])).any():
        raise UsageError(
            f"{path}, row {row_numbers[is_too_long][0]}, has more cells than the header in row {header + 1}. "
            "Give every column a name, and put quotes around text that holds the separator."
        )
    # Joined files repeat the header. In a single column, the same word may well be an example.
    if width > 1 and (repeats := _repeats(names, cells)).any():
        cells, row_numbers = cells.filter(~repeats), row_numbers[~repeats.to_numpy()]
    return names, cells[:, :width], row_numbers


def has_expected_names(row: Iterable[str | None], expected: Set[str]) -> bool:
    """Names that are numbers don't count, as an example may well hold them."""
    return sum(name in expected and not name.isdigit() for name in {plain_name(cell) for cell in row if cell}) > 1


def filled_rows(cells: pl.DataFrame) -> np.ndarray:
    """Which rows have any cell."""
    return cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().to_numpy()


def _report_longer_rows(path: Path, grid: pl.DataFrame, first: tuple[str | None, ...]) -> None:
    """Without a header nothing says how long a row should be. One further cell may just be a gap in the first row."""
    width = 1 + max(place for place, cell in enumerate(first, 1) if cell is not None)
    if width < grid.width and (is_longer := filled_rows(grid[:, width:])).any():
        findings.report(
            findings.Kind.UNUSUAL_DATA,
            f"{path}, row {is_longer.argmax() + 1}, is longer than the first. Every row is read whole, and the shorter "
            "ones count as having gaps, so a row's length alone may tell its class.",
        )


def _find_header(rows: list[tuple[str | None, ...]], places: np.ndarray, expected: Set[str]) -> int:
    """Which of the first filled rows is the header. `places` has their places among all rows."""
    for index, row in enumerate(rows):
        if expected and has_expected_names(row, expected):
            return index
    if len(_numbers(rows[0])) > 1:  # This is no title, however short it is.
        return 0
    filled = np.array([[cell is not None for cell in row] for row in rows])
    in_use = filled[len(rows) // 2 :].mean(0) >= 0.5
    filled = filled[:, in_use] if in_use.any() else filled
    is_complete = filled[:, 1:].all(1)  # Pandas gives its index, the first column, no name.
    is_note = np.array([next(filter(None, row)).endswith(":") for row in rows]) & (filled.sum(1) <= 2)
    # Rows above an empty row are titles, unless one of them is as wide as the table.
    first_complete = int(np.argmax(is_complete & ~is_note))
    gaps = np.flatnonzero(np.diff(places[: first_complete + 1]) > 1)
    start = int(gaps[-1]) + 1 if len(gaps) else 0
    is_wide = (is_complete | (filled.mean(1) > 0.5)) & ~is_note
    return start + int(np.argmax(is_wide[start:]))


def _is_example(path: Path, number: int, rows: list[tuple[str | None, ...]]) -> bool:
    """Whether the first of `rows` is no header after all. Years or wavelengths may be one, and they rise."""
    if not len(values := _numbers(rows[0])):
        return False
    if values[0] in (0, 1) and (np.diff(values) == 1).all():
        log.info("%s: row %d counts the columns, so it is read as the header.", path, number)
        return False
    first_rises, *others_rise = ((np.diff(_numbers(row)) > 0).all() for row in rows)
    if first_rises and others_rise and not any(others_rise):
        raise UsageError(
            f"{path}, row {number}, holds rising numbers, so it could be the header or an example. "
            "Add a row of names above it, or give one of its columns a name that isn't a number."
        )
    log.info("%s has no header, so its columns are called 1, 2, 3 and so on.", path)
    return True


def _numbers(row: tuple[str | None, ...]) -> np.ndarray:
    """The row's filled cells if all of them are numbers, and otherwise nothing."""
    try:
        return np.array([float(cell.replace(",", ".")) for cell in row if cell])
    except ValueError:
        return np.empty(0)


def _repeats(names: list[str], cells: pl.DataFrame) -> pl.Series:
    is_repeat = pl.repeat(True, cells.height, eager=True)
    for name, column in zip(names, cells, strict=False):
        if name and is_repeat.any():
            is_repeat &= column.str.strip_chars_start("\ufeff").str.to_lowercase().eq_missing(name.lower())
    return is_repeat
