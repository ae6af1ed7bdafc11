"""From a table's columns to a learner's inputs. Scales and categories come from the training rows alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column
from meta_exp.data.hashes import hash_columns, hash_texts, places_of
from meta_exp.data.listing import as_seen
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.data.tables.names import as_id, as_whole, plain_name, quote_some
from meta_exp.data.tables.order import times_in
from meta_exp.data.tables.roles import labels_in, sheet_key, shown_columns
from meta_exp.data.tables.table import Table, read_table

MOST_CATEGORIES = 100  # A column keeps this many. All rarer ones look alike to the learner.
MOST_VALUES = 10**9  # rows × inputs, which take 4 GB
FARTHEST = 10.0  # in standard deviations. A wilder value would make the inner loop diverge.
FAR_FROM_TRAINING = (
    f"most values are {FARTHEST:g} standard deviations or more from the training mean, and are cut off there. "
    "Check their units."
)
SHORTEST_SERIES = 16


@dataclass(frozen=True)
class TableReader(Reader):
    """A number is standardised, and a missing one becomes the mean. A category gets an input of its own."""

    target: str
    group: str | None = None
    numbers: dict[str, tuple[float, float]] = field(default_factory=dict)  # each column's mean and scale
    flagged: list[str] = field(default_factory=list)  # the columns with a further input, which is 1 for a gap
    categories: dict[str, list[str]] = field(default_factory=dict)
    dates: list[str] = field(default_factory=list)  # those of `numbers` that count days
    is_series: bool = False
    exact_dates: bool = False  # whether time zones and fractions of a second count
    has_classes: bool = True
    classes: list[str] | None = None  # the learner's outputs, where tasks are groups
    target_mean: float = 0.0
    target_scale: float = 1.0
    time: str | None = None  # the column that orders each group's rows
    exact_labels: bool = False

    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> LabelledExamples:
        expected = [self.target, *self.numbers, *self.categories]
        table = read_table(path, encoding, "encoding", sheet=sheet, sheet_key=sheet_key(labelled), expected=expected)
        table = replace(table, exact_labels=self.exact_labels)
        target = table.find(None, "target", [self.target])
        group = table.find(None, "group", [self.group]) if self.group else None
        if labelled and target is None:
            raise UsageError(f'{path} lacks the target, the column "{self.target}". It has {quote_some(table.names)}.')
        labels = targets = None
        if target and self.has_classes:
            labels = labels_in(table, target, labelled)
        elif target:
            targets = torch.from_numpy(values := table.numbers(target))[:, None]
            if labelled and (gaps := np.isnan(values)).any():
                raise UsageError(f"{table.where(int(gaps.argmax()), target)}: the target is missing. Fill it in.")
        self.warn_of_strange_values(path, x := self.examples(table))
        groups = [*map(str if self.exact_labels else as_id, table.groups(group))] if group else None
        time = table.find(None, "time", [self.time]) if self.time else None
        return LabelledExamples(
            shown_columns(table), x, labels, targets, groups, times_in(table, time) if time else None
        )

    def examples(self, table: Table) -> Tensor:
        """`[rows, inputs]`, or `[rows, 1, length]` for a series."""
        found = self._find_columns(table)
        if lacking := [name for name, column in found.items() if not column]:
            raise UsageError(f"{table.path} lacks columns that the checkpoint was trained on: {quote_some(lacking)}.")
        complete = [name for name in found if name not in self.flagged and "" not in self.categories.get(name, ())]
        empty = [name for name in complete if not table.cells[found[name]].count()]
        if empty and len(table) > 1 and not self.is_series:
            raise UsageError(
                f"{table.path} has no value in {quote_some(empty)}, which every training row had. Fill them in."
            )
        width = len(self.numbers) + len(self.flagged) + sum(map(len, self.categories.values()))
        if len(table) * width > MOST_VALUES:
            raise UsageError(
                f"{table.path}: {len(table):,} rows of {width:,} inputs are above the limit of {MOST_VALUES:,} values. "
                "Use fewer rows, or leave columns out with dataset.ignore."
            )
        x, place = np.zeros((len(table), width), np.float32), 0
        for name, (mean, scale) in self.numbers.items():
            values = self._values(table, name, found[name])
            x[:, place] = standardised(values, mean, scale)
            if name in self.flagged:
                x[:, place := place + 1] = np.isnan(values)
            elif not self.is_series and (n_gaps := int(np.isnan(values).sum())):
                _report(table.path, f'"{name}" is missing in {n_gaps:,} of {len(x):,} rows, and counts as its mean.')
            place += 1
        for name, known in self.categories.items():
            cells, numbers = table.cells[found[name]].fill_null(""), {text: n for n, text in enumerate(known)}
            spellings = {cell: numbers.get(_category(cell), -1) for cell in cells.unique()}
            places = cells.replace_strict(spellings).to_numpy()
            x[places >= 0, place + places[places >= 0]] = 1
            place += len(known)
        return torch.from_numpy(x[:, None] if self.is_series else x)

    def hashes(self, table: Table, target: str, names: Sequence[str]) -> tuple[np.ndarray, bool]:
        """As `hash_columns`, of the columns that the learner reads and, within groups, of the target."""

        def of_texts(column: str) -> np.ndarray:
            texts, places = places_of(table.cells[column].fill_null("").to_list())
            return hash_texts([*map(_category, texts)])[places]

        found = self._find_columns(table)
        others = [of_texts(target) if self.has_classes else table.numbers(target)] if self.group else []
        numbers = (self._values(table, name, found[name]) for name in self.numbers)
        columns = chain(numbers, (of_texts(found[name]) for name in self.categories), others)
        return hash_columns(columns, len(found) + len(others), names)

    def warn_of_strange_values(self, path: Path, x: Tensor) -> None:
        """A new file may have other units or spellings than the training file had, and still be read."""
        widths = [*(1 + (name in self.flagged) for name in self.numbers), *map(len, self.categories.values())]
        columns = dict(zip([*self.numbers, *self.categories], x.flatten(1).split(widths, dim=1), strict=True))
        if far := [name for name in self.numbers if is_mostly_far(columns[name][:, 0])]:
            _report(path, f"in {quote_some(far)}, {FAR_FROM_TRAINING}")
        for name, known in self.categories.items():
            if n := len(x) - int(columns[name].count_nonzero()):
                _report(
                    path,
                    f'in {n:,} of {len(x):,} rows, "{name}" is empty or has a category that the model '
                    f"doesn't know, and counts as none. It knows {quote_some(known, 5)}.",
                )

    def _find_columns(self, table: Table) -> dict[str, str]:
        """The table's own name for each of the columns, or "" if it lacks one."""
        own = {plain_name(name): name for name in table.names} | {name: name for name in table.names}
        return {name: own.get(name) or own.get(plain_name(name), "") for name in (*self.numbers, *self.categories)}

    def _values(self, table: Table, name: str, column: str) -> np.ndarray:
        return table.days(column, self.exact_dates) if name in self.dates else table.numbers(column)


def fit_columns(
    table: Table,
    target: str,
    names: Sequence[str],
    is_training: np.ndarray,
    categorical: Sequence[str],
    series: bool | None,
) -> tuple[TableReader, list[str]]:
    """A reader of the columns `names`, and notes on them for the user."""
    numbers, flagged, categories, dates, notes, samples = {}, [], {}, [], [], []
    for name in names:
        if name not in categorical and ((is_numeric := table.is_numeric(name)) or table.is_dated(name)):
            values = (table.numbers(name) if is_numeric else table.days(name))[is_training]
            dates += [name] * (not is_numeric)
            numbers[name] = mean_and_scale(values)
            flagged += [name] * bool(np.isnan(values).any())
            samples.append(values[:: 1 + len(values) // 1000].copy())
        else:
            counts = Counter[str]()
            for cell, count in table.cells[name].filter(is_training).fill_null("").value_counts().iter_rows():
                counts[_category(cell)] += count
            categories[name] = sorted(sorted(counts, key=lambda text: (-counts[text], text))[:MOST_CATEGORIES])
            if len(counts) > MOST_CATEGORIES:
                notes.append(
                    f'Of the {len(counts):,} categories of "{name}", the {MOST_CATEGORIES} commonest are used.'
                )
    if series is None:
        is_numbered = len({re.sub(r"[\d.,]+", "#", name) for name in names}) == 1
        series = is_numbered and not categories and looks_like_series(np.stack(samples, axis=1))
    if series:
        if categories:
            raise UsageError(
                f"dataset.series=true needs columns of numbers, but these aren't: {quote_some(list(categories))}. "
                "Leave them out with dataset.ignore."
            )
        # One scale for all points keeps the shape of the series.
        numbers, flagged = dict.fromkeys(numbers, mean_and_scale(np.concatenate(samples))), []
        notes.insert(0, f'A row is a series, from "{names[0]}" to "{names[-1]}". If not, add dataset.series=false.')
    else:
        kinds = {"Numbers": numbers, "Dates among them": dates, "Numbers with gaps": flagged, "Categories": categories}
        notes[:0] = [f"{kind}: {name_some(columns, 20)}" for kind, columns in kinds.items() if columns]
    return TableReader(target, None, numbers, flagged, categories, dates, series, exact_dates=True), notes


def looks_like_series(rows: np.ndarray) -> bool:
    """In a series, neighbouring values go together. In an embedding or a list of measurements, they don't."""
    if rows.shape[1] < SHORTEST_SERIES:
        return False
    rows = np.nan_to_num(rows.astype(np.float64))
    rows -= rows.mean(axis=0)
    rows -= rows.mean(axis=1, keepdims=True)
    correlations = (rows[:, 1:] * rows[:, :-1]).sum(axis=1) / np.maximum(np.square(rows).sum(axis=1), 1e-300)
    by_chance = 0.8 / np.sqrt(rows.shape[1])
    return bool(np.abs(correlations).mean() > 0.1 + 1.5 * by_chance)


def mean_and_scale(values: np.ndarray) -> tuple[float, float]:
    if not len(known := values[~np.isnan(values)]):
        return 0.0, 1.0
    scale = float(known.std(dtype=np.float64)) if known.min() < known.max() else 1.0
    return float(known.mean(dtype=np.float64)), scale


def standardised(values: np.ndarray, mean: float | np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    return np.nan_to_num((values - mean) / scale).clip(-FARTHEST, FARTHEST)


def is_mostly_far(scaled: Tensor) -> bool:
    return 2 * int((scaled.abs() >= FARTHEST).sum()) > scaled.numel()


def _report(path: Path, problem: str) -> None:
    findings.report(findings.Kind.UNUSUAL_DATA, f"{path}: {problem}")


def _category(cell: str) -> str:
    """Spreadsheets turn true into TRUE, pandas turns 1 into 1.0, and people type "red" beside "Red"."""
    return as_whole(as_seen(cell).casefold())
