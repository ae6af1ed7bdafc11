"""From NumPy files to a learner's inputs."""

import logging
import math
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Split
from meta_exp.data.listing import SPLITS, find_files, list_folder, split_named
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.data.tables.columns import (
    FAR_FROM_TRAINING,
    MOST_VALUES,
    is_mostly_far,
    looks_like_series,
    mean_and_scale,
    standardised,
)

log = logging.getLogger(__name__)


class Found(NamedTuple):
    """The arrays at a path, before they are scaled."""

    names: list[str]  # each array's file, or its place in the .npz file
    arrays: list[np.ndarray]
    labels: list[str] | None
    splits: list[Split] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class ArrayReader(Reader):
    """Puts the channels first, and standardises each with its `means` and `scales` over the training examples."""

    shape: tuple[int, ...]  # of one example: (features,), (channels, length) or (channels, rows, columns)
    resamples: bool  # whether series of other lengths are stretched to this one
    means: list[float]
    scales: list[float]
    origins: list[float] | None = None  # taken from each channel before its values are rounded to float32

    @classmethod
    def fit(cls, found: Found, is_training: np.ndarray, series: bool | None, length: int | None) -> Self:
        shape, resamples = _usual_shape(found, is_training, series, length), length is not None
        x = stack(found, shape, resamples)[is_training].swapaxes(0, 1)
        # Where values differ only in their last digits, those would be lost in float32.
        lows, highs = (each.reduce(x.reshape(len(x), -1), axis=1).astype(np.float64) for each in (np.fmin, np.fmax))
        origins = None
        if (is_fine := highs - lows < np.abs(lows) / 1000).any():
            row = int(is_training.argmax())
            first = _shaped(found.names[row], found.arrays[row], shape, resamples).reshape(len(x), -1)[:, 0]
            origins = np.where(is_fine, np.where(np.isnan(first), lows, first), 0).tolist()
            x = stack(found, shape, resamples, origins)[is_training].swapaxes(0, 1)
        means, scales = zip(*map(mean_and_scale, x), strict=True)
        return cls(shape, resamples, list(means), list(scales), origins)

    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> LabelledExamples:
        found = find_arrays(path, labelled)
        if found.splits and len(set(found.splits)) > 1 and labelled:
            raise UsageError(f"{path} is divided into splits. Give just one as the support set.")
        if found.names == [str(path)] and found.arrays[0].squeeze().ndim > sum(n > 1 for n in self.shape):
            (examples,) = found.arrays  # This .npy file has a further axis, so it holds several examples.
            found = Found([f"{path}[{row}]" for row in range(len(examples))], list(examples), None)
        return LabelledExamples({"path": found.names}, self.examples(found, path), found.labels)

    def examples(self, found: Found, path: Path) -> Tensor:
        x = stack(found, self.shape, self.resamples, self.origins)
        if not self.means:  # The user has scaled them.
            return torch.from_numpy(x)
        if n_gaps := int(np.isnan(x).sum()):
            log.info("%s: %s values are NaN, and count as the mean.", path, f"{n_gaps:,}")
        means, scales = (
            np.array(each, np.float32).reshape(-1, *[1] * (x.ndim - 2)) for each in (self.means, self.scales)
        )
        scaled = torch.from_numpy(standardised(x, means, scales))
        if is_mostly_far(scaled[:: 1 + len(scaled) // 1000]):
            findings.report(findings.Kind.UNUSUAL_DATA, f"{path}: {FAR_FROM_TRAINING}")
        return scaled


def find_arrays(path: Path, labelled: bool) -> Found:
    if not path.exists():
        raise UsageError(f"{path} doesn't exist. Name class folders of .npy files, or an .npz file with x and y.")
    if path.is_file():
        return _in_one_file(path, labelled)
    if not labelled:
        folders, notes = find_files(path, (".npy",))
        files = [file for each in folders.values() for file in each]
        labels = None if () in folders else ["/".join(parts) for parts, each in folders.items() for _ in each]
        return Found(files, [_load(Path(file))[""] for file in files], labels, notes=tuple(notes))
    listing = list_folder(path, suffixes=(".npy",))
    rows = [(name, file) for name in sorted(listing.files) for file in sorted(listing.files[name])]
    splits = None
    if listing.splits:  # A class that lies in two splits shows up in both, so that it can be refused.
        own = {name: [split for split in SPLITS if name in listing.splits.get(split, ())] for name in listing.files}
        splits = [own[name][row % len(own[name])] for row, (name, _) in enumerate(rows)]
    labels, files = map(list, zip(*rows, strict=True))
    return Found(files, [_load(Path(file))[""] for file in files], labels, splits, tuple(listing.notes))


def stack(found: Found, shape: tuple[int, ...], resamples: bool, origins: list[float] | None = None) -> np.ndarray:
    """float32 `[examples, *shape]`, less each channel's origin."""
    if len(found.arrays) * math.prod(shape) > MOST_VALUES:
        raise UsageError(f"These arrays are above the limit of {MOST_VALUES:,} values. Use fewer, or a dataset.length.")
    x = np.empty((len(found.arrays), *shape), np.float32)
    shift = np.reshape(origins or 0.0, (-1, *[1] * (len(shape) - 1)))
    for row, (name, array) in enumerate(zip(found.names, found.arrays, strict=True)):
        values = _shaped(name, array, shape, resamples) - shift
        if resamples:
            line = torch.from_numpy(values.astype(np.float32))[None, :, None]
            values = F.interpolate(line, (1, shape[-1]), mode="bilinear", antialias=True)[0, :, 0].numpy()
        x[row] = values
    return x


def _shaped(name: str, array: np.ndarray, shape: tuple[int, ...], resamples: bool) -> np.ndarray:
    """One example with its channels first. If it `resamples`, its length may differ from that of `shape`."""
    if array.dtype.kind not in "biuf" or not array.size or (np.abs(array) > np.finfo(np.float32).max).any():
        raise UsageError(f"{name} must hold real numbers below 3e38, but is {array.dtype} {list(array.shape)}.")
    values = array if array.shape == tuple(shape) and not resamples else _channels_first(array)
    values = values[None] if values.ndim < len(shape) else values
    if values.shape[:-1] != tuple(shape[:-1]) or not (resamples or values.shape[-1] == shape[-1]):
        advice = " Training with dataset.length=N stretches all to one length." * (not resamples)
        raise UsageError(f"{name} has the shape {list(array.shape)}, but the others are {in_words(shape)}.{advice}")
    return values


def _in_one_file(path: Path, labelled: bool) -> Found:
    arrays = _load(path)
    if "" in arrays and not labelled:
        return Found([str(path)], [arrays[""]], None)
    if "x" not in arrays or not arrays["x"].ndim or (labelled and "y" not in arrays):
        raise UsageError(
            f"{path} must hold the examples as x and any classes as y, but has {name_some(arrays) or 'one array'}. "
            "Save it with numpy.savez(file, x=..., y=...)."
        )
    x, columns = arrays["x"], {}
    for key in arrays.keys() & {"y", "split"}:
        values = arrays[key]
        if values.size != len(x) or (values.dtype.kind == "f" and not _are_whole(values)):
            raise UsageError(
                f"{path}: {key} must have one name or whole number for each of the {len(x):,} examples, but is "
                f"{values.dtype} {list(values.shape)}."
            )
        values = values.astype(np.int64) if values.dtype.kind == "f" else values
        columns[key] = [each.decode() if isinstance(each, bytes) else str(each) for each in values.ravel().tolist()]
    splits = [split for name in columns.get("split", ()) if (split := split_named(name))]
    if "split" in columns and len(splits) < len(x):
        raise UsageError(f"{path}: each entry of split must be train, val or test.")
    unread = sorted(arrays.keys() - {"x", "y", "split"})
    notes = (f"Arrays that aren't read: {name_some(unread)}",) * bool(unread)
    return Found([f"{path}[{row}]" for row in range(len(x))], list(x), columns.get("y"), splits or None, notes)


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.isfinite(values).all() and (values == values.round()).all())


def _load(path: Path) -> dict[str, np.ndarray]:
    """An .npz file's arrays by their names in lower case, or an .npy file's array under the name ""."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return {"": loaded} if isinstance(loaded, np.ndarray) else {key.lower(): loaded[key] for key in loaded}
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{path} is damaged, isn't a NumPy file, or holds Python objects, which aren't safe to load. "
            "Save plain numbers, and convert names with .astype(str)."
        ) from error


def _channels_first(array: np.ndarray) -> np.ndarray:
    """Of the first and the last axis, the shorter one holds the channels."""
    array = np.atleast_1d(array.squeeze()) if array.ndim < 3 else array
    return np.moveaxis(array, -1, 0) if array.shape[-1] < array.shape[0] else array


def _usual_shape(found: Found, is_training: np.ndarray, series: bool | None, length: int | None) -> tuple[int, ...]:
    ((shape, _),) = Counter(_channels_first(array).shape for array in found.arrays).most_common(1)
    if len(shape) > 3 or (length and (len(shape) == 3 or series is False)):
        raise UsageError(
            f"The arrays have the shape {list(shape)}. An example has up to 3 axes, and dataset.length is for series."
        )
    if len(shape) > 1 and series is not None and series != (len(shape) == 2):
        raise UsageError(f"dataset.series doesn't apply, as the arrays are {in_words(shape)}. Leave it out.")
    if len(shape) == 1 and series is None and not length:
        training = [found.arrays[row] for row in np.flatnonzero(is_training)[:: 1 + len(is_training) // 1000]]
        alike = [array.ravel() for array in training if array.size == shape[0] and array.dtype.kind in "biuf"]
        series = len(alike) < len(training) or looks_like_series(np.stack(alike))
    shape = (1, *shape) if len(shape) == 1 and (series or length) else shape
    return (*shape[:-1], length or shape[-1])


def in_words(shape: tuple[int, ...]) -> str:
    if len(shape) == 1:
        return f"vectors of {shape[0]:,} numbers (dataset.series=true would read them as series)"
    channels = f"{shape[0]:,} channel{'s' * (shape[0] > 1)}"
    return (
        f"series of {shape[1]:,} points in {channels}"
        if len(shape) == 2
        else f"{shape[1]}×{shape[2]} images in {channels}"
    )
