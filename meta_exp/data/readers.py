"""Where every kind of data enters: a reader knows a file format, and gives labelled examples.

Nothing after the reader knows a format. A checkpoint stores its reader, so that prediction reads as training did.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.ranges import Column
from meta_exp.core.devices import send
from meta_exp.core.inputs import Inputs


@dataclass(frozen=True)
class LabelledExamples:
    """The examples of one file or folder. Each list or array has one entry for each example.

    Attributes:
        shown: The columns that tell a user which example a prediction is for. Training leaves them out.
        x: What `Reader.inputs` takes: texts, the paths of images, or numbers that have been scaled.
        labels: The classes.
        targets: `[examples, 1]`, in the target's own units.
        groups: The task that each example belongs to, such as a customer or a patient.
        times: Numbers that order the examples of each group. An episode's support set comes before its queries.
        hashes: 64 bits that depend on an example's contents alone, and not on its label or on how it is scaled or
            resized. An example and its copy have the same.
        equal_by_chance: Whether the examples have so few different values that equal hashes are no sign of a copy.
        where: Names an example in a message, by its place.
    """

    shown: dict[str, list[str]]
    x: list[str] | Tensor
    labels: list[str] | None = None
    targets: Tensor | None = None
    groups: list[str] | None = None
    times: np.ndarray | None = None
    hashes: np.ndarray | None = None
    equal_by_chance: bool = False
    where: Callable[[int], str] = "example {}".format

    @property
    def names(self) -> list[str]:
        """What the splits divide: each example's group, or else its class."""
        return self.groups or self.labels or []


@dataclass(frozen=True)
class Reader(ABC):
    """A subclass's fields are plain values, so that a checkpoint which holds them loads with `weights_only=True`."""

    exact_labels = False  # It is a field of the readers that offer `dataset.exact_labels`.

    @abstractmethod
    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> LabelledExamples:
        """Unless they must be `labelled`, an example without a label gets "", and one without a target gets NaN."""

    def inputs(self, x: Any, device: torch.device | str = "cpu") -> Inputs:
        """What the learner takes for these entries of `LabelledExamples.x`."""
        return send(x, torch.device(device))

    def decode(self, x: Any, device: torch.device | str = "cpu") -> tuple[Inputs, dict[int, str]]:
        """The `inputs` of the entries that can be read, and the reason for each place in `x` that can't."""
        return self.inputs(x, device), {}

    def stored(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in stored.items() if name != "kind"})
