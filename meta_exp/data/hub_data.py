"""From a Hugging Face data set to a table of its columns and a list of its pictures. `datasets` reads the files."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, cast
from zipfile import ZipFile

import numpy as np

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Column
from meta_exp.data.listing import Embedded, split_named
from meta_exp.data.tables.names import quote_some
from meta_exp.data.tables.table import Table

PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class HubData:
    """All splits of a data set, one below the other. The `table` has classes by name, and pictures by their place."""

    table: Table
    parts: Mapping[str, Any]  # a `datasets.Dataset` for each split
    picture_columns: list[str]

    @classmethod
    def load(cls, path: str, subset: str | None = None) -> Self:
        """`path` is a name on the hub, a folder for `load_from_disk` or `load_dataset`, or a Parquet file."""
        try:
            import datasets
        except ImportError:
            raise UsageError(
                f"Reading {path} needs an extra. In a clone of meta_exp, run: pip install '.[hub]'"
            ) from None
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # It would call a server even for a local file.
        local = Path(path)
        is_saved = (local / "state.json").is_file() or (local / "dataset_dict.json").is_file()
        if local.is_file() and local.suffix.lower() not in PARQUET:
            raise UsageError(f"{path} isn't a Parquet file. Read other tables with dataset=text or dataset=folder.")
        if subset is not None and (is_saved or local.is_file()):
            raise UsageError(f"dataset.subset={subset}: {path} has no subsets. Leave the key out.")
        try:
            if is_saved:
                return cls.of(datasets.load_from_disk(path), path)
            if local.is_file():
                return cls.of(datasets.Dataset.from_parquet(glob.escape(path)), path)
            return cls.of(datasets.load_dataset(path, subset), path)
        except UsageError:
            raise
        except Exception as error:  # Each format and each failure of the network has errors of its own.
            reason = " ".join(str(error.__cause__ or error).split())[:500]
            raise UsageError(
                f"The data set {path} can't be read: {reason}\nName a folder, a Parquet file, or OWNER/NAME on the "
                "hub. Of a data set with several subsets, choose one with dataset.subset."
            ) from error

    @classmethod
    def of(cls, data: Any, name: str) -> Self:
        """`data` is a `datasets.Dataset`, or a mapping from splits to those."""
        import polars as pl

        parts = {
            split: part for split, part in (data if isinstance(data, Mapping) else {"": data}).items() if len(part)
        }
        if not parts:
            raise UsageError(f"{name} has no rows.")
        frames, pictures = [], []
        for split, part in parts.items():
            if part.format["type"] == "custom":
                raise UsageError(f"{name} has a transform, which wouldn't be applied. Pass its with_format(None).")
            pictures = [column for column, feature in part.features.items() if _is_picture(feature)]
            cells = {column: _cells(part, column, column in pictures) for column in part.column_names}
            frames.append(pl.DataFrame({"split": [split] * len(part)} | cells if len(parts) > 1 else cells))
        table = pl.concat(frames, how="diagonal_relaxed")
        return cls(Table(Path(name), table, np.arange(1, len(table) + 1)), parts, pictures)

    def picture_column(self, given: Column) -> str:
        named = self.table.find(given, "dataset.image")
        if len(found := [name for name in self.picture_columns if named in (None, name)]) != 1:
            choices = quote_some(self.picture_columns) or "none"
            raise UsageError(f"Set dataset.image to a column of pictures. Of those, {self.table.path} has {choices}.")
        return found[0]

    def usable(self, columns: list[str], split: str | None) -> Table:
        """The rows that have all of `columns`, and that are in train, val or test if they are divided by `split`."""
        table = self.table
        lacks = {f'their "{name}" is missing, or is a list': table.cells[name].is_null().to_numpy() for name in columns}
        if split:
            others = [name for name in table.cells[split].drop_nulls().unique().sort() if not split_named(name)]
            lacks[f"they are in {quote_some(others)}, not in train, val or test"] = (
                table.cells[split].is_in(others).fill_null(True).to_numpy()
            )
        is_kept = ~np.any(list(lacks.values()), axis=0)
        for reason, rows in lacks.items():
            if rows.all():
                raise UsageError(
                    f"No row of {table.path} can be used, as {reason}. Name other columns, or add dataset.resplit=true."
                )
            if rows.any():
                findings.report(
                    findings.Kind.LEFT_OUT, f"{rows.sum():,} rows of {table.path.name} are left out, as {reason}."
                )
        return replace(table, cells=table.cells.filter(is_kept), row_numbers=table.row_numbers[is_kept])

    def pictures(self, column: str) -> list[str]:
        """For each row, the path of its picture's file, or else the picture itself."""
        found: list[str] = []
        for split, part in self.parts.items():
            view, name = part.select_columns([column]).with_format("arrow"), str(self.table.path / split)
            cells = (cell for batch in view.iter(64) for cell in batch[column].to_pylist())
            for row, cell in enumerate(cells):
                contents = _contents(cell)
                load = partial(_bytes_at, view, row)
                found.append(
                    contents if isinstance(contents, str) else Embedded.of(name, row, len(part), load, contents)
                )
        return found


def class_names(names: Any) -> list[str] | None:
    """Numbers stand in for names that can't tell the classes apart, such as ImageNet's two kinds of crane."""
    are_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if are_names and len(set(names)) == len(names) else None


def _is_picture(feature: Any) -> bool:
    if isinstance(feature, dict):
        return feature.keys() == {"bytes", "path"}
    return type(feature).__name__ == "Image" or getattr(feature, "dtype", None) in (
        "binary",
        "large_binary",
        "binary_view",
    )


def _cells(part: Any, column: str, is_picture: bool) -> Any:
    """A column as stripped text. A class of -1 is how the hub hides a label."""
    import polars as pl

    feature, view = part.features[column], part.select_columns([column]).with_format("arrow")
    if is_picture or not hasattr(feature, "pa_type") or (feature.pa_type is None or feature.pa_type.num_fields):
        return pl.Series([None] * len(part), dtype=pl.String)
    cells = pl.Series(view[:][column])
    if hasattr(feature, "names"):
        names = class_names(feature.names) or [*map(str, range(len(feature.names)))]
        cells = cells.replace_strict(dict(enumerate(names)), default=None)
    elif cells.dtype.is_signed_integer():
        cells = cells.replace(-1, None)
    cells = cells.cast(pl.String).str.strip_chars()
    return cells.set(cells.eq_missing(""), None)


def _contents(cell: Any) -> bytes | str:
    """A picture's bytes, or the path of its file. `datasets` leaves the pictures of a zip file in it."""
    contents = (cell["bytes"] or cell["path"] if isinstance(cell, dict) else cell) or b""
    if isinstance(contents, str) and contents.startswith("zip://"):
        member, _, archive = contents.removeprefix("zip://").partition("::")
        return _archive(archive, Path(archive).stat().st_mtime_ns).read(member)
    return contents


@lru_cache(4)
def _archive(path: str, _version: int) -> ZipFile:
    return ZipFile(path)


def _bytes_at(view: Any, row: int) -> bytes:
    return cast(bytes, _contents(view[row].column(0)[0].as_py()))
