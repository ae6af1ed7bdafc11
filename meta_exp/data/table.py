"""Reading a CSV file of path, label and optionally split, as a spreadsheet saves it."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from meta_exp.data.listing import SPLIT_NAMES, Listing, list_folder, name_some
from meta_exp.errors import UsageError
from meta_exp.ranges import Split

# A column's own name wins over the others that it may have.
COLUMNS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "label": ("label", "class", "classname", "category"),
    "split": ("split", "set", "subset"),
}
DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
MAX_BYTES = 10**9


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def list_images(path: Path) -> Listing:
    """Labelled images, from a folder or a CSV file."""
    if not path.exists():
        raise UsageError(f"{path} doesn't exist. Name a folder of class folders, or a CSV file.")
    listing = list_folder(path) if path.is_dir() else list_table(path, path.parent)
    if twins := _clashes(listing.files, _as_seen):
        pairs = name_some(" and ".join(map(ascii, group)) for group in twins)
        raise UsageError(f"{path}: these labels look the same, but are spelt differently: {pairs}. Spell them alike.")
    if alike := [" and ".join(group) for group in _clashes(listing.files, str.casefold)]:
        listing.notes.append(f"These labels differ only in letter case, and are separate classes: {name_some(alike)}")
    return listing


def list_table(file: Path, image_folder: Path) -> Listing:
    """Relative paths start at `image_folder`. All bad rows are named at once."""
    text = _read_text(file)
    header = _find_header(file, text)
    columns = _find_columns(file, header)
    listing, problems, repeats = Listing(), [], []
    seen: dict[str, tuple[int, str, Split | None]] = {}
    try:
        for line, cells in _rows(text, header.delimiter, after=header.line):
            if not any(cells) or _is_header(cells, header):
                continue
            row = {name: cells[place] if place < len(cells) else "" for name, place in columns.items()}
            if any(cells[len(header.names) :]):
                problems.append(f"line {line} has more cells than the header. Quote text with a {header.delimiter!r}")
            elif problem := _explain_row(row):
                problems.append(f"line {line} {problem}")
            else:
                path = os.path.normpath(os.path.join(image_folder, row["path"].replace("\\", "/")))  # noqa: PTH118
                entry = (line, row["label"], SPLIT_NAMES.get(row.get("split", "").lower()))
                first = seen.setdefault(path, entry)
                if first is entry:
                    listing.add(row["label"], [path], entry[2])
                elif first[1:] == entry[1:]:
                    repeats.append(line)
                else:
                    problems.append(f"lines {first[0]} and {line} give {row['path']} two labels or splits. Keep one")
    except csv.Error as error:
        problems.append(str(error))
    if problems or not listing.files:
        raise UsageError(f"{file}: " + name_some(problems or ["it has no rows below its header."], 20, "\n  "))
    if repeats:
        listing.notes.append(f"Left out, as repeats of earlier rows: lines {name_some(repeats)}")
    if unused := [name for place, name in enumerate(header.names) if name and place not in columns.values()]:
        listing.notes.append(f"Columns that aren't read: {name_some(unused)}")
    return listing


def _read_text(file: Path) -> str:
    try:
        if not file.is_file() or file.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file} isn't a CSV file of at most {MAX_BYTES / 1e9:.0f} GB.")
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f'{file} isn\'t UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from None
    except OSError as error:
        raise UsageError(f"{file} can't be read ({error.strerror}).") from error


def _rows(text: str, delimiter: str, after: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The rows below line `after`, each with the line that it starts on."""
    reader = csv.reader(islice(io.StringIO(text), after, None), delimiter=delimiter, skipinitialspace=True)
    line = after + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = after + reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line} can't be read ({error}). Look for a quote that isn't closed") from None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _is_header(cells: list[str], header: Header) -> bool:
    """Joined files repeat it."""
    return all(_plain(cell) == name for cell, name in zip(cells, header.names, strict=False)) and len(cells) > 1


def _find_header(file: Path, text: str) -> Header:
    """The first line that names a path and a label column, and the delimiter with which it does."""
    for line, content in enumerate(text.split("\n", HEADER_WITHIN)[:HEADER_WITHIN], 1):
        for delimiter in DELIMITERS:
            with suppress(csv.Error):
                names = [_plain(cell) for _, cells in _rows(content, delimiter) for cell in cells]
                if set(names) & set(COLUMNS["path"]) and set(names) & set(COLUMNS["label"]):
                    while not names[-1]:
                        names.pop()
                    return Header(line, delimiter, names)
    raise UsageError(
        f"{file} has no header with a path and a label column in its first {HEADER_WITHIN} lines. "
        'It must be UTF-8 text that starts with "path,label" or "path,label,split".'
    )


def _find_columns(file: Path, header: Header) -> dict[str, int]:
    columns = {}
    for column, aliases in COLUMNS.items():
        accepted = (column,) if column in header.names else aliases
        places = [place for place, name in enumerate(header.names) if name in accepted]
        if len(places) > 1:
            found = " and ".join(header.names[place] for place in places)
            raise UsageError(f"{file}: the columns {found} could each be the {column}. Call just one {column!r}.")
        if places:
            columns[column] = places[0]
    return columns


def _explain_row(row: dict[str, str]) -> str | None:
    if empty := [name for name, value in row.items() if not value]:
        return f"has no {' and no '.join(empty)}. Fill it in, or delete the row"
    if any("\n" in value for value in row.values()):
        return "has a line break inside a cell. Look for a quote that isn't closed"
    if row.get("split", "train").lower() not in SPLIT_NAMES:
        return f"has the split {row['split']!r}. Write train, val or test"
    return None


def _as_seen(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).split())


def _clashes(labels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for label in sorted(labels):
        groups.setdefault(key(label), []).append(label)
    return [group for group in groups.values() if len(group) > 1]
