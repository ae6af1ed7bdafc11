"""Which images have which labels, from class folders or from a table of paths and labels."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import Image

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Split
from meta_exp.data.hub_data import PARQUET, HubData
from meta_exp.data.images.preprocessing import SUFFIXES, readable_formats
from meta_exp.data.listing import Listing, as_seen, clashes, list_folder, visible_entries
from meta_exp.data.tables.roles import find_split_column
from meta_exp.data.tables.table import quote_some, read_table

# A column's own name wins over the others that it may have.
PATH_NAMES = ("path", "file", "filename", "filepath", "image", "imagepath")
ID_NAMES = ("imageid", "imagename", "img", "id")  # These count only where no column has one of the names above.
LABEL_NAMES = ("label", "class", "classname", "category")
SPLIT_NAMES = ("split", "set", "subset")
SAMPLE_ROWS = 20
FOLDER_ADVICE = "Put the table in the images' folder, or in meta-train name that folder as dataset.image_folder."


@dataclass(frozen=True)
class Layout:
    """The columns of a label file and the folder of its images, as the `dataset` keys name them. None finds each."""

    image: Column = None
    label: Column = None
    split: Column = None
    image_folder: str | None = None
    sheet: Column = None


def list_images(
    path: Path,
    encoding: str = "utf-8",
    encoding_key: str = "dataset.encoding",
    *,
    layout: Layout = Layout(),
    plain_names: bool = False,
) -> Listing:
    """Labelled images, from a folder or a table. `plain_names` is `Description.has_plain_names`."""
    if not path.exists():
        raise UsageError(f"{path} doesn't exist. Name a folder of class folders, or a table of paths and labels.")
    if path.is_dir():
        listing = list_folder(path, SUFFIXES, plain_names)
        if unused := [f"dataset.{key}" for key, value in vars(layout).items() if value is not None]:
            listing.notes.append(f"Not used, as the path is a folder and not a table: {name_some(unused)}")
    elif has_pictures(path):
        listing = list_pictures(HubData.load(str(path)), layout)
    else:
        listing = list_table(path, encoding, encoding_key, layout=layout, plain_names=plain_names)
    if twins := clashes(listing.files, as_seen):
        pairs = name_some(" and ".join(map(ascii, group)) for group in twins)
        raise UsageError(f"{path}: these labels look the same, but are spelt differently: {pairs}. Spell them alike.")
    return listing


def list_table(
    file: Path,
    encoding: str = "utf-8",
    encoding_key: str = "dataset.encoding",
    *,
    layout: Layout,
    plain_names: bool = False,
) -> Listing:
    given = [str(name) for name in (layout.image, layout.label) if name is not None]
    sheet_key = "dataset.sheet" if encoding_key.startswith("dataset.") else "support_sheet"
    table = read_table(
        file,
        encoding,
        encoding_key,
        sheet=layout.sheet,
        sheet_key=sheet_key,
        expected=(*PATH_NAMES, *LABEL_NAMES, *given),
    )
    path = table.find(layout.image, "dataset.image", PATH_NAMES) or table.find(None, "dataset.image", ID_NAMES)
    label = table.find(layout.label, "dataset.label", LABEL_NAMES)
    if not path or not label:
        raise UsageError(
            f"{file} has no header with a path and a label column. It has {quote_some(table.names)}. Call the two "
            '"path" and "label", or give meta-train their names as dataset.image and dataset.label.'
        )
    split = table.find(layout.split, "dataset.split", SPLIT_NAMES)
    splits: list[Split | None] = [*table.splits(split)] if split else [None] * len(table)
    entries = list(zip(table.texts(label) if plain_names else table.labels(label), splits, strict=True))
    listing, repeats = Listing(), []
    names = table.texts(path)
    first_rows: dict[str, int] = {}
    for row, image in enumerate(image_paths(file, names, layout.image_folder, listing.notes)):
        if (first := first_rows.setdefault(image, row)) == row:
            listing.add(entries[row][0], [image], entries[row][1])
        elif entries[first] == entries[row]:
            repeats.append(table.row_numbers[row])
        else:
            rows = f"{table.where(first)} and row {table.row_numbers[row]}"
            raise UsageError(f"{rows} give {names[row]} two labels or splits. Keep one.")
    if repeats:
        listing.notes.append(f"Left out, as repeats of earlier rows: rows {name_some(repeats)}")
    if unused := [name for name in table.names if name not in (path, label, split)]:
        listing.notes.append(f"Columns that aren't read: {name_some(unused)}")
    return listing


def has_pictures(path: Path) -> bool:
    """Whether this is a Parquet file with pictures inside, as bare bytes or as Hugging Face stores them."""
    if path.suffix.lower() not in PARQUET:
        return False
    import polars as pl

    try:
        rows = pl.scan_parquet(path.absolute(), glob=False).head(10).collect().rows()
    except (OSError, pl.exceptions.PolarsError):  # The reader of tables explains these.
        return False
    cells = (cell.get("bytes") if isinstance(cell, dict) else cell for row in rows for cell in row)
    return any(isinstance(cell, bytes) and _is_image_file(cell) for cell in cells)


def _is_image_file(contents: bytes) -> bool:
    with suppress(Exception), Image.open(io.BytesIO(contents), formats=readable_formats()):
        return True
    return False


def list_pictures(data: HubData, layout: Layout, resplit: bool = False) -> Listing:
    """The pictures inside a Hugging Face data set or a Parquet file."""
    column, label = data.picture_column(layout.image), data.table.find(layout.label, "dataset.label", LABEL_NAMES)
    split = find_split_column(data.table, layout.split)
    others = [name for name in data.table.names if name not in (column, split)]
    if not (label := label or (others[0] if len(others) == 1 else None)):
        raise UsageError(
            f"Name the column of classes as dataset.label. {data.table.path} has {quote_some(others, 30)}."
        )
    split = None if resplit else split
    table, pictures, listing = data.usable([label], split), data.pictures(column), Listing()
    splits: list[Split | None] = [*table.splits(split)] if split else [None] * len(table)
    for number, name, given in zip(table.row_numbers, table.labels(label), splits, strict=True):
        listing.add(name, [pictures[number - 1]], given)
    listing.notes.append(f'The pictures are in "{column}", and their classes in "{label}".')
    return listing


def image_paths(table: Path, names: list[str], image_folder: str | None, notes: list[str]) -> list[str]:
    """The file that each of a table's cells names, with or without a suffix. `notes` is told where they were found.

    The names start at `image_folder`, which itself starts at the table's folder. Without it, they start at the
    table's folder, or else at the only folder in it that holds them.
    """
    locate, folder = _locator(), table.parent / Path(image_folder or "").expanduser()
    sample = names[:: 1 + len(names) // SAMPLE_ROWS]

    def n_found(folder: Path) -> int:
        return sum(os.path.isfile(locate(folder, name)) for name in sample)  # noqa: PTH113

    if not folder.is_dir():
        raise UsageError(f"dataset.image_folder={image_folder}: {folder} isn't a folder. It starts at {table.parent}.")
    if names and not n_found(folder):
        inner = [] if image_folder else [Path(entry.path) for entry in visible_entries(folder) if entry.is_dir()]
        if len(found := sorted(each for each in inner if 2 * n_found(each) > len(sample))) > 1:
            raise UsageError(f"{table} could mean the images of {name_some(found)}. {FOLDER_ADVICE}")
        if found:
            folder = found[0]
            notes.append(f"The images are in {folder}")
        else:
            notes.append(f"{folder} has no {sample[0]}. {FOLDER_ADVICE}")
    return [locate(folder, name) for name in names]


def _locator() -> Callable[[Path, str], str]:
    """A function from a folder and a cell to a file. It lists each folder at most once."""

    @cache
    def by_stem(folder: str) -> dict[str, list[str]]:
        files: dict[str, list[str]] = {}
        for entry in visible_entries(Path(folder)) if os.access(folder, os.R_OK) and Path(folder).is_dir() else ():
            if entry.name.lower().endswith(SUFFIXES):
                files.setdefault(entry.name.rpartition(".")[0], []).append(entry.name)
        return files

    def locate(folder: Path, name: str) -> str:
        path = os.path.normpath(os.path.join(folder, name.replace("\\", "/")))  # noqa: PTH118
        if path.lower().endswith(SUFFIXES) or os.path.isfile(path):  # noqa: PTH113
            return path
        parent, stem = os.path.split(path)
        if len(files := by_stem(parent or ".").get(stem, [stem])) > 1:
            raise UsageError(f"{path} could be {' or '.join(sorted(files))}. Add the suffix in the table.")
        return os.path.join(parent, files[0])  # noqa: PTH118

    return locate
