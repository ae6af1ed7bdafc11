"""From a column of dates to numbers of days. An ambiguous order of day and month is refused, and never guessed."""

from collections.abc import Callable

import numpy as np
import polars as pl

from meta_exp.data.tables.numbers import MISSING

DATE = r"^(\d{4}[-./]\d\d?[-./]\d\d?|\d\d?[-./]\d\d?[-./]\d{4})(?:[T ](\d\d?):(\d\d)(?::(\d\d))?.*)?$"
ORDERS = ("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y")


def is_dated(cells: pl.Series) -> bool:
    """A tenth of the filled cells may be something else, which `read_days` then names."""
    filled = _filled(cells).drop_nulls()
    return len(filled) > 0 and filled.str.contains(DATE).sum() >= 0.9 * len(filled)


def read_days(cells: pl.Series, refuse: Callable[[pl.Series, str], None]) -> np.ndarray:
    """Days since 1970, with the time as a fraction. A time zone is ignored. `refuse` is as in `read_numbers`."""
    cells = _filled(cells)
    date, *time = cells.str.extract_groups(DATE).struct.unnest()
    orders = ORDERS[:2] if date.str.contains(".", literal=True).any() else ORDERS  # Nobody writes 12.31.2024.
    date = date.str.replace_all("[./]", "-")
    year_first = date.str.contains(r"^\d{4}")
    readings = [date.str.to_date(order, strict=False).set(year_first != (order == ORDERS[0]), None) for order in orders]
    days, second, *_ = sorted((reading.to_physical() for reading in readings), key=pl.Series.null_count)
    advice = "Write the column's dates as 2024-01-31, or leave it out with dataset.ignore."
    refuse(cells.is_not_null() & days.is_null(), f"isn't a date like the others. {advice}")
    if second.null_count() == days.null_count():
        refuse((days != second).fill_null(False), f"could have the day or the month first. {advice}")
    hours, minutes, seconds = (part.cast(pl.Float64).fill_null(0) for part in time)
    is_pm, is_am = (cells.str.contains(rf"(?i){half}\.?m\.?$").fill_null(False) for half in "pa")
    hours = (hours % 12 + 12 * is_pm.cast(pl.Float64)).zip_with(is_pm | is_am, hours)
    return (days + (hours + (minutes + seconds / 60) / 60) / 24).to_numpy(writable=True)


def _filled(cells: pl.Series) -> pl.Series:
    return cells.set(cells.str.to_lowercase().is_in([*MISSING, "nat"]).fill_null(False), None)
