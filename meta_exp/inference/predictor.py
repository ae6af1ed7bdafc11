"""From a reader's examples to answers, for images, texts, tables and arrays alike."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.base.logs import track
from meta_exp.base.names import name_some
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.inputs import Inputs, tensors_of
from meta_exp.data.checks import name_key
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.data.tables.names import as_id
from meta_exp.engines.audit.predictions import is_transductive
from meta_exp.evaluation.calibration import Validated
from meta_exp.evaluation.rehearsal import support_rows
from meta_exp.inference.network import device_of
from meta_exp.inference.suitability import check_images
from meta_exp.inference.task import Task

log = logging.getLogger(__name__)
# Adapting holds the activations of a whole support set at once.
MOST_EXAMPLES, MOST_NUMBERS, MOST_PIXELS, MOST_TOKENS = 100_000, 50_000_000, 20_000_000, 100_000
ROWS_AT_ONCE, IMAGES_AT_ONCE, PIXELS_AT_ONCE = 1024, 64, 250_000
AUDITED = 16  # support examples


@dataclass
class Decoder:
    """Turns examples into the learner's inputs, and names all that can't be read in one message at the end."""

    reader: Reader
    examples: LabelledExamples
    device: torch.device
    skip_unreadable: bool

    def __post_init__(self) -> None:
        self.unreadable: list[str] = []
        self.side = self.reader.preprocessing.size if isinstance(self.reader, ImageReader) else None
        self.at_once = max(1, min(IMAGES_AT_ONCE, PIXELS_AT_ONCE // self.side**2)) if self.side else ROWS_AT_ONCE

    def __call__(self, rows: list[int]) -> tuple[list[int], Inputs]:
        """The readable rows and their inputs. An encoder is given a few images at a time, as they are large."""
        kept, parts, x = list[int](), [], self.examples.x
        for batch in _batches(rows, self.at_once if self.side else len(rows)):
            chosen = x[batch] if isinstance(x, Tensor) else [x[row] for row in batch]
            inputs, reasons = self.reader.decode(chosen, self.device)
            self.unreadable += [f"{chosen[place]}: {reason}" for place, reason in reasons.items()]
            kept += [row for place, row in enumerate(batch) if place not in reasons]
            parts.append(inputs)
        return kept, torch.cat(parts) if parts[1:] else parts[0]

    def finish(self) -> None:
        names, are_all = name_some(self.unreadable, 200, "\n  "), len(self.unreadable) == len(self.examples.x)
        if self.unreadable and (are_all or not self.skip_unreadable):
            advice = "Replace them" + ("" if are_all else ", or add skip_unreadable=true")
            raise UsageError(f"Unreadable images ({len(self.unreadable):,}). {advice}.\n  {names}")
        if self.unreadable:
            log.warning("Skipped, as unreadable:\n  %s", names)


class Predictor:
    """Adapts to a support set: to each group by itself, if the checkpoint and the examples have groups."""

    def __init__(
        self,
        algorithm: Algorithm,
        reader: Reader,
        calibration: list[Validated] | None,
        support: LabelledExamples,
        mix: str = "support",
        skip_unreadable: bool = False,
        classes: list[str] | None = None,
    ) -> None:
        require_choice("mix", mix, "support", "equal")
        self.algorithm, self.reader, self.calibration = algorithm, reader, calibration
        self.support, self.mix = support, mix
        # The learner predicts (target - shift) / scale.
        self.shift, self.scale = getattr(reader, "target_mean", 0.0), getattr(reader, "target_scale", 1.0)
        self.classes: list[str] = classes or getattr(reader, "classes", None) or sorted({*(support.labels or [])})
        y = self._targets()
        self.groups = _rows_by_group([as_id(group) for group in support.groups or []])
        if not self.groups:
            self._refuse_too_many(len(y))
        decoder = Decoder(reader, support, device_of(algorithm), skip_unreadable)
        self.rows, x = decoder(list(range(len(y))))
        decoder.finish()
        self.examples = Examples(x, y[self.rows])
        if lost := set(self.classes) - {support.labels[row] for row in self.rows if support.labels}:
            raise UsageError(
                f"These support classes have no readable image: {name_some(sorted(lost))}. Add one to each."
            )
        if isinstance(reader, ImageReader):
            check_images(list(support.x), reader.preprocessing)

    @cached_property
    def task(self) -> Task:
        """The method after adapting to all the support examples together."""
        return self._adapt(list(range(len(self.rows))))

    @cached_property
    def transductive(self) -> bool:
        """Whether a query's answer depends on the others. A method that follows their order is refused."""
        task = self.task_of(max(self.usable_groups, key=lambda name: len(self.groups[name]), default=None))
        sample = self.examples.select(torch.linspace(0, len(self.rows) - 1, min(AUDITED, len(self.rows))).long())
        return is_transductive(lambda queries: task.outputs(queries.x), sample)

    @cached_property
    def usable_groups(self) -> list[str]:
        return [name for name, rows in self.groups.items() if len(self.examples.y[rows].unique()) >= len(self.classes)]

    def task_of(self, group: str | None) -> Task:
        return self.task if group is None else self._adapt(self.groups[group])

    def share_out(self, query: LabelledExamples) -> dict[str | None, list[int]]:
        """The query rows of each support group. Those under None get the model of all the support rows."""
        names = [as_id(group) for group in query.groups or []]
        if not (self.groups and names):
            if len(self.groups or {*names}) > 1:
                column = getattr(self.reader, "group", None)
                log.warning('Only one of the files has the column "%s", so all rows are taken as one group.', column)
            return {None: list(range(len(query.x)))}
        if others := {*names}.difference(self.usable_groups):
            log.warning(
                "These groups %s, so they get a model that is adapted to all the support rows: %s",
                "lack support rows of some class" if self.classes else "have no support rows",
                name_some(sorted(others)),
            )
        return _rows_by_group([None if name in others else name for name in names])

    def answers(
        self, query: LabelledExamples, shares: dict[str | None, list[int]], skip_unreadable: bool = False
    ) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Each readable query's row, with its label, confidence and familiarity, or else with its predicted target."""
        decoder = Decoder(self.reader, query, device_of(self.algorithm), skip_unreadable)
        for group, rows in shares.items():
            task = self.task_of(group)
            # A query folder is sorted by class, so a batch of it would mislead a method that looks at its mix.
            if self.transductive:
                self._refuse_too_many(len(rows), self.examples.x, "A transductive method's set of queries")
            for batch in _batches(rows, len(rows) if self.transductive else decoder.at_once):
                kept, x = decoder(batch)
                if not kept or (decoder.unreadable and not skip_unreadable):
                    continue
                if self.classes:
                    found: list[Any] = [(self.classes[label], *numbers) for label, *numbers in task.classify(x)]
                else:
                    found = [(self.shift + self.scale * value,) for value in task.outputs(x).flatten().tolist()]
                yield from zip(kept, found, strict=True)
        decoder.finish()

    def table(
        self, query: LabelledExamples, shares: dict[str | None, list[int]], skip_unreadable: bool = False
    ) -> tuple[list[int], dict[str, list[Any]]]:
        """The rows that were answered, and their own columns followed by the answers'."""
        answered = track(self.answers(query, shares, skip_unreadable), "Predicting", len(query.x), transient=True)
        rows, values = zip(*sorted(answered), strict=True)
        names = ("label" if isinstance(self.reader, ImageReader) else "prediction", "confidence", "familiarity")
        answers = dict(zip(names, map(list, zip(*values, strict=True)), strict=False))
        answers |= {"transductive": [True] * len(rows)} if self.transductive else {}
        columns: dict[str, list[Any]] = {}
        for name, cells in query.shown.items():
            while name in answers or name in columns:
                name = f"query {name}"
            columns[name] = [cells[row] for row in rows]
        return list(rows), columns | answers

    def are_later(self, query: LabelledExamples, shares: dict[str | None, list[int]]) -> np.ndarray:
        """Whether each query comes after the support rows that answer it. Without times, all do."""
        are_later = np.ones(len(query.x), bool)
        if query.times is not None and self.support.times is not None:
            for group, rows in shares.items():
                latest = self.support.times[self.rows if group is None else self.groups[group]].max()
                are_later[rows] = ~(query.times[rows] <= latest)
        return are_later

    def _adapt(self, rows: list[int]) -> Task:
        support = self.examples.select(torch.tensor(rows))
        self._refuse_too_many(len(support_rows(self.algorithm, support.y)) if self.classes else len(rows), support.x)
        times = None if self.support.times is None else torch.from_numpy(self.support.times[rows])
        is_encoded = isinstance(self.reader, ImageReader) and bool(self.reader.encoder)
        return Task(self.algorithm, support, self.calibration, is_encoded, self.mix, times)

    def _refuse_too_many(self, n: int, x: Inputs | None = None, what: str = "The support set") -> None:
        most = MOST_EXAMPLES
        if isinstance(self.reader, ImageReader):
            most = most if self.reader.encoder else MOST_PIXELS // self.reader.preprocessing.size**2
        elif x is not None:
            most = min(most, (MOST_NUMBERS if isinstance(x, Tensor) else MOST_TOKENS) // tensors_of(x)[0][0].numel())
        if n > most:
            raise UsageError(f"{what} counts as {n:,} examples, and the limit at their size is {most:,}. Keep fewer.")

    def _targets(self) -> Tensor:
        if self.support.targets is not None:
            return ((self.support.targets - self.shift) / self.scale).float()
        if len(self.classes) < 2:
            raise UsageError(f"The support set needs two classes or more, but has only: {name_some(self.classes)}.")
        spellings = {name_key(name): name for name in self.classes}
        twin = next((name for name in self.classes if spellings[name_key(name)] != name), None)
        if twin and not self.reader.exact_labels:
            raise UsageError(
                f'The support set spells a class as "{twin}" and "{spellings[name_key(twin)]}". Use one name.'
            )
        if {*(labels := self.support.labels or [])} != {*self.classes}:
            raise UsageError(
                f"The support set has the labels {name_some(sorted({*labels}))}. It needs examples of each of these "
                f"classes, and of no other: {name_some(self.classes)}."
            )
        numbers = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor([numbers[label] for label in labels])


def _batches(rows: list[int], size: int) -> Iterator[list[int]]:
    return (rows[start : start + size] for start in range(0, len(rows), max(size, 1)))


def _rows_by_group(groups: Sequence[Any]) -> dict[Any, list[int]]:
    rows = defaultdict(list)
    for row, group in enumerate(groups):
        rows[group].append(row)
    return dict(rows)
