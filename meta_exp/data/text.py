"""A user's own texts: a table with a column of texts and a column of labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Count
from meta_exp.core.devices import send
from meta_exp.core.inputs import Inputs, map_inputs
from meta_exp.data.encoders.encoder import Encoder, tokenise
from meta_exp.data.readers import Reader, Rows, labels_in, restore_reader, sheet_key, shown_columns
from meta_exp.data.rows import RowTasks, warn_of_duplicates
from meta_exp.data.splits import Trained, divide, find_split_column
from meta_exp.data.tables.table import Table, plain_name, quote_some, read_table

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXT_NAMES = ("text", "sentence", "utterance", "query", "question", "message", "review", "comment", "content", "body")
LABEL_NAMES = ("label", "class", "classname", "category", "intent", "topic", "target")


@dataclass(frozen=True)
class TextReader(Reader):
    """Gives the features of a frozen `encoder`, or else the tokens of `tokenizer`."""

    encoder: str | None = None
    weights: str | None = None  # identifies the encoder's weights
    tokenizer: str | None = None
    text: str | None = None  # the columns of the training file, which a new file needn't share
    label: str | None = None

    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> Rows:
        if not labelled and (lines := self._plain_lines(path, encoding)):
            return Rows({"text": lines}, lines)
        table = read_table(
            path, encoding, "encoding", sheet=sheet, sheet_key=sheet_key(labelled), expected=TEXT_NAMES + LABEL_NAMES
        )
        text, label = self.columns(table, table.names)
        if text is None or (labelled and label is None):
            raise UsageError(
                f'{path} has the columns {quote_some(table.names)}. Call the one with the texts "{self.text or "text"}"'
                f', and the one with their classes "{self.label or "label"}".'
            )
        labels = labels_in(table, label, labelled) if label else None
        return Rows(shown_columns(table), table.texts(text), labels)

    def inputs(self, examples: Sequence[str], device: torch.device | str = "cpu") -> Inputs:
        x = (
            tokenise(self.tokenizer, examples)
            if self.tokenizer
            else _encoder(self.encoder, device, self.weights)(examples)
        )
        return map_inputs(partial(send, device=torch.device(device)), x)

    def columns(
        self, table: Table, candidates: Sequence[str], text: Column = None, label: Column = None
    ) -> tuple[str | None, str | None]:
        """The columns of texts and of labels. If only one of the `candidates` is left for either, that is the one."""
        text = table.find(text, "dataset.text", (self.text or "text", *TEXT_NAMES))
        label = table.find(label, "dataset.label", (self.label or "label", *LABEL_NAMES))
        others = [name for name in candidates if name not in (text, label)]
        if len(others) == 1 and text is None:
            return others[0], label
        return text, others[0] if len(others) == 1 and label is None and self.label is None else label

    def _plain_lines(self, path: Path, encoding: str) -> list[str]:
        """A .txt file without a header has one text on each line, commas and all."""
        if path.suffix.lower() != ".txt":
            return []
        try:
            text = path.read_text(encoding).removeprefix("\ufeff")
        except (OSError, UnicodeError, LookupError):  # The reader of tables explains these.
            return []
        lines = [line.strip() for line in text.split("\n") if line.strip()]
        header = {plain_name(name) for name in "".join(lines[:1]).split("\t")}
        return [] if header & {plain_name(name) for name in (self.text or "text", *TEXT_NAMES)} else lines


class Text(RowTasks):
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
        trained: For `stage=test`, what the checkpoint knows of its own data.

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
    ) -> None:
        if tokenizer and encoder:
            raise UsageError(f"encoder={encoder} has no use, as the learner reads tokens. Set learner.name instead.")
        file = Path(path)
        table = read_table(file, encoding, sheet=sheet, expected=TEXT_NAMES + LABEL_NAMES)
        reader: TextReader = restore_reader(trained.sizes["reader"]) if trained else TextReader(tokenizer=tokenizer)
        split = find_split_column(table, split)
        candidates = [name for name in table.names if name != split]
        text, label = reader.columns(table, candidates, text, label)
        if text is None or label is None or text == label:
            raise UsageError(
                f"{file} has the columns {quote_some(table.names, 30)}. Say which holds the texts and which their "
                "classes: dataset.text=COLUMN dataset.label=COLUMN"
            )
        texts, labels = table.texts(text), table.labels(label)
        given = table.splits(split) if split and not resplit else None
        splits = divide(file, labels, given, {"test": test_classes, "val": val_classes}, trained)

        model = Encoder(reader.encoder or tokenizer or encoder or DEFAULT_ENCODER, "text", device, reader.weights)
        features = partial(model.cached, texts)
        reader = replace(
            reader, text=text, label=label, encoder=None if tokenizer else model.name, weights=model.weights
        )
        inputs = partial(reader.inputs, texts) if tokenizer else features
        super().__init__(inputs, labels, splits, {"reader": reader.stored()}, (texts, model.weights))
        self.frozen_inputs = features if tokenizer else None

        notes = [f'The texts are in "{text}", and their classes in "{label}".']
        notes += [f'The splits are in "{split}".'] * bool(given)
        unused = [name for name in table.names if name not in (text, label, split if given else None)]
        notes += [f"Columns that aren't read: {name_some(unused)}"] * bool(unused)
        self.describe(f"{file}, as {'tokens' if tokenizer else 'features'} of {model.name}", notes)
        keys = [" ".join(each.casefold().split()) for each in texts]
        warn_of_duplicates(keys, labels, splits, lambda row: f"row {table.row_numbers[row]}")


@cache
def _encoder(name: str, device: torch.device | str, weights: str | None) -> Encoder:
    """The support set and the queries share one model in memory."""
    return Encoder(name, "text", device, weights)
