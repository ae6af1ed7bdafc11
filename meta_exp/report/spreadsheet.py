"""CSV files in which users' text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from meta_exp.runs.folder import atomic_write

FORMULA_START = re.compile(r"\s*[=+\-@]")
SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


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


def defuse(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = str(value)
    return f"'{text}" if FORMULA_START.match(text) and not SIGNED_NUMBER.fullmatch(text) else value
