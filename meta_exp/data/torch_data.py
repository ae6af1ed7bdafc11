"""From a torch data set of `(x, label)` to pictures, texts or tensors with their classes."""

import io
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.data.array_files import ArrayReader, Found
from meta_exp.data.hashes import digest_of, hash_arrays
from meta_exp.data.hub_data import class_names
from meta_exp.data.listing import Embedded, Listing, split_named
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.tables.columns import MOST_VALUES
from meta_exp.data.tables.names import lists_of_labels, quote_some
from meta_exp.data.tables.table import Table

Kind = Literal["pictures", "texts", "tensors"]
_one_at_a_time = threading.Lock()  # Pictures are decoded on several threads, which a user's data set needn't bear.


@dataclass(frozen=True)
class TorchData:
    """Each list has an entry for each example. Pictures aren't held, as they may be large, but are fetched again."""

    name: str
    kind: Kind
    x: list[Any]
    labels: list[str]
    splits: list[Split] | None
    places: list[str]
    picture_options: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, dataset: Any) -> Self:
        parts = dataset if isinstance(dataset, Mapping) else {"": dataset}
        if isinstance(dataset, Mapping) and not all(split_named(str(key)) for key in parts):
            raise UsageError(f'The keys of a dictionary of data sets are "train", "val" and "test", not {[*parts]}.')
        x: list[Any] = []
        labels, splits, places, n_unlabelled = [], [], [], 0
        for key, part in parts.items():
            name, classes = key or type(part).__name__, _classes(part)
            for row, (example, label) in enumerate(_pairs(part, name)):
                if (class_name := _label(label, classes, place := f"{name}[{row}]")) is None:
                    n_unlabelled += 1
                    continue
                places.append(place)
                if isinstance(example, Image.Image):
                    example = Embedded.of(name, row, len(part), partial(_fetch, part, row), _as_file(example), False)
                x.append(example if isinstance(example, str) else _as_array(example, place, len(part)))
                labels.append(class_name)
                splits += [split] if (split := split_named(key)) else []
        if n_unlabelled:
            message = f"{n_unlabelled:,} examples are left out, as their label is -1, which means that they have none."
            findings.report(findings.Kind.LEFT_OUT, message)
        if several := sorted(lists_of_labels(set(labels))):
            raise UsageError(
                f"An example has one class, but these labels hold several: {quote_some(several)}. Keep one."
            )
        if len(forms := {getattr(each, "shape", type(each).__name__) for each in x}) != 1:
            raise UsageError(
                f"The examples must all be pictures, texts, or tensors of one shape, but are {forms or 'none'}."
            )
        # A data set has no path, so its classes tell its cached pictures from another's.
        name = f"{type(dataset).__name__}-{digest_of(sorted(set(labels)))[:8]}"
        if isinstance(x[0], str):
            return cls(name, "pictures" if isinstance(x[0], Embedded) else "texts", x, labels, splits or None, places)
        if not all(map(_is_picture, x)):
            return cls(name, "tensors", x, labels, splits or None, places)
        options = {"channels": x[0].shape[0], "image_size": x[0].shape[1]}
        pictures = [
            Embedded.of(name, row, len(x), partial(_tensor_as_file, each), each.tobytes(), False)
            for row, each in enumerate(x)
        ]
        return cls(name, "pictures", pictures, labels, splits or None, places, options)

    def listing(self) -> Listing:
        listing = Listing()
        for row, picture in enumerate(self.x):
            listing.add(self.labels[row], [picture], self.splits[row] if self.splits else None)
        return listing

    def table(self) -> Table:
        import polars as pl

        cells = {"text": [text.strip() or None for text in self.x], "label": self.labels}
        frame = pl.DataFrame(cells | ({"split": self.splits} if self.splits else {}))
        return Table(Path(self.name), frame, np.arange(len(self.x)))

    def tensors(self) -> tuple[LabelledExamples, ArrayReader]:
        reader = ArrayReader(self.x[0].shape, resamples=False, means=[], scales=[])
        x = reader.examples(Found(self.places, self.x, self.labels), Path(self.name))
        sample = np.stack(self.x[:: 1 + len(self.x) // 1000]).astype(np.float64)
        spreads, errors = np.ptp(sample, axis=0), np.abs(sample - sample.astype(np.float32)).max(axis=0)
        if ((spreads > 1e-6) & (100 * errors > spreads)).any():
            raise UsageError(
                "These tensors differ only in digits that the learner's float32 lacks. Subtract their mean, or save "
                "them for dataset=arrays, which does so."
            )
        hashes, by_chance = hash_arrays(self.x, self.labels)
        where = self.places.__getitem__
        return LabelledExamples({}, x, self.labels, hashes=hashes, equal_by_chance=by_chance, where=where), reader


def _pairs(dataset: Any, name: str) -> Any:
    if isinstance(dataset, IterableDataset | str) or not (
        hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    ):
        raise UsageError(
            f"{name} must have a length and be indexed by row. If it is a stream, pass a list of (x, label)."
        )
    for row in range(len(dataset)):
        if not isinstance(pair := dataset[row], tuple | list) or len(pair) != 2:
            raise UsageError(f"{name}[{row}] must be a pair (x, label), but is a {type(pair).__name__}.")
        if row < 10 and not _are_same(pair[0], dataset[row][0]):  # A random flip shows in only half of the rows.
            raise UsageError(
                f"{name}[{row}] changes each time that it is read, and the test must be fixed. Leave the random "
                "transforms out. To change the training pictures, pass augment={'flip': True, 'crop': 0.1}."
            )
        yield pair


def _classes(dataset: Any) -> list[str] | None:
    """torchvision's data sets name their classes, unless a transform has changed their numbers."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    return None if getattr(dataset, "target_transform", None) else class_names(getattr(dataset, "classes", None))


def _label(label: Any, classes: list[str] | None, place: str) -> str | None:
    if isinstance(label, str):
        return label
    values = np.asarray(label)
    if values.size != 1 or values.dtype.kind not in "biuf" or not float(values.item()).is_integer():
        raise UsageError(f"The label of {place} must be one name or whole number, but is {label!r:.60}.")
    if (number := int(values.item())) == -1:
        return None
    return classes[number] if classes and 0 <= number < len(classes) else str(number)


def _as_array(x: Any, place: str, n_examples: int) -> np.ndarray:
    array = np.atleast_1d(_numpy(x)).copy()
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise UsageError(f"{place} must be a picture, a text, or a tensor of finite numbers, but is {x!r:.60}.")
    if array.size * n_examples > MOST_VALUES:
        raise UsageError(f"These tensors are above the limit of {MOST_VALUES:,} values. Give pictures as PIL images.")
    return array


def _numpy(x: Any) -> np.ndarray:
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy(force=True)  # NumPy has no bfloat16.


def _is_picture(x: np.ndarray) -> bool:
    """Whether this is what `ToTensor` or `PILToTensor` makes of a square picture, so that nothing is lost in 8 bits."""
    if x.ndim != 3 or len(x) not in (1, 3) or x.shape[1] != x.shape[2]:
        return False
    return x.dtype == np.uint8 or (x.dtype.kind == "f" and np.allclose(np.rint(x * 255).clip(0, 255), x * 255, 0, 1e-3))


def _tensor_as_file(x: np.ndarray) -> bytes:
    pixels = x if x.dtype == np.uint8 else np.rint(x * 255).astype(np.uint8)
    return _as_file(Image.fromarray(pixels[0] if len(x) == 1 else pixels.transpose(1, 2, 0)))


def _fetch(dataset: Any, row: int) -> bytes:
    with _one_at_a_time:
        return _as_file(dataset[row][0])


def _as_file(image: Image.Image) -> bytes:
    """An uncompressed TIFF file is quick to write, and holds any kind of pixel but a transparent one of a palette."""
    (image.convert("RGBA") if image.has_transparency_data else image.copy()).save(
        file := io.BytesIO(), "TIFF", compression="raw"
    )
    return file.getvalue()


def _are_same(first: Any, second: Any) -> bool:
    one, other = _numpy(first), _numpy(second)
    return one.dtype.hasobject or one.tobytes() == other.tobytes()
