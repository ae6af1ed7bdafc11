"""A user's own table, whose tasks are draws of classes or are groups."""

from pathlib import Path

import numpy as np
import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Column, Count, Split
from meta_exp.core.objective import ScaledRegression
from meta_exp.data.rows import RowTasks, places_of, row_keys, warn_of_duplicates
from meta_exp.data.splits import Trained, divide
from meta_exp.data.tables.choice import (
    Columns,
    Roles,
    fit_reader,
    refuse_other_roles,
    scaled_targets,
    target_has_classes,
    usable_rows,
)
from meta_exp.data.tables.columns import TableReader
from meta_exp.data.tables.roles import find_split_column
from meta_exp.data.tables.table import quote_some, read_table
from meta_exp.evaluation.baselines import ShrunkenRidge

TARGET_NAMES = ("target", "label", "class", "y")


class Tabular(RowTasks):
    """Tasks from a table: draws of the target's classes or, with `group`, one task for each group.

    Args:
        path: A CSV, TSV, JSON Lines, Parquet or Excel file.
        target: The column to predict.
        group: The column that says which task a row belongs to, such as a customer or a patient.
        features: The columns that the learner reads, by name or by glob. By default it reads all that can help.
        ignore: The columns to leave out.
        categorical: Columns of numbers that are really categories, such as postcodes.
        series: Whether a row is a series. By default, numbered columns with like neighbours are one.
        split: The column that says train, val or test. Without one, classes or groups are divided by their names.
        val_classes: The number of validation classes or groups. It is 16% of them by default.
        test_classes: The number of test classes or groups. It is 20% of them by default.
        resplit: Ignores the column of splits.
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook that has several.
        has_classes: Whether a group's target is a class. By default it is one unless it is a number.
        trained: For `stage=test`, what the checkpoint knows of its own data.

    Examples:
        >>> source = Tabular("pupils.csv", target="score", group="school", features=["age", "hours"])
        >>> support = training_tasks(source, Shape(None, 5, 10), n_tasks=4, seed=0, step=0).support
        >>> support.x.shape, support.y.shape
        (torch.Size([4, 5, 2]), torch.Size([4, 5, 1]))
    """

    def __init__(
        self,
        path: str,
        target: Column = None,
        group: Column = None,
        features: Columns = None,
        ignore: Columns = None,
        categorical: Columns = None,
        series: bool | None = None,
        split: Column = None,
        val_classes: Count | None = None,
        test_classes: Count | None = None,
        resplit: bool = False,
        encoding: str = "utf-8",
        has_classes: bool | None = None,
        trained: Trained | None = None,
        sheet: Column = None,
    ) -> None:
        file = Path(path)
        table = read_table(
            file, encoding, sheet=sheet, expected=[str(name) for name in (target, group, split) if name is not None]
        )
        target, group = table.find(target, "dataset.target", TARGET_NAMES), table.find(group, "dataset.group")
        split = find_split_column(table, split)
        if target is None or target in (group, split):
            raise UsageError(
                f"Name the column to predict: dataset.target=COLUMN. {file} has {quote_some(table.names, 30)}."
            )
        has_classes = target_has_classes(table, target, group, has_classes)
        table, notes = usable_rows(table, target, group, has_classes)
        names = table.labels(group or target)
        given = table.splits(split) if split and not resplit else None
        wanted: dict[Split, int | None] = {"test": test_classes, "val": val_classes}
        splits = divide(file, names, given, wanted, trained, "groups" if group else "classes")
        units, places = places_of(names)
        is_in = {name: np.isin(units, each)[places] for name, each in splits.items()}

        if trained:
            reader = TableReader.restore(trained.sizes["reader"])
            refuse_other_roles(reader, table, target, group)
        else:
            roles = Roles(target, group, split, has_classes)
            reader, on_columns = fit_reader(table, roles, is_in["train"], features, ignore, categorical, series)
            notes += on_columns
        x = reader.examples(table)
        y = scaled_targets(reader, table, target) if group else None
        stored = {"reader": reader.stored()}
        if y is not None:
            fit = ShrunkenRidge.fit
            stored["ridge"] = trained.sizes["ridge"] if trained else vars(fit(x, y, torch.from_numpy(places), is_in))
        super().__init__(x.contiguous, names, splits, stored, x, y, reader.classes)
        if not has_classes:
            self.objective = ScaledRegression(reader.target_scale)

        task = f'predicting "{target}" within each "{group}"' if group else f'telling the classes of "{target}" apart'
        self.describe(f"{file}, for {task}", [f'The splits are in "{split}".'] * bool(given) + notes)
        keys = row_keys(x) if y is None else row_keys(x, y)
        warn_of_duplicates(keys, names, splits, lambda row: f"row {table.row_numbers[row]}")
        if trained and splits != trained.splits:
            reader.warn_of_strange_values(file, x)
