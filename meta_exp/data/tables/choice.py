"""Which of a table's rows and columns a learner may see."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.findings import Kind
from meta_exp.base.names import name_some
from meta_exp.data.tables.columns import TableReader, fit_columns, mean_and_scale
from meta_exp.data.tables.giveaways import codes, giveaways, refuse_subtotals
from meta_exp.data.tables.table import Table, quote_some

log = logging.getLogger(__name__)
Columns = Sequence[str | int] | str | int | None
ID_NAME = re.compile(r"(?i:id|index|row|uuid|unnamed: ?\d+|.*[ _.-]id)|.*[a-z]I[Dd]")


class Roles(NamedTuple):
    """The columns that aren't features."""

    target: str
    group: str | None
    split: str | None
    has_classes: bool


def fit_reader(
    table: Table,
    roles: Roles,
    is_training: np.ndarray,
    features: Columns,
    ignore: Columns,
    categorical: Columns,
    series: bool | None,
) -> tuple[TableReader, list[str]]:
    """Choose the columns that the learner reads, and scale them by the training rows. The notes are for the user."""
    categories = _match(table, categorical, "categorical")
    columns, left_out = _choose_columns(table, roles, features, ignore, categories)

    def fit(names: list[str]) -> tuple[TableReader, list[str]]:
        if not names:
            raise UsageError(
                f"{table.path} has no column left to learn from. Name some with dataset.features, or for sentences use "
                f"dataset=text. It has {quote_some(table.names, 30)}."
            )
        return fit_columns(table, roles.target, names, is_training, categories, series)

    reader, notes = fit(columns)
    # A point of a series is a measurement, however well it tells the classes apart.
    suspects = [] if reader.is_series else columns
    found = giveaways(table, suspects, roles.target, roles.group, roles.has_classes, is_training)
    for name, reason in found.items():
        if name in _listed(features):
            findings.report(
                Kind.UNUSUAL_DATA, f'The column "{name}" {reason}, and is read as dataset.features names it.'
            )
        else:
            columns.remove(name)
            findings.report(
                Kind.LEFT_OUT,
                f'The column "{name}" {reason}, so it is left out. If it is known before the target is, name it in '
                "dataset.features.",
            )
    if found:
        reader, notes = fit(columns)
    reader = replace(reader, group=roles.group, has_classes=roles.has_classes)
    return _fit_target(reader, table, is_training) if roles.group else reader, notes + left_out


def target_has_classes(table: Table, target: str, group: str | None, asked: bool | None) -> bool:
    if not group:
        if asked is False:
            raise UsageError("Regression needs a column that says which task a row is of: add dataset.group=COLUMN.")
        if table.is_numeric(target) and (n := table.cells[target].n_unique()) > max(len(table) / 2, 20):
            raise UsageError(
                f'"{target}" has {n:,} different numbers in {len(table):,} rows, so it holds no classes. To predict '
                "a number, name the column that says which task a row is of: dataset.group=COLUMN."
            )
        return True
    is_numeric, n_values = table.is_numeric(target), table.cells[target].drop_nulls().n_unique()
    if asked is False and not is_numeric:
        raise UsageError(f'"{target}" holds {n_values:,} classes, and no numbers. To classify, add n_way={n_values}.')
    if not asked and is_numeric and n_values == 2:
        log.info('"%s" is predicted as a number. To treat its two values as classes, add n_way=2.', target)
    return not is_numeric if asked is None else asked


def usable_rows(table: Table, target: str, group: str | None, has_classes: bool, only_reports: bool = False) -> Table:
    """A row that is alone in its group or class is in no episode. It may be a total, which would skew the scales."""
    is_missing = table.cells[target].is_null().to_numpy() if has_classes else np.isnan(table.numbers(target))
    if is_missing.all():
        raise UsageError(f'{table.path}: the column "{target}" is empty. Name another dataset.target.')
    names = table.cells[group or target]
    is_alone = (names.is_unique() & names.is_not_null()).to_numpy() & ~is_missing
    if not (is_kept := ~(is_missing | is_alone)).any():
        key = "group" if group else "target"
        raise UsageError(f'{table.path}: no two rows have the same "{names.name}". Name another dataset.{key}.')
    for reason, rows in {"they have no target": is_missing, f'no other row has their "{names.name}"': is_alone}.items():
        if rows.any():
            numbers = name_some(table.row_numbers[rows], 5)
            findings.report(Kind.LEFT_OUT, f"Rows of {table.path.name} are left out, as {reason}: rows {numbers}.")
    if not is_kept.all():
        table = replace(table, cells=table.cells.filter(is_kept), row_numbers=table.row_numbers[is_kept])
    if not has_classes:
        refuse_subtotals(table, target, table.numbers(target), codes(table, str(names.name)), only_reports)
    return table


def _choose_columns(
    table: Table, roles: Roles, features: Columns, ignore: Columns, categorical: list[str]
) -> tuple[list[str], list[str]]:
    """The columns that the learner reads, and notes on the others."""
    ignored = _match(table, ignore, "ignore")
    wanted = table.names if features is None else _match(table, features, "features")
    columns = [name for name in wanted if name not in (*roles[:3], *ignored)]
    unasked = [name for name in columns if features is None and name not in categorical]
    identifiers = [name for name in unasked if _is_identifier(table, name, has_groups=roles.group is not None)]
    columns = [name for name in columns if name not in identifiers]
    others = [name for name in table.names if name not in (*roles[:3], *columns, *identifiers)]
    kinds = {"Left out, as they name or date rows or hold free text": identifiers, "Left out, as you asked": others}
    return columns, [f"{kind}: {name_some(names)}" for kind, names in kinds.items() if names]


def _is_identifier(table: Table, name: str, has_groups: bool) -> bool:
    """Whether a column only names the rows. In a sorted file, a row's number or date would give its class away.

    Within groups a date is a feature, and so is a count that starts anew in each group, such as a patient's day.
    """
    cells = table.cells[name].drop_nulls()
    if not table.is_numeric(name):
        return not has_groups if table.is_dated(name) else cells.n_unique() > max(len(table) / 2, 20)
    steps = np.diff(table.numbers(name))
    counts_rows = len(steps) > 1 and bool((steps == 1).mean() > 0.9)
    if counts_rows and not has_groups:
        return True
    return (counts_rows or bool(ID_NAME.fullmatch(name))) and cells.n_unique() > len(table) / 2


def _listed(patterns: Columns) -> list[str]:
    return [*map(str, [patterns] if isinstance(patterns, str | int) else patterns or ())]


def _match(table: Table, patterns: Columns, key: str) -> list[str]:
    matches: set[str | None] = set()
    for pattern in _listed(patterns):
        found = [name for name in table.names if name == pattern or fnmatchcase(name, pattern)]
        matches.update(found or [table.find(pattern, f"dataset.{key}")])
    return [name for name in table.names if name in matches]


def _fit_target(reader: TableReader, table: Table, is_training: np.ndarray) -> TableReader:
    if reader.has_classes:
        return replace(reader, classes=sorted(set(np.array(table.labels(reader.target))[is_training].tolist())))
    mean, scale = mean_and_scale(table.numbers(reader.target)[is_training])
    return replace(reader, target_mean=mean, target_scale=scale)


def scaled_targets(reader: TableReader, table: Table, target: str) -> Tensor:
    if reader.classes is None:
        return torch.from_numpy((table.numbers(target) - reader.target_mean) / reader.target_scale).float()[:, None]
    labels, place = table.labels(target), {name: number for number, name in enumerate(reader.classes)}
    if (row := next((row for row, label in enumerate(labels) if label not in place), None)) is not None:
        raise UsageError(
            f"{table.where(row, target)}: no training group has the class {labels[row]!r}. Every group must have the "
            f"same classes, which are {quote_some(reader.classes)}."
        )
    return torch.tensor([place[label] for label in labels])


def refuse_other_roles(reader: TableReader, table: Table, target: str, group: str | None) -> None:
    """Another file may have other names for the checkpoint's target and group, but they can't be other columns."""
    for key, given, own in (("target", target, reader.target), ("group", group, reader.group)):
        if given != own and own in table.names:
            raise UsageError(f'dataset.{key}={given}: the checkpoint\'s {key} is "{own}". Leave the key out.')
