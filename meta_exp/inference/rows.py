"""Predictions for texts, the rows of a table, or arrays."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.inputs import tensors_of
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.evaluation.calibration import Validated
from meta_exp.inference.network import device_of, support_rows
from meta_exp.inference.task import Task

log = logging.getLogger(__name__)
ANSWERS = ("prediction", "confidence", "familiarity")  # A regression has only the first.
MAX_SUPPORT_ROWS, MAX_SUPPORT_NUMBERS = 100_000, 50_000_000  # Adapting holds all their activations at once.
MAX_SUPPORT_TOKENS = 100_000
ROWS_AT_ONCE = 1024
TEXTS_AT_ONCE = 64  # Of 100 or more, the tokenizer would shorten the longest.


class RowPredictor:
    """Reads a support file, and adapts to it: to each group by itself, if the checkpoint and the file have groups."""

    def __init__(
        self, algorithm: Algorithm, reader: Reader, calibration: list[Validated] | None, support: Path, encoding: str
    ) -> None:
        self.algorithm, self.reader, self.calibration = algorithm, reader, calibration
        self.device, self.rows = device_of(algorithm), reader.read(support, labelled=True, encoding=encoding)
        self.groups = _rows_by_group(self.rows.groups or [])
        # The learner predicts (target - shift) / scale.
        self.shift, self.scale = getattr(reader, "target_mean", 0.0), getattr(reader, "target_scale", 1.0)
        self.classes: list[str] = getattr(reader, "classes", None) or sorted(set(self.rows.labels or []))
        self.y = self._targets(support)

    @cached_property
    def task(self) -> Task:
        """The method after adapting to all the support rows together."""
        return self._adapt(range(len(self.y)))

    def columns(self, query: LabelledExamples) -> list[str]:
        """The query's own columns, and then the answers'. A name that both have is changed in the query's."""
        answers = ANSWERS if self.classes else ANSWERS[:1]
        names = list(answers)
        for name in query.shown:
            while name in names:
                name = f"query {name}"
            names.append(name)
        return [*names[len(answers) :], *answers]

    def predict(self, query: LabelledExamples) -> dict[str, list[Any]]:
        """The values of each of `columns`."""
        answers: dict[int, tuple[Any, ...]] = {}
        for task, rows in track(self._batches(query), "Predicting", console=Console(stderr=True), transient=True):
            x = self.reader.inputs(_select(query.x, rows), self.device)
            if self.classes:
                found = [(self.classes[label], *numbers) for label, *numbers in task.classify(x)]
            else:
                found = [(self.shift + self.scale * value,) for value in task.outputs(x).flatten().tolist()]
            answers.update(zip(rows, found, strict=True))
        values = map(list, zip(*(answers[row] for row in range(len(answers))), strict=True))
        return dict(zip(self.columns(query), [*query.shown.values(), *values], strict=True))

    def _batches(self, query: LabelledExamples) -> Iterator[tuple[Task, Sequence[int]]]:
        size = ROWS_AT_ONCE if isinstance(query.x, Tensor) else TEXTS_AT_ONCE
        for group, rows in self._share_out(query).items():
            task = self.task if group is None else self._adapt(self.groups[group])
            yield from ((task, rows[start : start + size]) for start in range(0, len(rows), size))

    def _share_out(self, query: LabelledExamples) -> dict[str | None, list[int]]:
        """The query rows of each support group. Those under None get the model of all the support rows."""
        wanted = set(query.groups or [])
        if not (self.groups and wanted):
            if len(self.groups or wanted) > 1:
                column = getattr(self.reader, "group", None)
                log.warning('Only one of the files has the column "%s", so all rows are taken as one group.', column)
            return {None: list(range(len(query.x)))}
        usable = {name for name, rows in self.groups.items() if len(self.y[rows].unique()) >= len(self.classes)}
        if others := sorted(wanted - usable):
            log.warning(
                "These groups %s, so they get a model that is adapted to all the support rows: %s",
                "lack support rows of some class" if self.classes else "have no support rows",
                name_some(others),
            )
        return _rows_by_group([group if group in usable else None for group in query.groups or []])

    def _adapt(self, rows: Sequence[int]) -> Task:
        y = self.y[torch.tensor(rows)]
        n_rows = len(support_rows(self.algorithm, y)) if self.classes else len(y)
        _refuse_above(MAX_SUPPORT_ROWS, n_rows)
        x = self.reader.inputs(_select(self.rows.x, rows), self.device)
        most = MAX_SUPPORT_NUMBERS if isinstance(x, Tensor) else MAX_SUPPORT_TOKENS
        _refuse_above(most // tensors_of(x)[0][0].numel(), n_rows)
        return Task(self.algorithm, Examples(x, y), self.calibration)

    def _targets(self, support: Path) -> Tensor:
        if (labels := self.rows.labels) is None:
            assert self.rows.targets is not None
            return ((self.rows.targets - self.shift) / self.scale).float()
        if len(self.classes) < 2:
            raise UsageError(f"The support set needs two classes or more, but has only: {name_some(self.classes)}.")
        if {*labels} != {*self.classes}:
            raise UsageError(
                f"{support} has the labels {name_some(sorted({*labels}))}. It needs examples of each class that the "
                f"checkpoint was trained on, and of no other: {name_some(self.classes)}."
            )
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers[label] for label in labels])


def _refuse_above(most: int, n_rows: int) -> None:
    if n_rows > most:
        raise UsageError(f"The support set counts as {n_rows:,} examples, and the limit is {most:,}. Keep fewer.")


def _rows_by_group(groups: Sequence[Any]) -> dict[Any, list[int]]:
    rows = defaultdict(list)
    for row, group in enumerate(groups):
        rows[group].append(row)
    return dict(rows)


def _select(examples: Any, rows: Sequence[int]) -> Any:
    return examples[torch.tensor(rows)] if isinstance(examples, Tensor) else [examples[row] for row in rows]
