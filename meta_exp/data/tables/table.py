"""The one reader of users' tables: CSV, TSV, JSON Lines, Parquet and Excel files.

Polars is imported only once a table is read. It is slow to import, and a forked process can't use its threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Split
from meta_exp.data.listing import KEEP_LABELS, as_seen, clashes, split_named
from meta_exp.data.tables.names import as_id, as_whole, lists_of_labels, plain_name, quote_some

if TYPE_CHECKING:
    import polars as pl


def read_table(
    path: Path,
    encoding: str = "utf-8",
    encoding_key: str = "dataset.encoding",
    *,
    expected: Sequence[str] = (),
    sheet: Column = None,
    sheet_key: str = "dataset.sheet",
) -> Table:
    """Read a table. docs/files.md describes the formats and their limits.

    Args:
        path: The file. Its suffix gives the format, and a file with an unknown suffix is read as CSV.
        encoding: The encoding of a text file.
        encoding_key: The config key that sets `encoding`, for the message when the encoding is wrong.
        expected: Likely names of columns. A row with two of them is the header, whatever stands above it.
        sheet: The sheet of a workbook that has several.
        sheet_key: The config key that sets `sheet`.
    """
    from meta_exp.data.tables.formats import read_cells

    return Table(
        path := Path(path), *read_cells(path, encoding, encoding_key, {*map(plain_name, expected)}, sheet, sheet_key)
    )


@dataclass(frozen=True, eq=False)
class Table:
    """A file's cells as text, and the ways to read a column. Each error names the file, the row and the column.

    Attributes:
        cells: Every column as stripped text, with null for an empty cell. Titles and empty rows are left out.
        row_numbers: `[rows]`, the number that each row of `cells` has in a spreadsheet.
        exact_labels: Whether labels and groups are taken as written, however doubtful they look.
    """

    path: Path
    cells: pl.DataFrame
    row_numbers: np.ndarray
    exact_labels: bool = False

    @cached_property
    def names(self) -> list[str]:
        """The header. The second column that is called "id" has the name "id (2)"."""
        return self.cells.columns

    def __len__(self) -> int:
        return len(self.row_numbers)

    def where(self, row: int, column: str | None = None) -> str:
        """The place of a row of `cells`, counted from 0, as in 'pupils.csv, row 17, column "age"'."""
        return f"{self.path}, row {self.row_numbers[row]}" + (f', column "{column}"' if column else "")

    def find(self, given: Column, key: str, usual: Sequence[str] = ()) -> str | None:
        """The column that the user has `given` as the config key `key`, or else the one with a `usual` name, if any.

        Letter case, spaces and punctuation matter only where they tell columns apart. `usual[0]` wins over the rest.
        """
        if given is None:
            found = self._called(usual[:1]) or self._called(usual)
        elif not (found := [str(given)] if str(given) in self.names else self._called([str(given)])):
            raise UsageError(f"{key}={given}: {self.path} has no such column. It has {quote_some(self.names, 30)}.")
        if found and f"{found[0]} (2)" in self.names:
            raise UsageError(f'{self.path} has two columns called "{found[0]}". Rename one of them.')
        if len(found) > 1:
            raise UsageError(f"{self.path}: the columns {quote_some(found)} could each be meant. Set {key} to one.")
        return found[0] if found else None

    def texts(self, column: str) -> list[str]:
        """The cells of a column, none of which may be empty."""
        cells = self.cells[column]
        self._refuse(column, cells.is_null(), "is empty. Fill it in, or delete the row.")
        return cells.to_list()

    def labels(self, column: str) -> list[str]:
        """Each row's class. Several labels in a cell are refused, and so are two spellings of one label."""
        labels = self.texts(column)
        if self.exact_labels:
            return labels
        several = self.cells[column].is_in(lists_of_labels(set(labels)))
        self._refuse(column, several, f"holds several labels, but an example has one. Keep one. {KEEP_LABELS}")
        return self._spelt_alike(column, labels)

    def groups(self, column: str) -> list[str]:
        """Each row's group. If the column has both 41 and 41.0, they are the group 41."""
        known = set(names := self.texts(column))
        if self.exact_labels:
            return names
        twins = {name: whole for name in known if (whole := as_id(name)) in known}
        return self._spelt_alike(column, [twins.get(name, name) for name in names])

    def splits(self, column: str) -> list[Split]:
        """Each row's split. Spellings such as "Training" and "dev" are understood."""
        texts = self.texts(column)
        known = {text: split for text in set(texts) if (split := split_named(text))}
        is_unknown = np.array([text not in known for text in texts])
        self._refuse(column, is_unknown, "isn't a split. Write train, val or test.")
        return [known[text] for text in texts]

    def is_numeric(self, column: str) -> bool:
        """Whether nearly all the filled cells are meant as numbers. If so, `numbers` names those that aren't."""
        from meta_exp.data.tables.numbers import is_numeric

        return is_numeric(self.cells[column])

    def numbers(self, column: str) -> np.ndarray:
        """float64 `[rows]`, with NaN for a missing value. The decimal mark may be a point or a comma."""
        from meta_exp.data.tables.numbers import read_numbers

        return read_numbers(self.cells[column], self._decimal_mark, partial(self._refuse, column))

    def is_dated(self, column: str) -> bool:
        """Whether nearly all the filled cells are dates or times."""
        from meta_exp.data.tables.dates import is_dated

        return is_dated(self.cells[column])

    def days(self, column: str, exact: bool = True) -> np.ndarray:
        """float64 `[rows]`: a column of dates as days since 1970 in UTC, with NaN for a missing one."""
        from meta_exp.data.tables.dates import read_days

        return read_days(self.cells[column], partial(self._refuse, column), exact)

    @cached_property
    def _decimal_mark(self) -> str | None:
        from meta_exp.data.tables.numbers import decimal_mark

        return decimal_mark(self.cells)

    def _spelt_alike(self, column: str, labels: list[str]) -> list[str]:
        for key, problem in ((as_seen, "look the same, but are spelt differently"), (as_whole, "are the same number")):
            if twins := clashes(set(labels), key):
                both = " and ".join(f"{label!a} (row {self.row_numbers[labels.index(label)]})" for label in twins[0])
                others = f" The column has {len(twins):,} such pairs." * (len(twins) > 1)
                raise UsageError(
                    f'{self.path}, column "{column}": these {problem}: {both}. Spell them alike.{others} ' + KEEP_LABELS
                )
        return labels

    def _called(self, names: Sequence[str]) -> list[str]:
        wanted = set(map(plain_name, names))
        return [name for name in self.names if plain_name(name) in wanted]

    def _refuse(self, column: str, is_bad: pl.Series | np.ndarray, problem: str) -> None:
        """Name the first bad cell, and the rows of the others."""
        if not is_bad.any():
            return
        first, *others = np.flatnonzero(np.asarray(is_bad)).tolist()
        cell = self.cells[column][first]
        shown = "the cell" if cell is None else repr(cell if len(cell) <= 60 else cell[:60] + "…")
        also = f" The same goes for row{'s' * (len(others) > 1)} {name_some(self.row_numbers[others])}."
        raise UsageError(f"{self.where(first, column)}: {shown} {problem}{also if others else ''}")
