"""From a file of texts to a learner's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Column
from meta_exp.core.devices import send
from meta_exp.core.inputs import Inputs, map_inputs
from meta_exp.data.encoders.encoder import Encoder, tokenise
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.data.tables.roles import labels_in, sheet_key, shown_columns
from meta_exp.data.tables.table import Table, plain_name, quote_some, read_table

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
    exact_labels: bool = False

    def read(self, path: Path, labelled: bool, encoding: str = "utf-8", sheet: Column = None) -> LabelledExamples:
        if not labelled and (lines := self._plain_lines(path, encoding)):
            return LabelledExamples({"text": lines}, lines)
        table = read_table(
            path, encoding, "encoding", sheet=sheet, sheet_key=sheet_key(labelled), expected=TEXT_NAMES + LABEL_NAMES
        )
        text, label = self.columns(table, table.names)
        if text is None or (labelled and label is None):
            raise UsageError(
                f"{path} starts with {quote_some(table.names)}. It needs a header that calls the column of texts "
                f'"{self.text or "text"}", and any column of classes "{self.label or "label"}".'
            )
        labels = labels_in(replace(table, exact_labels=self.exact_labels), label, labelled) if label else None
        return LabelledExamples(shown_columns(table), table.texts(text), labels)

    def inputs(self, x: Sequence[str], device: torch.device | str = "cpu") -> Inputs:
        if self.tokenizer:
            inputs: Inputs = tokenise(self.tokenizer, x, weights=self.weights)
        else:
            inputs = _encoder(self.encoder, device, self.weights)(x)
        return map_inputs(partial(send, device=torch.device(device)), inputs)

    def columns(
        self, table: Table, candidates: Sequence[str], text: Column = None, label: Column = None
    ) -> tuple[str | None, str | None]:
        """The columns of texts and of labels. If only one of the `candidates` is left for either, that is the one."""
        text = table.find(text, "dataset.text", (self.text or "text", *TEXT_NAMES))
        label = table.find(label, "dataset.label", (self.label or "label", *LABEL_NAMES))
        others = [name for name in candidates if name not in (text, label)]
        if len(others) == 1 and text is None and label:  # A lone column with an unknown name may have no header.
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


@cache
def _encoder(name: str, device: torch.device | str, weights: str | None) -> Encoder:
    """The support set and the queries share one model in memory."""
    return Encoder(name, "text", device, weights)
