"""A user's own table, whose tasks are draws of classes or are groups."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Column, Count
from meta_exp.core.objective import ScaledRegression
from meta_exp.data.hashes import places_of
from meta_exp.data.listing import SPLITS
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.splits import Sizes, Trained, divide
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
from meta_exp.data.tables.order import choose_time, rows_with_time, times_in
from meta_exp.data.tables.roles import find_split_column, row_namer
from meta_exp.data.tables.table import quote_some, read_table
from meta_exp.data.tasks import ExampleTasks
from meta_exp.evaluation.baselines import ShrunkenRidge

TARGET_NAMES = ("target", "label", "class", "y")


class Tabular(ExampleTasks):
    """Tasks from a table: draws of the target's classes or, with `group`, one task for each group.

    Args:
        path: A CSV, TSV, JSON Lines, Parquet or Excel file.
        target: The column to predict.
        group: The column that says which task a row belongs to, such as a customer or a patient.
        time: The column that orders each group's rows, so that the support rows come before the queries, or `"none"`.
            By default it is the table's column of dates, if it has one.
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
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.
        exact_labels: Takes labels as written, even if they look like lists or like spellings of one another.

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
        time: Column = None,
        exact_labels: bool = False,
    ) -> None:
        file = Path(path)
        table = read_table(
            file, encoding, sheet=sheet, expected=[str(name) for name in (target, group, split) if name is not None]
        )
        is_unchecked = bool(trained and trained.is_unchecked)
        table = replace(table, exact_labels=exact_labels)
        target, group = table.find(target, "dataset.target", TARGET_NAMES), table.find(group, "dataset.group")
        split = find_split_column(table, split)
        if target is None or target in (group, split):
            raise UsageError(
                f"Name the column to predict: dataset.target=COLUMN. {file} has {quote_some(table.names, 30)}."
            )
        has_classes = target_has_classes(table, target, group, has_classes)
        table = usable_rows(table, target, group, has_classes, is_unchecked)
        if ordered_by := choose_time(table, time, group, target, is_unchecked):
            is_kept = rows_with_time(table, ordered_by)
            table = replace(table, cells=table.cells.filter(is_kept), row_numbers=table.row_numbers[is_kept])
        names = (
            table.groups(group) if group else replace(table, exact_labels=exact_labels or is_unchecked).labels(target)
        )
        given = table.splits(split) if split and not resplit else None
        wanted: Sizes = {"test": test_classes, "val": val_classes}
        splits = divide(file, names, given, wanted, trained, "groups" if group else "classes")
        units, places = places_of(names)

        notes = [f'The splits are in "{split}".'] * bool(given)
        if ordered_by:
            notes.append(f'The support rows come before the queries in "{ordered_by}". If not, add dataset.time=none.')
        if trained and trained.reader:
            reader = TableReader.restore(trained.reader)
            refuse_other_roles(reader, table, target, group)
        else:
            roles, is_training = Roles(target, group, split, has_classes), np.isin(units, splits["train"])[places]
            reader, on_columns = fit_reader(table, roles, is_training, features, ignore, categorical, series)
            notes += on_columns
        x, y = reader.examples(table), scaled_targets(reader, table, target) if group else None
        hashes, by_chance = reader.hashes(table, target, names)
        examples = LabelledExamples(
            {},
            x,
            labels=None if group else names,
            groups=names if group else None,
            times=times_in(table, ordered_by) if ordered_by else None,
            hashes=hashes,
            equal_by_chance=by_chance,
            where=row_namer(table),
        )
        self.fixed_classes = reader.classes
        super().__init__(examples, splits, replace(reader, time=ordered_by, exact_labels=exact_labels), trained, y)
        if not has_classes:
            self.objective = ScaledRegression(reader.target_scale)
        if trained and trained.reader:
            self.baseline = trained.data.baseline
        elif y is not None:
            is_in = {each: self.is_in(each) for each in SPLITS}
            self.baseline = vars(ShrunkenRidge.fit(x, y, torch.from_numpy(places), is_in))

        task = f'predicting "{target}" within each "{group}"' if group else f'telling the classes of "{target}" apart'
        self.log_summary(f"{file}, for {task}", notes)
        if trained and trained.use == "test" and self.data_digest != trained.data.digest:
            reader.warn_of_strange_values(file, x)

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        reader = self.reader
        assert isinstance(reader, TableReader)
        units = [each for name, own in reader.numbers.items() for each in [own, *[(0, 1)] * (name in reader.flagged)]]
        units += [(0, 1)] * sum(map(len, reader.categories.values()))
        means, scales = np.array(units[:1] if reader.is_series else units).T
        return means, scales
