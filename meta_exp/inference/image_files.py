"""Which image files are the support set, and which are the queries."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from meta_exp.base.errors import UsageError
from meta_exp.data.images.labels import ID_NAMES, LABEL_NAMES, PATH_NAMES, image_paths, list_images
from meta_exp.data.images.preprocessing import SUFFIXES, Preprocessing, Unreadable
from meta_exp.data.listing import find_files
from meta_exp.data.tables.table import TABLE_SUFFIXES, Table, quote_some, read_table

log = logging.getLogger(__name__)
Place = str | os.PathLike[str]


def list_support(support: Place | Mapping[str, Iterable[Place]], encoding: str) -> dict[str, list[str]]:
    if isinstance(support, Mapping):
        return {name: list_queries(files) for name, files in support.items()}
    listing = list_images(Path(support), encoding, "encoding")
    if len(listing.splits) > 1:
        raise UsageError(f"{support} is divided into {' and '.join(listing.splits)}. Give just one as the support set.")
    for note in listing.notes:
        log.info("%s: %s", support, note)
    return {name: sorted(listing.files[name]) for name in sorted(listing.files)}


def list_queries(query: Place | Iterable[Place]) -> list[str]:
    if isinstance(query, str | os.PathLike):
        return queries_and_labels(query)[0]
    return [os.fspath(file) for file in query]


def queries_and_labels(query: Place, encoding: str = "utf-8") -> tuple[list[str], dict[str, str]]:
    """The files of a folder or a table, or a single one, and the true labels that their folders or cells suggest."""
    if not (path := Path(query)).exists():
        raise UsageError(f"{query} doesn't exist. Name an image, a folder of them, or a table of their paths.")
    if path.is_dir():
        folders, notes = find_files(path, SUFFIXES)
        for note in notes:
            log.info("%s: %s", query, note)
        labels = {file: "/".join(parts) for parts, files in folders.items() for file in files if parts}
        return [file for files in folders.values() for file in files], labels
    if path.suffix.lower() not in TABLE_SUFFIXES:
        return [os.fspath(query)], {}
    table = read_table(path, encoding, "encoding", expected=PATH_NAMES + LABEL_NAMES)
    if not (column := image_column(table)):
        raise UsageError(f'{query} has no column "path". It has {quote_some(table.names)}. Rename the one with images.')
    files = image_paths(path, table.texts(column), None, notes := [])
    for note in notes:
        log.info("%s: %s", query, note)
    cells = table.cells[label].to_list() if (label := table.find(None, "query", LABEL_NAMES)) else []
    return files, {file: cell for file, cell in zip(files, cells, strict=False) if cell}


def image_column(table: Table) -> str | None:
    return table.find(None, "the column of images", PATH_NAMES) or table.find(None, "the column of images", ID_NAMES)


def warn_if_unsuited(files: list[str], preprocessing: Preprocessing) -> None:
    """Look at a few support images, in case the model can make nothing of them."""
    in_colour = replace(preprocessing, size=32, channels=3, bright_ink=False)
    sample = in_colour.read_all(files[:: 1 + len(files) // 8])
    images = [pixels.reshape(3, -1) for pixels in sample if not isinstance(pixels, Unreadable)]
    if images and np.ptp(images) <= 2:
        log.warning(
            "The support images are read as blank, as dim 16-bit images and white shapes on transparency are. Convert "
            "them, or use a checkpoint that was trained with dataset.levels or dataset.background."
        )
    elif images and preprocessing.bright_ink and np.mean([_coloured_share(pixels) for pixels in images]) > 0.2:
        log.warning(
            f"The support images are colour photos, but this checkpoint was trained on grey {preprocessing.size}-pixel "
            "glyphs. Expect poor labels, and a confidence that is too high. Train on photos, or use a pretrained "
            "model: meta-predict encoder=facebook/dinov2-small support=... query=..."
        )


def _coloured_share(pixels: np.ndarray) -> float:
    """The share of `[3, pixels]` whose tint isn't the usual one. It is small for a drawing, on paper of any colour."""
    tint = pixels - pixels.mean(axis=0)
    return float(np.mean(np.ptp(tint - np.median(tint, axis=1, keepdims=True), axis=0) > 12))
