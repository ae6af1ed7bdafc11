"""Reading image files as a checkpoint's training images were read."""

import logging
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column
from meta_exp.core.devices import send
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.hub_data import HubData
from meta_exp.data.images.labels import (
    ID_NAMES,
    LABEL_NAMES,
    PATH_NAMES,
    Layout,
    has_pictures,
    image_paths,
    list_images,
)
from meta_exp.data.images.preprocessing import SUFFIXES, Preprocessing, Unreadable
from meta_exp.data.listing import find_files
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.data.tables.roles import labels_in, sheet_key
from meta_exp.data.tables.table import Table, quote_some, read_table

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImageReader(Reader):
    """Gives pixels in [0, 1], or the features of a frozen `encoder`. Its `x` is the paths, and is decoded later."""

    preprocessing: Preprocessing
    encoder: str | None = None
    weights: str | None = None  # identifies the encoder's weights

    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> LabelledExamples:
        files, labels, notes = (_labelled_files if labelled else _any_files)(path, encoding, sheet)
        for note in notes:
            log.info("%s: %s", path, note)
        return LabelledExamples({"path": files}, files, labels if any(labels) else None, where=files.__getitem__)

    def inputs(self, x: list[str], device: torch.device | str = "cpu") -> Tensor:
        inputs, unreadable = self.decode(x, device)
        if unreadable:
            names = name_some((f"{x[place]}: {reason}" for place, reason in unreadable.items()), 200, "\n  ")
            raise UsageError(f"Unreadable images ({len(unreadable):,}). Replace them.\n  {names}")
        return inputs

    def decode(self, x: list[str], device: torch.device | str = "cpu") -> tuple[Tensor, dict[int, str]]:
        decoded = list(self.preprocessing.read_all(x))
        unreadable = {place: each.reason for place, each in enumerate(decoded) if isinstance(each, Unreadable)}
        pixels = np.array([each for each in decoded if not isinstance(each, Unreadable)], np.uint8)
        images = torch.from_numpy(pixels).reshape(-1, *self.preprocessing.shape) * (1 / 255)
        inputs = _encoder(self.encoder, device, self.weights)(images) if self.encoder else images
        return send(inputs, torch.device(device)), unreadable

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        return super().restore(stored | {"preprocessing": Preprocessing(**stored["preprocessing"])})


def image_column(table: Table) -> str | None:
    return table.find(None, "the column of images", PATH_NAMES) or table.find(None, "the column of images", ID_NAMES)


def _labelled_files(path: Path, encoding: str, sheet: Column) -> tuple[list[str], list[str], list[str]]:
    listing = list_images(path, encoding, "encoding", layout=Layout(sheet=sheet))
    if len(listing.splits) > 1:
        raise UsageError(f"{path} is divided into {' and '.join(listing.splits)}. Give just one as the support set.")
    pairs = [(file, name) for name in sorted(listing.files) for file in sorted(listing.files[name])]
    return [file for file, _ in pairs], [name for _, name in pairs], listing.notes


def _any_files(path: Path, encoding: str, sheet: Column) -> tuple[list[str], list[str], list[str]]:
    """The files of a folder or a table, or a single one, and the labels that their folders or cells suggest."""
    if not path.exists():
        raise UsageError(f"{path} doesn't exist. Name an image, a folder of them, or a table of their paths.")
    if path.is_dir():
        folders, notes = find_files(path, SUFFIXES)
        labels = ["/".join(parts) for parts, files in folders.items() for _ in files]
        return [file for files in folders.values() for file in files], labels, notes
    if path.suffix.lower() in (*SUFFIXES, ""):
        return [str(path)], [""], []
    if has_pictures(path):
        data = HubData.load(str(path))
        files, label = data.pictures(data.picture_column(None)), data.table.find(None, "query", LABEL_NAMES)
        return files, labels_in(data.table, label, is_required=False) if label else [""] * len(files), []
    expected = PATH_NAMES + LABEL_NAMES
    table = read_table(path, encoding, "encoding", sheet=sheet, sheet_key=sheet_key(False), expected=expected)
    if not (column := image_column(table)):
        raise UsageError(f'{path} has no column "path". It has {quote_some(table.names)}. Rename the one with images.')
    files, label = image_paths(path, table.texts(column), None, notes := []), table.find(None, "query", LABEL_NAMES)
    return files, labels_in(table, label, is_required=False) if label else [""] * len(files), notes


@cache
def _encoder(name: str, device: torch.device | str, weights: str | None) -> Encoder:
    """The support set and the queries share one model in memory."""
    return Encoder(name, "images", device, weights)
