"""Which of a table's rows and columns a learner may see."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.data.tables.columns import TableReader, fit_columns, is_identifier, mean_and_scale
from meta_exp.data.tables.table import Table, quote_some

log = logging.getLogger(__name__)
Columns = Sequence[str | int] | str | int | None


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
    columns, left_out = _choose_columns(table, roles[:3], features, ignore, categories)
    fields, notes = fit_columns(table, columns, is_training, categories, series)
    reader = TableReader(roles.target, roles.group, has_classes=roles.has_classes, **fields)
    reader = _fit_target(reader, table, is_training) if roles.group else reader
    if not reader.is_series:
        y = table.labels(roles.target) if roles.has_classes else table.numbers(roles.target)
        y = np.unique(y, return_inverse=True)[1] if roles.has_classes else y
        _warn_of_giveaways(reader, reader.examples(table), torch.as_tensor(y), is_training)
    return reader, notes + left_out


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


def usable_rows(table: Table, target: str, group: str | None, has_classes: bool) -> tuple[Table, list[str]]:
    """A row that is alone in its group or class is in no episode. It may be a total, which would skew the scales."""
    is_missing = table.cells[target].is_null().to_numpy() if has_classes else np.isnan(table.numbers(target))
    if is_missing.all():
        raise UsageError(f'{table.path}: the column "{target}" is empty. Name another dataset.target.')
    names = table.cells[group or target]
    is_alone = (names.is_unique() & names.is_not_null()).to_numpy() & ~is_missing
    if not (is_kept := ~(is_missing | is_alone)).any():
        key = "group" if group else "target"
        raise UsageError(f'{table.path}: no two rows have the same "{names.name}". Name another dataset.{key}.')
    if is_kept.all():
        return table, []
    reasons = {"they have no target": is_missing, f'no other row has their "{names.name}"': is_alone}
    notes = [
        f"Left out, as {reason}: rows {name_some(table.row_numbers[rows], 5)}"
        for reason, rows in reasons.items()
        if rows.any()
    ]
    return replace(table, cells=table.cells.filter(is_kept), row_numbers=table.row_numbers[is_kept]), notes


def _choose_columns(
    table: Table, roles: tuple[str | None, ...], features: Columns, ignore: Columns, categorical: list[str]
) -> tuple[list[str], list[str]]:
    """The columns that the learner reads, and notes on the others. `roles` has the target, group and split."""
    ignored = _match(table, ignore, "ignore")
    wanted = table.names if features is None else _match(table, features, "features")
    columns = [name for name in wanted if name not in (*roles, *ignored)]
    unasked = [name for name in columns if features is None and name not in categorical]
    identifiers = [name for name in unasked if is_identifier(table, name, has_groups=roles[1] is not None)]
    if not (columns := [name for name in columns if name not in identifiers]):
        raise UsageError(
            f"{table.path} has no column left to learn from. Name some with dataset.features, or for sentences use "
            f"dataset=text. It has {quote_some(table.names, 30)}."
        )
    others = [name for name in table.names if name not in (*roles, *columns, *identifiers)]
    kinds = {"Left out, as they name or date rows or hold free text": identifiers, "Left out, as you asked": others}
    return columns, [f"{kind}: {name_some(names)}" for kind, names in kinds.items() if names]


def _match(table: Table, patterns: Columns, key: str) -> list[str]:
    matches: set[str | None] = set()
    for pattern in map(str, [patterns] if isinstance(patterns, str | int) else patterns or ()):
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


def _warn_of_giveaways(reader: TableReader, inputs: Tensor, targets: Tensor, is_training: np.ndarray) -> None:
    """A column that restates the target, such as a class's number beside its name, would make any method look good."""
    rows = np.flatnonzero(is_training)[:: 1 + len(inputs) // 20_000]
    y = targets[rows].flatten().numpy()
    for name, column in reader.by_column(inputs[rows]):
        values = column.numpy()
        if values.min() == values.max() or y.min() == y.max():
            continue
        if reader.has_classes:
            pairs = len(set(zip(values.tolist(), y.tolist(), strict=True)))
            gives_away = pairs == len(set(y.tolist())) == len(set(values.tolist()))
        else:
            gives_away = abs(np.corrcoef(values, y)[0, 1]) > 0.9999
        if gives_away:
            log.warning('The column "%s" restates the target. Leave it out with dataset.ignore.', name)
