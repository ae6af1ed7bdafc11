"""From a column of dates or times to numbers of days. An ambiguous spelling is refused, and never guessed."""

from collections.abc import Callable

import numpy as np
import polars as pl

from meta_exp.data.tables.numbers import MISSING

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|t?ember|ober)?\b"
MOMENT = r"^(.*?)(?:(?:^|,? +|t)(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)? *(?:([ap])\.?m\b\.?)? *(.*))?$"
COMPACT = r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)"  # as in 20240131T133000Z
ZONE = r"^(?:z|utc|gmt|(?:utc|gmt)?([-+])(\d\d?):?(\d\d)?)(?: *[(\[].*)?$"
RESPELLINGS = {
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* |(\d)(st|nd|rd|th)\b": "${2}",
    MONTH: "${1}",
    r"^$": "1970-01-01",  # a time of day alone
    r"^(\d{4})[-/](\d\d)$|^(\d\d?)[-/](\d{4})$": "${1}${4}-${2}${3}-01",
    r"^(\d{4})[- ]?w(\d\d?)$": "${1}-w${2}-1",
    **{rf"^(\d{{4}})[- ]?q{n}$|^q{n}[-/ ]?(\d{{4}})$": f"${{1}}${{2}}-{3 * n - 2}-1" for n in (1, 2, 3, 4)},
    r"^([a-z]{3}([- ]\d\d|-)\d\d)$": "1-${1}",
    r"[-,. ]*([a-z]{3})[-,. ]*|\. ": " ${1} ",
    r"[, ]+": " ",
    r"^ | $": "",
}
# Each spelling has its orders of day, month and year. Nobody writes 12.31.2024, and 1.2.10 is a version.
SPELLINGS = {
    r"\d{4}[-./ ]\d\d?[-./ ]\d\d?": ["%Y %m %d"],
    r"\d{4}-w\d\d?-\d": ["%G w%V %u"],
    r"\d\d?[-/]\d\d?[-/]\d{4}": ["%d %m %Y", "%m %d %Y"],
    r"\d\d?[. ]\d\d?[. ]\d{4}": ["%d %m %Y"],
    r"\d\d?/\d\d?/\d\d": ["%d %m %y", "%m %d %y"],
    r"\d\d-\d\d-\d\d": ["%d %m %y", "%m %d %y", "%y %m %d"],
    r"\d\d\.\d\d\.\d\d": ["%d %m %y"],
    r"(\d\d? [a-z]{3}|[a-z]{3} \d\d?) \d{4}|\d{4} [a-z]{3} \d\d?": ["%d %b %Y", "%b %d %Y", "%Y %b %d"],
    r"(\d\d? [a-z]{3}|[a-z]{3} \d\d?) \d\d": ["%d %b %y", "%b %d %y"],
}


def is_dated(cells: pl.Series) -> bool:
    """A tenth of the filled cells may be something else, which `read_days` then names."""
    filled = _filled(cells).drop_nulls()
    sample = filled.gather_every(1 + len(filled) // 1000)
    readings = _readings(sample.str.extract(MOMENT))
    return bool(readings) and pl.select(pl.coalesce(readings)).to_series().count() >= 0.9 * len(sample)


def read_days(cells: pl.Series, refuse: Callable[[pl.Series, str], None], exact: bool) -> np.ndarray:
    """Days since 1970. If `exact`, zones and fractions of a second count. `refuse` is as in `read_numbers`."""
    cells = _filled(cells)
    date, *time, half, zone = cells.str.extract_groups(MOMENT).struct.unnest()
    days, *others = sorted(_readings(date), key=pl.Series.null_count) or [cells.clear(len(cells)).cast(pl.Int32)]
    advice = "Write the column's dates as 2024-01-31 13:30+01:00, or leave it out with dataset.ignore."
    refuse(cells.is_not_null() & days.is_null(), f"isn't a date like the others. {advice}")
    for other in (other for other in others if other.null_count() == days.null_count()):
        refuse((days != other).fill_null(False), f"could have the day or the month first. {advice}")
    is_far = (days.cast(pl.Date).dt.year() >= 2040) & ~date.str.contains(r"\d{4}")
    refuse(is_far.fill_null(False), f"could be of either century. {advice}")
    hours, minutes, seconds, fraction = (part.cast(pl.Float64).fill_null(0) for part in time)
    hours = (hours % 12 + 12 * half.eq_missing("p").cast(pl.Float64)).zip_with(half.is_not_null(), hours)
    if exact:
        sign, *offset = zone.str.extract_groups(ZONE).struct.unnest()
        if zone.fill_null("").filter(cells.is_not_null()).n_unique() > 1:
            is_unknown = cells.is_not_null() & ~zone.str.contains(ZONE).fill_null(False)
            refuse(is_unknown, f"doesn't say how far it is from UTC, and other cells have another zone. {advice}")
        zone_hours, zone_minutes = ((sign + part).cast(pl.Float64).fill_null(0) for part in offset)
        hours, minutes, seconds = hours - zone_hours, minutes - zone_minutes, seconds + fraction
    return (days + (hours + (minutes + seconds / 60) / 60) / 24).to_numpy(writable=True)


def _readings(dates: pl.Series) -> list[pl.Series]:
    """The days in each order that some of the dates could have. Each different date is parsed once."""
    spelt = unique = dates.drop_nulls().unique()
    for pattern, replacement in RESPELLINGS.items():
        spelt = spelt.str.replace_all(pattern, replacement)
    readings: dict[str, pl.Series] = {}
    for spelling, orders in SPELLINGS.items():
        parts = spelt.str.extract(f"^({spelling})$").str.replace_all("[-./]", " ")
        for order in orders if parts.count() else ():
            days = parts.str.to_date(order, strict=False).to_physical()
            readings[order.lower()] = days.fill_null(readings.get(order.lower(), days))
    return [dates.replace_strict(unique, days, default=None) for days in readings.values()]


def _filled(cells: pl.Series) -> pl.Series:
    cells = cells.str.to_lowercase().str.replace(COMPACT, "${1}-${2}-${3}t${4}:${5}:${6}")
    return cells.set(cells.is_in([*MISSING, "nat"]).fill_null(False), None)
