"""CSV files in which users' text stays text."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from meta_exp.base.files import atomic_write
from meta_exp.base.formulas import defuse


def write_csv(rows: Sequence[Mapping[str, Any]], out: Path) -> None:
    """Write UTF-8, atomically. The columns are the rows' keys, and None is an empty field."""
    with atomic_write(out) as file:
        file.write(csv_text(rows).encode(errors="backslashreplace"))  # a file's name needn't be Unicode


def csv_text(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(defuse, columns))
    writer.writerows([defuse(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()
