"""The columns that say something about a row, such as its label or its split, in any table of examples."""

from collections.abc import Callable
from functools import partial

import numpy as np

from meta_exp.base.ranges import Column
from meta_exp.data.listing import split_named
from meta_exp.data.tables.table import Table


def sheet_key(labelled: bool) -> str:
    """The key of meta-predict that names the sheet of the support set, or of the queries."""
    return "support_sheet" if labelled else "query_sheet"


def row_namer(table: Table) -> Callable[[int], str]:
    """The `where` of a table's `LabelledExamples`. It doesn't keep the cells in memory, and can be pickled."""
    return partial(_name_row, table.row_numbers)


def shown_columns(table: Table) -> dict[str, list[str]]:
    return table.cells.fill_null("").to_dict(as_series=False)


def labels_in(table: Table, column: str, is_required: bool) -> list[str]:
    """Unless the labels are required, a missing one is the empty string."""
    return table.labels(column) if is_required else table.cells[column].fill_null("").to_list()


def find_split_column(table: Table, given: Column) -> str | None:
    """A column called "set" may be an ordinary feature, so it counts only if its first cell names a split."""
    if found := table.find(given, "dataset.split", ("split",)):
        return found
    found = table.find(None, "dataset.split", ("set", "subset", "partition"))
    return found if found and split_named(table.cells[found][0] or "") else None


def _name_row(numbers: np.ndarray, place: int) -> str:
    return f"row {numbers[place]}"
