"""What reads a user's examples, the same way in training and in prediction. A checkpoint stores its reader."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from meta_exp.base.ranges import Column
from meta_exp.core.devices import send
from meta_exp.core.inputs import Inputs
from meta_exp.data.tables.table import Table


@dataclass(frozen=True)
class Rows:
    """The examples of one file or folder."""

    shown: dict[str, list[str]]  # the columns that tell a user which example a prediction is for
    examples: list[str] | Tensor  # texts, or numbers that have been scaled
    labels: list[str] | None = None
    targets: Tensor | None = None  # `[examples, 1]`, in the target's own units
    groups: list[str] | None = None


@dataclass(frozen=True)
class Reader(ABC):
    """A subclass's fields are plain values, so that a checkpoint which holds them loads with `weights_only=True`."""

    @abstractmethod
    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> Rows:
        """Unless they must be `labelled`, an example without a label gets "", and one without a target gets NaN."""

    def inputs(self, examples: Any, device: torch.device | str = "cpu") -> Inputs:
        """What the learner takes for these `Rows.examples`."""
        return send(examples, torch.device(device))

    def stored(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}


def restore_reader(stored: dict[str, Any]) -> Any:
    from meta_exp.data.array_files import ArrayReader
    from meta_exp.data.tables.columns import TableReader
    from meta_exp.data.text import TextReader

    kinds = {kind.__name__: kind for kind in (ArrayReader, TableReader, TextReader)}
    return kinds[stored["kind"]](**{name: value for name, value in stored.items() if name != "kind"})


def sheet_key(labelled: bool) -> str:
    """The key of meta-predict that names the sheet of the support set, or of the queries."""
    return "support_sheet" if labelled else "query_sheet"


def shown_columns(table: Table) -> dict[str, list[str]]:
    return table.cells.fill_null("").to_dict(as_series=False)


def labels_in(table: Table, column: str, is_required: bool) -> list[str]:
    """Unless the labels are required, a missing one is the empty string."""
    return table.labels(column) if is_required else table.cells[column].fill_null("").to_list()
