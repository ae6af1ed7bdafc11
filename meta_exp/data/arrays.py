"""A user's own arrays, such as signals: class folders of .npy files, or one .npz file with `x` and `y`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from meta_exp.base.ranges import Count
from meta_exp.data.array_files import ArrayReader, find_arrays, in_words
from meta_exp.data.rows import RowTasks, row_keys, warn_of_duplicates
from meta_exp.data.splits import Trained, divide


class Arrays(RowTasks):
    """Tasks that are draws of classes. An example is a vector, a series with one channel or several, or an image.

    Args:
        path: Class folders of .npy files, train, val and test folders of those, or an .npz file. That holds `x` with
            the examples on its first axis, `y` with their classes, and perhaps `split`.
        series: Whether an example with one axis is a series. By default it is one if neighbouring values are alike.
        length: Stretches every series to this length.
        val_classes: The number of validation classes. It is 16% of them by default.
        test_classes: The number of test classes. It is 20% of them by default.
        resplit: Ignores the given splits.
        trained: For `stage=test`, what the checkpoint knows of its own data.

    Examples:
        >>> source = Arrays("heartbeats.npz", length=256)  # series with two channels
        >>> training_tasks(source, Shape(5, 1, 2), n_tasks=4, seed=0, step=0).support.x.shape
        torch.Size([4, 5, 2, 256])
    """

    def __init__(
        self,
        path: str,
        series: bool | None = None,
        length: Annotated[int, Ge(2), Le(1_000_000)] | None = None,
        val_classes: Count | None = None,
        test_classes: Count | None = None,
        resplit: bool = False,
        trained: Trained | None = None,
    ) -> None:
        root = Path(path)
        found = find_arrays(root, labelled=True)
        assert found.labels is not None
        given = None if resplit else found.splits
        splits = divide(root, found.labels, given, {"test": test_classes, "val": val_classes}, trained)
        is_training = np.isin(found.labels, splits["train"])
        reader = (
            ArrayReader.restore(trained.sizes["reader"])
            if trained
            else ArrayReader.fit(found, is_training, series, length)
        )
        inputs = reader.examples(found, root)
        super().__init__(inputs.contiguous, found.labels, splits, {"reader": reader.stored()}, inputs)
        self.describe(f"{root}, as {in_words(reader.shape)}", found.notes)
        warn_of_duplicates(row_keys(inputs), found.labels, splits, found.names.__getitem__)
