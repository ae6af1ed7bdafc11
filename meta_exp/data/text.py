"""A user's own texts: a table with a column of texts and a column of labels."""

import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Count
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.core.inputs import Inputs
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.hashes import hash_texts
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.splits import Trained, divide
from meta_exp.data.tables.roles import find_split_column, row_namer
from meta_exp.data.tables.table import Table, quote_some, read_table
from meta_exp.data.tasks import ExampleTasks
from meta_exp.data.text_files import LABEL_NAMES, TEXT_NAMES, TextReader

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class Text(ExampleTasks):
    """Tasks that are draws of the classes in a table of texts.

    Args:
        path: A CSV, TSV, JSON Lines, Parquet or Excel file.
        text: The column of texts, if the header doesn't make it plain.
        label: The column of classes, likewise.
        split: The column that says train, val or test. Without one, the classes are divided by their names.
        val_classes: The number of validation classes. It is 16% of them by default.
        test_classes: The number of test classes. It is 20% of them by default.
        resplit: Ignores the column of splits.
        encoding: The encoding of a text file.
        sheet: The sheet of a workbook that has several.
        tokenizer: The Hugging Face model whose tokens the learner takes, in place of an encoder's features.
        encoder: The frozen model whose features the learner takes, as `[examples, features]`.
        device: Where the encoder computes.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.
        table: A table that has been read already. `path` then only names it.
        exact_labels: Takes labels as written, even if they look like lists or like spellings of one another.

    Examples:
        >>> source = Text("intents.csv", encoder="sentence-transformers/all-MiniLM-L6-v2")
        >>> training_tasks(source, Shape(5, 1, 2), n_tasks=4, seed=0, step=0).support.x.shape
        torch.Size([4, 5, 384])
    """

    def __init__(
        self,
        path: str,
        text: Column = None,
        label: Column = None,
        split: Column = None,
        val_classes: Count | None = None,
        test_classes: Count | None = None,
        resplit: bool = False,
        encoding: str = "utf-8",
        tokenizer: str | None = None,
        encoder: str | None = None,
        device: torch.device | str = "cpu",
        trained: Trained | None = None,
        sheet: Column = None,
        table: Table | None = None,
        exact_labels: bool = False,
    ) -> None:
        if tokenizer and encoder:
            raise UsageError(f"encoder={encoder} has no use, as the learner reads tokens. Set learner.name instead.")
        file = Path(path)
        table = table or read_table(file, encoding, sheet=sheet, expected=TEXT_NAMES + LABEL_NAMES)
        reader = TextReader.restore(trained.reader) if trained and trained.reader else TextReader(tokenizer=tokenizer)
        split = find_split_column(table, split)
        candidates = [name for name in table.names if name != split]
        text, label = reader.columns(table, candidates, text, label)
        if text is None or label is None or text == label:
            raise UsageError(
                f"{file} has the columns {quote_some(table.names, 30)}. Say which holds the texts and which their "
                "classes: dataset.text=COLUMN dataset.label=COLUMN"
            )
        texts, labels = (
            table.texts(text),
            replace(table, exact_labels=exact_labels or bool(trained and trained.is_unchecked)).labels(label),
        )
        given = table.splits(split) if split and not resplit else None
        splits = divide(file, labels, given, {"test": test_classes, "val": val_classes}, trained)

        name = reader.encoder or tokenizer or encoder or DEFAULT_ENCODER
        model = Encoder(name, "text", device, trained.weights_of(name) if trained else None)
        reader = replace(
            reader, text=text, label=label, encoder=None if tokenizer else model.name, weights=model.weights
        )
        self.model, self.texts, self.text_reader = model, texts, reader
        examples = LabelledExamples({}, texts, labels, hashes=hash_texts(texts), where=row_namer(table))
        super().__init__(examples, splits, replace(reader, exact_labels=exact_labels), trained)

        notes = [f'The texts are in "{text}", and their classes in "{label}".']
        notes += [f'The splits are in "{split}".'] * bool(given)
        unused = [name for name in table.names if name not in (text, label, split if given else None)]
        notes += [f"Columns that aren't read: {name_some(unused)}"] * bool(unused)
        self.log_summary(f"{file}, as {'tokens' if tokenizer else 'features'} of {model.name}", notes)

    @cached_property
    def inputs(self) -> Inputs:
        return self.text_reader.inputs(self.texts) if self.text_reader.tokenizer else self.model.cached(self.texts)

    def sizes(self, shape: Shape) -> dict[str, object]:
        return super().sizes(shape) | {"encoder_weights": self.model.weights}

    def through_encoder(self, encoder: str, device: torch.device | str) -> TaskSource:
        return self  # It was built with that encoder.

    def for_baseline(self) -> TaskSource:
        """Tokens have no mean, so the baseline gets the frozen model's features."""
        if not self.text_reader.tokenizer:
            return self
        frozen = copy.copy(self)
        frozen.inputs = self.model.cached(self.texts)
        return frozen

    def _digested(self) -> object:
        return self.texts, self.model.digest
