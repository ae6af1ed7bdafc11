"""From a file to its cells. Polars parses each format, and every cell is kept as text."""

import io
import json
import logging
import re
import zipfile
from collections import Counter
from collections.abc import Set
from functools import partial
from itertools import islice
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Column
from meta_exp.data.tables.header import FIRST_ROWS, filled_rows, has_expected_names, split_header
from meta_exp.data.tables.names import plain_name, quote_some
from meta_exp.data.tables.numbers import is_numeric

log = logging.getLogger(__name__)
MAX_BYTES = 2 * 10**9
MAX_COLUMNS = 20_000
MAX_CELLS = 200_000_000
SEPARATORS = "\t;|,"  # The first wins a tie, as commas also occur in numbers and in text.
QUOTED = rb'"(?:[^"]++|"")*+"'
NOT_JSON = rb'("(?:[^"\\\n]++|\\.)*+")|NaN|-?Infinity'  # Strings are matched first, to be left alone.
NUMBERS_IN_A_ROW = r"\s*\S+(\s+([-+.\deE]+|NaN?))+\s*"  # The first cell may be a label.
PANDAS_INDEX = r"Unnamed: 0|__index_level_\d+__"
OTHER_FORMATS = (".xls", ".ods", ".numbers", ".json", ".zip", ".gz", ".pkl", ".feather", ".npy", ".npz", ".arff")
Cells = tuple[pl.DataFrame, np.ndarray]  # a table's cells, and the number of each row


def read_cells(
    path: Path, encoding: str, encoding_key: str, expected: Set[str], sheet: Column, sheet_key: str
) -> Cells:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UsageError(f"{path} isn't a file." if path.exists() else f"{path} doesn't exist.")
    if suffix in OTHER_FORMATS:
        raise UsageError(f"{path}: {suffix} files aren't read. Save the table as .csv, .xlsx, .jsonl or .parquet.")
    if sheet is not None and suffix != ".xlsx":
        raise UsageError(f"{sheet_key}={sheet}: {path} isn't a workbook. Leave the key out.")
    try:
        _refuse_too_large(path, n_bytes=path.stat().st_size)
        if suffix in (".parquet", ".pq"):
            return _from_records(path, expected, _read_parquet(path))
        if suffix in (".jsonl", ".ndjson"):
            return _from_records(path, expected, *_read_json_lines(path, _read_text(path, encoding, encoding_key)))
        if suffix == ".xlsx":
            grid = _read_sheet(path, sheet, sheet_key)
        else:
            grid = _read_csv(path, _read_text(path, encoding, encoding_key), expected)
        return _table(path, *split_header(path, _as_text(grid), expected))
    except OSError as error:
        raise UsageError(f"{path} can't be read ({error.strerror or error}).") from error
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{path} is damaged, or isn't a {suffix or 'CSV'} file ({reason}). Save it again.") from error


def _refuse_too_large(path: Path, n_bytes: int = 0, n_rows: int = 0, n_columns: int = 0) -> None:
    sizes = {"bytes": n_bytes, "columns": n_columns, "cells": n_rows * n_columns}
    for (unit, size), limit in zip(sizes.items(), (MAX_BYTES, MAX_COLUMNS, MAX_CELLS), strict=True):
        if size > limit:
            raise UsageError(f"{path} holds {size:,} {unit}, and the limit is {limit:,}. Use a part of the table.")


def _read_text(path: Path, encoding: str, key: str) -> bytes:
    """The text as UTF-8, with Unix line ends."""
    advice = (
        f'Save it as "CSV UTF-8", or name its encoding: {key}=cp1252 for Excel\'s plain CSV in western Europe and '
        f'America, or {key}=utf-16 for its "Unicode Text".'
    )
    try:
        text = path.read_text(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise UsageError(f"{key}={encoding} isn't an encoding. Try utf-8, cp1252 or utf-16.") from None
    except UnicodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else 1
        raise UsageError(f"{path}, line {line}, isn't {encoding.upper()} text. {advice}") from None
    if b"\0" in text:
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        raise UsageError(f"{path}, line {line}, has a zero byte, so it isn't {encoding.upper()} text. {advice}")
    return text


def _read_csv(path: Path, text: bytes, expected: Set[str]) -> pl.DataFrame:
    """Every row, with titles and empty ones, so that a row's place gives its number."""
    separator = _find_separator(text, expected)
    if separator == " ":  # Numbers are padded, so that their columns line up.
        text = re.sub(rb"(?m)^ | $", b"", re.sub(rb"  +", b" ", text))
    text = _with_strict_quotes(path, text, separator.encode())
    width = 1 + max((line.count(separator.encode()) for line in io.BytesIO(re.sub(QUOTED, b"", text))), default=0)
    _refuse_too_large(path, n_rows=text.count(b"\n"), n_columns=width)
    header = separator.join(map(str, range(width + 1)))  # With one column, Polars would skip empty rows.
    return pl.read_csv(header.encode() + b"\n" + text, separator=separator, infer_schema=False)


def _find_separator(text: bytes, expected: Set[str]) -> str:
    """The separator that divides most of the first lines alike."""
    start = b"".join(islice((line for line in io.BytesIO(text) if line.strip()), FIRST_ROWS)).decode()
    # Quoted text may hold separators and line breaks, so only its first word is kept.
    unquoted = re.sub(r'(?<![^\s,;|])"([\w ]*+)(?:[^"]++|"")*+"', r"\1", start)
    lines = [line for line in unquoted.split("\n") if line.strip() and not line.startswith("sep=")]

    def agreement(separator: str) -> int:
        divided = [line for line in lines if separator in line]
        if any(has_expected_names(line.split(separator), expected) for line in divided):
            return FIRST_ROWS + 1
        if not divided:
            return 0
        # Below a line without the separator, these are a single column of sentences or of decimal commas.
        is_rare, is_punctuation = 2 * len(divided) <= len(lines), re.search(r"[,;] |^[-\d.]+,\d+$", divided[0])
        if separator not in lines[0] and (is_rare or is_punctuation):
            return 0
        return max(Counter(line.count(separator) for line in divided).values())

    if agreement(separator := max(SEPARATORS, key=agreement)):
        return separator
    is_spaced = min((len(line.split()) for line in lines), default=0) > 2 and re.fullmatch(NUMBERS_IN_A_ROW, lines[-1])
    return " " if is_spaced else "\x1f"  # No text has this control character, so each line is one cell.


def _with_strict_quotes(path: Path, text: bytes, separator: bytes) -> bytes:
    """Polars misreads quotes that don't enclose a whole cell, as in `5" nail` and `a, "b"`, so these are respelt."""
    if b'"' not in text:
        return text
    ends = re.escape(separator) + rb"\n"
    at_start, at_end = rb"(?<![^%b])" % ends, rb"(?![^%b])" % ends
    # Most programs write TSV without quoting. If every line is a whole row, a quote can't reach beyond its cell.
    tabs = Counter(line.count(b"\t") for line in io.BytesIO(text if separator == b"\t" else b"") if line.strip())
    quoted = rb'"(?:[^"\t\n]++|"")*+"' if (is_plain := len(tabs) == 1) else QUOTED
    if not tabs and re.fullmatch(rb'(?:[^"]*+%b%b%b)*+[^"]*+' % (at_start, QUOTED, at_end), text):
        return text

    def respell(cell: re.Match[bytes]) -> bytes:
        if cell[1] and tabs and b"\n" in cell[1]:
            lines = text[text.rfind(b"\n", 0, cell.start()) + 1 : text.find(b"\n", cell.end())].split(b"\n")
            is_open = {line.count(b"\t") for line in lines} == {tabs.most_common(1)[0][0]}
        else:
            is_open = not (cell[1] or is_plain) and cell[2].startswith(b'"') and cell[2].count(b'"') % 2 == 1
        if is_open:
            line = text.count(b"\n", 0, cell.start()) + 1
            raise UsageError(f"{path}, line {line}, has a quote that isn't closed in its row. Close it, or delete it.")
        return cell[1] or b'"%b"' % cell[2].replace(b'"', b'""')

    return re.sub(rb'%b *+(?:(%b) *+%b|([^"%b]*+"[^%b]*+))' % (at_start, quoted, at_end, ends, ends), respell, text)


def _read_sheet(path: Path, name: Column, key: str) -> pl.DataFrame:
    with zipfile.ZipFile(path) as archive:
        _refuse_too_large(path, n_bytes=sum(member.file_size for member in archive.infolist()))
    book = fastexcel.read_excel(path.read_bytes())
    load = partial(book.load_sheet, header_row=None, skip_rows=0)
    if name is None:  # Hidden and empty sheets can't be meant.
        sheets = (load(each, n_rows=1) for each in book.sheet_names)
        names = [sheet.name for sheet in sheets if sheet.visible == "visible" and sheet.width] or book.sheet_names[:1]
        if len(names) > 1:
            raise UsageError(f"{path} has the sheets {quote_some(names, 30)}. Say which to read: {key}=NAME")
        name = names[0]
    elif (name := str(name)) not in book.sheet_names:
        raise UsageError(f"{key}={name}: {path} has no such sheet. It has {quote_some(book.sheet_names, 30)}.")
    sheet = load(name, dtypes="string")
    _refuse_too_large(path, n_rows=sheet.height, n_columns=sheet.width)
    if not sheet.height:
        raise UsageError(f"{path} is empty.")
    texts = sheet.to_polars()
    del sheet  # It is much larger than its cells.
    # As text, a number is rounded to nine decimals, so the sheet is also read as numbers.
    return pl.DataFrame(
        exact.cast(pl.String).zip_with((text.cast(pl.Float64, strict=False) != exact).fill_null(False), text)
        for text, exact in zip(texts, load(name, dtypes="float").to_polars(), strict=True)
    )


def _read_parquet(path: Path) -> pl.DataFrame:
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    _refuse_too_large(path, n_rows=scan.select(pl.len()).collect().item(), n_columns=len(scan.collect_schema()))
    return scan.collect()


def _read_json_lines(path: Path, text: bytes) -> tuple[pl.DataFrame, np.ndarray]:
    """The records, and the line of each."""
    row_numbers = np.flatnonzero([not line.isspace() for line in io.BytesIO(text)]) + 1
    if not len(row_numbers):
        raise UsageError(f"{path} is empty.")
    if b"NaN" in text or b"Infinity" in text:  # Python writes these, although JSON has neither.
        text = re.sub(NOT_JSON, lambda match: match[1] or (b"null" if match[0] == b"NaN" else b'"inf"'), text)
    try:
        records = pl.read_ndjson(text, infer_schema_length=None)
    except pl.exceptions.PolarsError:  # Either a line is bad, and Polars doesn't say which, or the types vary.
        is_list: dict[str, bool] = {}
        for number, line in zip(row_numbers, filter(bytes.strip, io.BytesIO(text)), strict=True):
            try:
                for key, value in json.loads(line).items():
                    is_list[key] = is_list.get(key, True) and isinstance(value, list | None)
            except (ValueError, AttributeError) as error:
                problem = getattr(error, "msg", "it isn't in braces")
                raise UsageError(f"{path}, line {number}, isn't one JSON object ({problem}).") from None
        records = pl.read_ndjson(
            text, schema={key: pl.List(pl.String) if each else pl.String for key, each in is_list.items()}
        )
    _refuse_too_large(path, n_rows=records.height, n_columns=records.width)
    return records, row_numbers


def _from_records(
    path: Path, expected: Set[str], records: pl.DataFrame, row_numbers: np.ndarray | None = None
) -> Cells:
    """A table from a format that has names and types of its own."""
    columns: list[pl.Series] = []
    unread = []
    for column in records:
        inner = column.dtype.inner if isinstance(column.dtype, pl.List | pl.Array) else None
        lists = column.cast(pl.List(inner)) if inner and (inner.is_numeric() or inner == pl.String) else None
        if lists is not None and plain_name(column.name) in expected:  # `Table.labels` refuses a list of several.
            joined = lists.cast(pl.List(pl.String)).list.join("', '")
            columns.append(joined.zip_with(lists.list.len() < 2, "['" + joined + "']").alias(column.name))
        elif lists is not None and is_numeric(lists.drop_nulls().head(FIRST_ROWS).explode().cast(pl.String)):
            length = int(lists.list.len().fill_null(0).to_numpy().max(initial=0))
            _refuse_too_large(path, n_rows=records.height, n_columns=len(columns) + length)
            columns += [lists.list.get(i, null_on_oob=True).alias(f"{column.name}[{i}]") for i in range(length)]
        elif column.dtype.is_nested() or column.dtype == pl.Binary:
            unread.append(column.name)
        else:
            columns.append(column.dt.to_string() if column.dtype.is_temporal() else column)
    if unread:
        log.warning("%s: these columns hold objects, bytes or lists, and aren't read: %s", path, quote_some(unread))
    if not columns:
        raise UsageError(f"{path} has no column of text or numbers.")
    cells = pl.DataFrame({str(place): column for place, column in enumerate(columns)}).fill_nan(None)
    row_numbers = np.arange(1, records.height + 1) if row_numbers is None else row_numbers
    return _table(path, [column.name.strip() for column in columns], _as_text(cells), row_numbers)


def _as_text(cells: pl.DataFrame) -> pl.DataFrame:
    """Columns are replaced one by one, which takes half the memory of doing all at once."""
    for place in range(cells.width):
        column = cells.to_series(place).cast(pl.String).str.strip_chars()
        cells.replace_column(place, column.set(column.eq_missing(""), None))
    return cells


def _table(path: Path, names: list[str], cells: pl.DataFrame, row_numbers: np.ndarray) -> Cells:
    """Name the columns, and leave out an index column and empty rows."""
    columns: list[pl.Series] = []
    uses = Counter[str]()
    for place, (name, column) in enumerate(zip(names, cells, strict=True)):
        is_index = re.fullmatch(PANDAS_INDEX, name) or (not name and not columns)
        if not is_index and (name or column.count()):
            name = name or f"column {place + 1}"
            uses[name] += 1
            columns.append(column.alias(name if uses[name] == 1 else f"{name} ({uses[name]})"))
    cells = pl.DataFrame(columns)
    if not columns or not (is_filled := filled_rows(cells)).any():
        raise UsageError(f"{path} has no rows below its header.")
    if not is_filled.all():
        cells, row_numbers = cells.filter(pl.Series(is_filled)), row_numbers[is_filled]
    return cells, row_numbers
