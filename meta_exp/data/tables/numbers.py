"""From a column of text to numbers, with either decimal mark. An ambiguous spelling is refused, and never guessed."""

from collections.abc import Callable

import numpy as np
import polars as pl

MISSING = ["na", "n/a", "#n/a", "<na>", "n.a.", "nan", "null", "none", "missing", "\\n", "?", ".", "-", "--", "–", "—"]
MISSING += ["#div/0!", "#value!", "#num!", "#ref!"]  # A workbook gives these as empty cells.
# Each decimal mark has the other one as its separator of thousands. Spaces and apostrophes go with both.
OTHER_MARK = {".": ",", ",": "."}
SPELLINGS = {
    mark: rf"^[-+−]?([0-9]*|[1-9][0-9]{{0,2}}([{other}\s'’][0-9]{{3}})+)([{mark}][0-9]*)?([eE][-+]?[0-9]+)?$"
    for mark, other in OTHER_MARK.items()
}
# These aren't read, but they show that a column isn't one of categories: $5, 12 %, 3.5 kg, (7.5) and 7.5-.
DECORATED = r"^[-+−(]?\p{Sc}?\s?[-−]?\d+([.,\s]\d{3})*([.,]\d+)?\s?(\p{Sc}|%|\)|-|\s\p{L}{1,3})?$"
SAMPLE_CELLS = 100_000


def is_numeric(cells: pl.Series) -> bool:
    """A tenth of the filled cells may be something else, or one cell in a short column."""
    values = cells.cast(pl.Float64, strict=False)
    others = cells.filter(values.is_null() & ~_is_missing(cells, values))
    n_numbers, n_others = int(values.is_not_nan().sum()), len(others)
    if n_others:
        n_spelt = int((_parse(others, ",").is_not_null() | others.str.contains(DECORATED)).sum())
        n_numbers, n_others = n_numbers + n_spelt, n_others - n_spelt
    return n_numbers > n_others and n_others <= max(1, (n_numbers + n_others) // 10)


def decimal_mark(table: pl.DataFrame) -> str | None:
    """The mark of the numbers in the first rows, if they leave no doubt."""
    sample = pl.concat(table.head(max(10, SAMPLE_CELLS // table.width)).get_columns())
    point, comma = _parse(sample, ".").is_not_null(), _parse(sample, ",").is_not_null()
    has_points, has_commas = (point & ~comma).any(), (comma & ~point).any()
    return None if has_points == has_commas else "." if has_points else ","


def read_numbers(cells: pl.Series, table_mark: str | None, refuse: Callable[[pl.Series, str], None]) -> np.ndarray:
    """`refuse` gets a mask of bad cells and their problem, and raises if there are any."""
    values = cells.cast(pl.Float64, strict=False)
    refuse(values.is_infinite().fill_null(False), "is infinite. Write a number, or leave the cell empty.")
    is_filled = ~_is_missing(cells, values)
    if table_mark == "," or (is_filled & values.is_null()).any():
        values = _with_either_mark(cells, is_filled, table_mark, refuse)
        refuse(values.is_infinite().fill_null(False), "is too large. Write a smaller number.")
    return values.to_numpy(writable=True)


def _with_either_mark(
    cells: pl.Series, is_filled: pl.Series, table_mark: str | None, refuse: Callable[[pl.Series, str], None]
) -> pl.Series:
    point, comma = _parse(cells, "."), _parse(cells, ",")
    refuse(
        is_filled & point.is_null() & comma.is_null(),
        "isn't a number. Write a plain number, leave the cell empty, or add the column to dataset.categorical.",
    )
    needs_point, needs_comma = point.is_not_null() & comma.is_null(), comma.is_not_null() & point.is_null()
    if needs_point.sum() >= needs_comma.sum():
        refuse(needs_comma, "has a decimal comma, where other cells have a decimal point. Spell them alike.")
    else:
        refuse(needs_point, "has a decimal point, where other cells have a decimal comma. Spell them alike.")
    if needs_point.any() or needs_comma.any():
        return point if needs_point.any() else comma
    # Only cells such as 1,234 are left in doubt. They are read if other columns have that decimal mark.
    is_open = (point != comma).fill_null(False)
    if table_mark:
        is_open &= ~cells.str.contains(table_mark, literal=True).fill_null(False)
    refuse(is_open, "could have a decimal mark or a separator of thousands. Write it as 1234, or as 1.2340.")
    return comma if table_mark == "," else point


def _parse(cells: pl.Series, mark: str) -> pl.Series:
    """The values if `mark` is the decimal mark, with null for a cell that is then no number."""
    dropped = [OTHER_MARK[mark], " ", "\u00a0", "\u2009", "\u202f", "'", "’"]
    plain = cells.str.replace_many([mark, "−", *dropped], [".", "-", *[""] * len(dropped)])
    return plain.cast(pl.Float64, strict=False).set(~cells.str.contains(SPELLINGS[mark]).fill_null(False), None)


def _is_missing(cells: pl.Series, values: pl.Series) -> pl.Series:
    is_missing = cells.is_null() | values.is_nan().fill_null(False)
    if values.null_count() == cells.null_count():
        return is_missing
    return is_missing | cells.str.to_lowercase().is_in(MISSING).fill_null(False)
