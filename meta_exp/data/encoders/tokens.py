"""How a pretrained model reads a text: after its prompt, and in pieces if the text is longer than it takes."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.data.encoders import hub

MOST_TOKENS = 512  # for a model that states no limit of its own
SPARE_POSITIONS = 2  # RoBERTa and its kin count their positions from 2, and no config says so.
LONGEST_TOKEN = 32  # characters, on average over a piece
TEXTS_AT_ONCE = 10_000  # The tokenizer's lists take far more memory than tensors do.
MOST_HELD_TOKENS = 200_000_000
MOST_UNREAD = 0.05  # the share of texts that may be unknown to the model
# These models state their prompt only in their documentation. A copy is known by the name of its folder or in its card.
E5 = re.compile(r"(?<![a-z\d])e5-(small|base|large)(-v2)?(/snapshots/\w+)?/?$")
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Tokens:
    """A model's tokenizer, with its `prompt` and the `limit` on the tokens that it reads at once."""

    def __init__(self, files: hub.ModelFiles) -> None:
        self.files = files
        settings = files.read("config_sentence_transformers.json")
        # Few-shot learning compares like with like, and for that a model such as E5 wants every text as a query.
        name = settings.get("default_prompt_name") or "query"
        prompt = (settings.get("prompts") or {}).get(name) or ("query: " if _is_e5(files) else "")
        self.prompt = prompt if files.version > 1 else ""

    @cached_property
    def tokenizer(self) -> Any:
        with hub.loading(self.files.name):
            from transformers import AutoTokenizer, PreTrainedTokenizerFast

            # Static embeddings have no config that names a class. Padding on the left would move the tokens.
            is_static = "StaticEmbedding" in str(self.files.read("modules.json"))
            kind: Any = PreTrainedTokenizerFast if is_static else AutoTokenizer
            tokenizer = kind.from_pretrained(self.files.body, padding_side="right", **hub.AS_DATA_ONLY)
        if tokenizer.pad_token is None:  # GPT-2 has none. Any token will do, as the mask hides it.
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        return tokenizer

    @cached_property
    def limit(self) -> int:
        positions = self._config.get("text_config", self._config).get("max_position_embeddings") or 0
        limits = [
            self.tokenizer.model_max_length,  # A tokenizer without a limit reports 1e30.
            positions - SPARE_POSITIONS * (self.files.version > 1),
            self.files.read(self.files.body / "sentence_bert_config.json").get("max_seq_length"),
        ]
        return min((limit for limit in limits if limit and 0 < limit < 10**9), default=MOST_TOKENS)

    @property
    def _config(self) -> dict[str, Any]:
        return self.files.read(self.files.body / "config.json")

    def ids(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """All the tokens of each text. GPT-2 makes none of an empty one, which would leave nothing to pool."""
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            part = [self.prompt + text or " " for text in texts[start : start + TEXTS_AT_ONCE]]
            yield from self.tokenizer(part, verbose=False)["input_ids"]

    def padded(self, texts: Sequence[str], length: int) -> dict[str, Tensor]:
        options = {"max_length": length, "padding": "max_length", "truncation": True, "return_tensors": "pt"}
        tokens = self.tokenizer([self.prompt + text or " " for text in texts], return_attention_mask=True, **options)
        return {key: tokens[key] for key in ("input_ids", "attention_mask")}

    def pieces(self, texts: Sequence[str]) -> tuple[list[str], Tensor, Tensor]:
        """Pieces that the model reads whole, the place of each one's text, and each one's number of tokens."""
        pieces: list[tuple[str, int, int]] = []
        for place, (text, ids) in enumerate(zip(texts, self.ids(texts), strict=True)):
            if len(ids) <= self.limit or self.files.version == 1:
                pieces.append((text, place, len(ids)))
            else:
                pieces += [(piece, place, self._count(piece)) for piece in self._split(text)]
        parts, places, counts = zip(*pieces, strict=True)
        return list(parts), torch.tensor(places), torch.tensor(counts)

    def losses(self, texts: Sequence[str]) -> Tensor:
        """`[texts, 2]`: whether a text is unreadable, and whether its end is cut off.

        It is unreadable if unknown tokens take most of its letters, or all that tells it from another text.
        """

        def letters(text: str) -> int:
            return sum(map(str.isalpha, text))

        vocabulary = self.tokenizer.backend_tokenizer.model if self.tokenizer.is_fast else None
        unknown = self.tokenizer.unk_token or getattr(vocabulary, "unk_token", None)
        unknown_id, losses = unknown and self.tokenizer.convert_tokens_to_ids(unknown), []
        alike: dict[tuple[int, ...], list[int]] = {}
        for row, (text, ids) in enumerate(zip(texts, self.ids(texts), strict=True)):
            if unknown_id in ids:
                alike.setdefault(tuple(ids), []).append(row)
            known = [each for each in ids if each != unknown_id]
            read = self.tokenizer.decode(known, skip_special_tokens=True) if len(known) < len(ids) else None
            is_unread = read is not None and letters(read) - letters(self.prompt) < letters(text) / 2
            losses.append((is_unread, len(ids) > self.limit and self.files.version == 1))
        lost = torch.tensor(losses, dtype=torch.bool).view(-1, 2)
        for rows in alike.values():
            lost[rows, 0] |= len({"".join(texts[row].casefold().split()) for row in rows}) > 1
        return lost

    def check(self, texts: Sequence[str], losses: Tensor) -> None:
        """Refuse texts in a script that the model can't read, and report what else of them it loses."""
        name, (unread, cut) = self.files.name, losses.sum(dim=0).tolist()
        if unread:
            example = texts[int(losses[:, 0].nonzero()[0])][:40]
            problem = f'{name} can\'t read {unread:,} of {len(texts):,} texts, such as "{example}".'
            if unread > MOST_UNREAD * len(texts):
                other = "a model that was trained on it" if MULTILINGUAL.endswith(name) else MULTILINGUAL
                raise UsageError(f"{problem} It doesn't know their script or symbols. Use {other}.")
            findings.report(findings.Kind.UNUSUAL_DATA, f"{problem} They all look alike to it.")
        _report_cut(cut, self.limit, "The checkpoint was trained so. A new run reads them whole.")

    def _count(self, text: str) -> int:
        return len(next(self.ids([text])))

    def _longest_start(self, text: str) -> int:
        """The most characters that fit into one piece."""
        ends = range(1, min(len(text), LONGEST_TOKEN * self.limit) + 1)
        return max(1, bisect_right(ends, self.limit, key=lambda end: self._count(text[:end])))

    def _split(self, text: str) -> Iterator[str]:
        """Each piece is as long as it can be, so that texts with the same beginning have the same first pieces."""
        while text:
            end = self._longest_start(text)
            if end < len(text) and (space := text.rfind(" ", end // 2 + 1, end + 1)) > 0:
                end = space
            yield text[:end]
            text = text[end:].lstrip()


def tokenise(
    name: str, texts: Sequence[str], length: int | None = None, weights: str | None = None
) -> dict[str, Tensor]:
    """The inputs of `learner=transformer`: `input_ids` and `attention_mask`, each `[texts, length]`.

    A text that is longer than the model takes comes in pieces, each padded to the model's limit, one after another.

    Args:
        name: The model's name on the hub, or its folder.
        texts: The texts.
        length: The tokens that each text is padded or cut to. By default no text is cut.
        weights: The `Encoder.weights` that a checkpoint was trained with. Any others are refused.

    Examples:
        >>> tokenise("sentence-transformers/all-MiniLM-L6-v2", ["Hello.", "Hello again."])["attention_mask"]
        tensor([[1, 1, 1, 1, 0],
                [1, 1, 1, 1, 1]])
    """
    require_texts(texts)
    if not len(texts):
        raise UsageError("There are no texts to tokenise.")
    tokens = Tokens(hub.ModelFiles.find(name, "text", weights))
    limit, least = tokens.limit, tokens.tokenizer.num_special_tokens_to_add() + 1
    if length is not None and not least <= length <= limit:
        raise UsageError(f"{name} reads from {least} to {limit:,} tokens of a text, not {length:,}.")
    tokens.check(texts, tokens.losses(texts))
    pieces, places, counts = tokens.pieces(texts)
    turns = torch.arange(len(places)) - torch.searchsorted(places, places)  # 0 for each text's first piece
    if length is None and tokens.files.version == 1:  # It cut the longest 1% of texts, but none to under 128 tokens.
        length = min(max(int(counts.sort().values[math.ceil(0.99 * len(counts)) - 1]), 128), int(counts.max()), limit)
    if length is not None:
        n_cut = int((places.bincount(counts) > length).sum())
        _report_cut(n_cut * (length < limit or tokens.files.version > 1), length, "Their beginnings alone are read.")
        pieces, places, turns = list(texts), torch.arange(len(texts)), torch.zeros(len(texts), dtype=torch.long)
    length, most_pieces = length or (limit if turns.any() else int(counts.max())), int(turns.max()) + 1
    if len(texts) * most_pieces * length > MOST_HELD_TOKENS:
        raise UsageError(
            f"{len(texts):,} texts of up to {most_pieces * length:,} tokens pass the limit of {MOST_HELD_TOKENS:,} "
            f"for learner=transformer. Shorten the longest, or use encoder={name}."
        )
    x = {key: torch.zeros(len(texts), most_pieces, length, dtype=torch.long) for key in ("input_ids", "attention_mask")}
    for rows in torch.arange(len(pieces)).split(TEXTS_AT_ONCE):
        for key, values in tokens.padded([pieces[row] for row in rows.tolist()], length).items():
            x[key][places[rows], turns[rows]] = values
    return {key: values.flatten(1) for key, values in x.items()}


def join_pieces(features: Tensor, places: Tensor, counts: Tensor, n_texts: int) -> Tensor:
    """`[pieces, features] -> [texts, features]`: the mean over each text's pieces, weighted by their tokens."""
    shares = counts / counts.new_zeros(n_texts).index_add(0, places, counts)[places].clamp(min=1)
    return features.new_zeros(n_texts, features.shape[1]).index_add(0, places, features * shares[:, None].to(features))


def require_texts(texts: object) -> None:
    if isinstance(texts, str | Tensor) or not all(isinstance(text, str) for text in texts):  # type: ignore[attr-defined]
        raise UsageError("A model of text takes a list of strings.")


def _is_e5(files: hub.ModelFiles) -> bool:
    card = path.read_text("utf-8", "replace") if (path := files.folder / "README.md").is_file() else ""
    return any(map(E5.search, [files.name, *re.findall(r"^model-index:\s+- name: (\S+)", card, re.MULTILINE)]))


def _report_cut(n_texts: int, length: int, remark: str) -> None:
    if n_texts:
        message = f"{n_texts:,} of the texts are longer than {length:,} tokens, and lose their ends. {remark}"
        findings.report(findings.Kind.LEFT_OUT, message)
