"""Dates as people and spreadsheets write them."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from own_tables import write_table

from meta_exp.base.errors import UsageError
from meta_exp.data.tables.table import read_table

MOMENTS = [datetime(2024, 2, 1, 0, 30), datetime(2023, 12, 31, 18, 0), datetime(1975, 3, 4, 12, 45)]


def table_of(tmp_path, cells):
    return read_table(write_table(tmp_path / "a.csv", {"when": cells, "other": "x" * len(cells)}))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%d. %B %Y, %H:%M",
        "%m/%d/%y %H:%M",
        "%d.%m.%y %H:%M",
        "%d%b%Y %H:%M",
        "%Y-%b-%d %H:%M",
    ],
)
def test_each_spelling_gives_the_same_days(tmp_path, form):
    table = table_of(tmp_path, [*(moment.strftime(form) for moment in MOMENTS), "", "NaT"])
    days = [(moment - datetime(1970, 1, 1)).total_seconds() / 86400 for moment in MOMENTS]
    assert table.is_dated("when") and not table.is_dated("other")
    assert table.days("when") == pytest.approx([*days, np.nan, np.nan], abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 3.*day or the month first"),
        (["2024-02-28", "2024-02-30"], "row 3.*isn't a date"),
        (["24-01-31", "24-02-13"], "row 2.*day or the month first"),
        (["1/31/55", "1/31/75"], "row 2.*either century"),
        (["2024-02-28 10:00 EST", "2024-07-28 10:00 EDT"], "row 2.*how far it is from UTC"),
        (["2024-02-28 10:00+02:00", "2024-07-28 10:00"], "row 3.*how far it is from UTC"),
        (["2024-02-28", "soon"], "row 3.*isn't a date"),
    ],
)
def test_a_doubtful_date_is_refused(tmp_path, cells, message):
    with pytest.raises(UsageError, match=message):
        table_of(tmp_path, cells).days("when")


@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%S.%f%z", "%d %b %Y %H:%M:%S.%f %Z"])
def test_a_moment_is_the_same_in_every_zone(tmp_path, form):
    seconds = 1714557600.25
    zones = [timezone(timedelta(hours=hours)) for hours in (0, 2, -9.5, 5.75, -0.5)]
    table = table_of(tmp_path, [datetime.fromtimestamp(seconds, zone).strftime(form) for zone in zones])
    assert table.days("when") * 86400 == pytest.approx([seconds] * 5, abs=1e-3, rel=0)
    assert np.diff(table.days("when", exact=False))[0] == pytest.approx(2 / 24)


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["Jan 1970", "March 1970"], [0, 59]),
        (["1970-01", "1970-03"], [0, 59]),
        (["Sept. 2nd, 1970", "March 1st 1970"], [244, 59]),
        (["6:00", "18:00:00", "12:00 am"], [0.25, 0.75, 0]),
        (["1.2.10", "1.2.11"], None),
        (["12-34-56", "40-47-84"], None),
        (["May", "March"], None),
    ],
)
def test_months_and_times_of_day_are_dates_and_codes_are_not(tmp_path, cells, days):
    table = table_of(tmp_path, cells)
    assert (table.days("when").tolist() if table.is_dated("when") else None) == days
