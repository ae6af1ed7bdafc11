"""Dates as people and spreadsheets write them."""

from datetime import datetime

import numpy as np
import pytest
from own_tables import write_table

from meta_exp.base.errors import UsageError
from meta_exp.data.tables.table import read_table

MOMENTS = [datetime(2024, 2, 1, 0, 30), datetime(2023, 12, 31, 18, 0), datetime(1969, 3, 4, 12, 45)]


def table_of(tmp_path, cells):
    return read_table(write_table(tmp_path / "a.csv", {"when": cells, "other": "x" * len(cells)}))


@pytest.mark.parametrize(
    "form", ["%Y-%m-%dT%H:%M:%S.%fZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p"]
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
        (["2024-02-28", "soon"], "row 3.*isn't a date"),
    ],
)
def test_a_doubtful_date_is_refused(tmp_path, cells, message):
    with pytest.raises(UsageError, match=message):
        table_of(tmp_path, cells).days("when")
