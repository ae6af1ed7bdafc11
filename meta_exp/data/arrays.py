"""A user's own arrays, such as signals: class folders of .npy files, or one .npz file with `x` and `y`."""

from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from meta_exp.base.ranges import Count
from meta_exp.data.array_files import ArrayReader, find_arrays, in_words
from meta_exp.data.hashes import hash_arrays
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.splits import Trained, divide
from meta_exp.data.tasks import ExampleTasks


class Arrays(ExampleTasks):
    """Tasks that are draws of classes. An example is a vector, a series with one channel or several, or an image.

    Args:
        path: Class folders of .npy files, train, val and test folders of those, or an .npz file. That holds `x` with
            the examples on its first axis, `y` with their classes, and perhaps `split`.
        series: Whether an example with one axis is a series. By default it is one if neighbouring values are alike.
        length: Stretches every series to this length.
        val_classes: The number of validation classes. It is 16% of them by default.
        test_classes: The number of test classes. It is 20% of them by default.
        resplit: Ignores the given splits.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.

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
        if trained and trained.reader:
            reader = ArrayReader.restore(trained.reader)
        else:
            reader = ArrayReader.fit(found, np.isin(found.labels, splits["train"]), series, length)
        x = reader.examples(found, root).contiguous()
        hashes, by_chance = hash_arrays(found.arrays, found.labels)
        examples = LabelledExamples(
            {}, x, found.labels, hashes=hashes, equal_by_chance=by_chance, where=found.names.__getitem__
        )
        super().__init__(examples, splits, reader, trained)
        self.log_summary(f"{root}, as {in_words(reader.shape)}", found.notes)

    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        reader = self.reader
        assert isinstance(reader, ArrayReader)
        return np.add(reader.means or 0.0, reader.origins or 0.0), np.array(reader.scales or 1.0)
