"""Frozen pretrained models that turn texts or images into features."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.data.encoders import hub
from meta_exp.data.encoders.feature_cache import cached_features

log = logging.getLogger(__name__)
Examples = Sequence[str] | Tensor

SIDE = 224
TEXTS_AT_ONCE, IMAGES_AT_ONCE = 32, 16
SHARE_OF_WHOLE_TEXTS, NEVER_CUT = 0.99, 128  # A few very long texts would otherwise make episodes slow.
MOST_TOKENS = 512  # for a model that states no limit of its own


class Encoder:
    """A frozen model of timm, transformers or sentence-transformers. It is loaded only when features are needed.

    Args:
        name: A timm name, a name on the Hugging Face hub, or a folder.
        kind: What it must encode, `"text"` or `"images"`.
        device: Where it computes. Features always come back on the CPU.
        weights: The `weights` of the encoder that a checkpoint was trained with. Any others are refused.

    Examples:
        >>> encoder = Encoder("sentence-transformers/all-MiniLM-L6-v2", "text")
        >>> encoder(["My card hasn't arrived.", "What is the exchange rate?"]).shape
        torch.Size([2, 384])
    """

    def __init__(
        self, name: str, kind: hub.Kind, device: torch.device | str = "cpu", weights: str | None = None
    ) -> None:
        require_choice("kind", kind, "text", "images")
        self.name, self.kind, self.device = name, kind, torch.device(device)
        self._files = hub.ModelFiles.find(name, kind)
        self.weights = self._files.digest
        if weights not in (None, self.weights):
            raise hub.changed_weights(name)

    def __call__(self, examples: Examples) -> Tensor:
        """Texts, or images `[n, 1 or 3, rows, columns]` as uint8 or in [0, 1] -> `[n, features]` of unit length."""
        _check(examples, self.kind)
        return self._encode(examples, iter)

    def cached(self, examples: Examples, digest: str | None = None) -> Tensor:
        """The same features, computed once with a progress bar. `digest` identifies the examples, if it is known."""
        _check(examples, self.kind)

        def with_progress(batches: Sequence[Tensor]) -> Iterable[Tensor]:
            what = "texts" if self.kind == "text" else "images"
            return track(batches, f"Encoding {len(examples):,} {what}", console=Console(stderr=True))

        fingerprint = (self.weights, self.kind, len(examples), digest or _digest(examples))
        return cached_features(fingerprint, lambda: self._encode(examples, with_progress))

    def network(self) -> nn.Module:
        """A module of the caller's own, on the CPU, from images in [0, 1] to the same features. It exports to ONNX."""
        if self.kind != "images":
            raise UsageError(f"{self.name} encodes text, and its tokenizer can't be part of a network.")
        return self._load()

    def _load(self) -> nn.Module:
        with hub.loading(self.name):
            model = TextFeatures(self._files) if self.kind == "text" else ImageFeatures(self._files)
        return model.eval().requires_grad_(False)

    @cached_property
    def _model(self) -> nn.Module:
        return self._load().to(self.device)

    @torch.no_grad()
    def _encode(self, examples: Examples, watch: Callable[[Sequence[Tensor]], Iterable[Tensor]]) -> Tensor:
        model = self._model
        if not len(examples):
            return self(["a"] if self.kind == "text" else torch.zeros(1, 3, SIDE, SIDE))[:0]
        if isinstance(examples, Tensor):
            batches = torch.arange(len(examples)).split(IMAGES_AT_ONCE)
        else:  # Texts of like length need little padding.
            batches = torch.tensor([len(text) for text in examples]).argsort(stable=True).split(TEXTS_AT_ONCE)
        with LinearByOneDNN():
            parts = [model(self._batch(examples, rows)).cpu() for rows in watch(batches)]
        return torch.cat(parts)[torch.cat(batches).argsort()]

    def _batch(self, examples: Examples, rows: Tensor) -> Examples:
        if isinstance(examples, Tensor):
            return _in_unit_range(examples[rows].to(self.device))
        return [examples[row] for row in rows.tolist()]


class LinearByOneDNN(TorchFunctionMode):
    """Gives a CPU's linear layers to oneDNN. Torch's usual library, MKL, takes nearly twice as long on AMD's."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is F.linear and args[0].is_cpu and torch.backends.mkldnn.is_available():
            return func(args[0].to_mkldnn(), *args[1:], **(kwargs or {})).to_dense()
        return func(*args, **(kwargs or {}))


class TextFeatures(nn.Module):
    """Texts -> `[n, features]` of unit length, by the model's own pooling or else by the mean over tokens."""

    def __init__(self, files: hub.ModelFiles) -> None:
        super().__init__()
        if files.library == "sentence-transformers":
            self.tokenizer, self.model = None, hub.load_sentence_transformer(files)
        else:
            self.tokenizer, self.model = _load_tokenizer(files), hub.load_text_transformer(files)

    def forward(self, texts: list[str]) -> Tensor:
        if self.tokenizer is None:
            features = self.model.encode(texts, batch_size=len(texts), convert_to_tensor=True, show_progress_bar=False)
        else:
            tokens = _tokens(self.tokenizer, texts, padding=True, return_tensors="pt").to(self.model.device)
            features = hub.mean_over_tokens(self.model(**tokens).last_hidden_state, tokens["attention_mask"])
        return F.normalize(features, dim=-1)


class ImageFeatures(nn.Module):
    """Images `[n, 1 or 3, rows, columns]` in [0, 1] -> the model's pooled or class features, of unit length."""

    def __init__(self, files: hub.ModelFiles) -> None:
        super().__init__()
        self.body, mean, std, self.size = (_timm_model if files.library == "timm" else _transformers_model)(files)
        self.mean = nn.Buffer(torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.std = nn.Buffer(torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        # This is how Pillow resized the images that these models were trained on.
        images = F.interpolate(images, self.size, mode="bicubic", antialias=True).clamp(0, 1)
        features = self.body((images.expand(-1, 3, -1, -1) - self.mean) / self.std)
        if not isinstance(features, Tensor):
            pooled = getattr(features, "pooler_output", None)
            features = features.last_hidden_state[:, 0] if pooled is None else pooled
        return F.normalize(features.flatten(1), dim=-1)


def tokenise(name: str, texts: Sequence[str], length: int | None = None) -> dict[str, Tensor]:
    """The inputs of a Hugging Face model: `input_ids` and `attention_mask`, each `[texts, length]`.

    Args:
        name: The model's name on the hub, or its folder.
        texts: The texts.
        length: The tokens that each text is padded or cut to. The default keeps 99% of the texts whole, and cuts no
            text of up to 128 tokens.

    Examples:
        >>> tokenise("sentence-transformers/all-MiniLM-L6-v2", ["Hello.", "Hello again."])["attention_mask"]
        tensor([[1, 1, 1, 1, 0],
                [1, 1, 1, 1, 1]])
    """
    _check(texts, "text")
    if not len(texts):
        raise UsageError("There are no texts to tokenise.")
    files = hub.ModelFiles.find(name, "text")
    with hub.loading(name):
        tokenizer = _load_tokenizer(files)
    limit, least = tokenizer.model_max_length, tokenizer.num_special_tokens_to_add() + 1
    if length is not None and not least <= length <= limit:
        raise UsageError(f"{name} reads from {least} to {limit:,} tokens of a text, not {length:,}.")
    # The tokenizer's lists take far more memory than tensors do, so it gets the texts in parts.
    parts = [texts[start : start + 10_000] for start in range(0, len(texts), 10_000)]
    counts = sorted(len(ids) for part in parts for ids in _tokens(tokenizer, part, max_length=limit + 1)["input_ids"])
    usual = counts[math.ceil(SHARE_OF_WHOLE_TEXTS * len(counts)) - 1]
    length = length or min(max(usual, NEVER_CUT), counts[-1], limit)
    if cut := sum(count > length for count in counts):
        log.info(
            "%s of %s texts are longer than %d tokens, and lose their ends.", f"{cut:,}", f"{len(texts):,}", length
        )
    padded = [
        _tokens(tokenizer, part, padding="max_length", max_length=length, return_tensors="pt").data for part in parts
    ]
    return {key: torch.cat([part[key] for part in padded]) for key in ("input_ids", "attention_mask")}


def _load_tokenizer(files: hub.ModelFiles) -> Any:
    from transformers import AutoTokenizer

    # Padding on the left would move the tokens to other positions.
    tokenizer = AutoTokenizer.from_pretrained(files.folder, padding_side="right", **hub.AS_DATA_ONLY)
    if tokenizer.pad_token is None:  # GPT-2 has none. Any token will do, as the mask hides it.
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0) if tokenizer.eos_token is None else tokenizer.eos_token
    limits = [
        tokenizer.model_max_length,
        files.read("config.json").get("max_position_embeddings"),
        files.read("sentence_bert_config.json").get("max_seq_length"),
    ]
    # A tokenizer without a limit reports 1e30.
    tokenizer.model_max_length = min((limit for limit in limits if limit and 0 < limit < 10**9), default=MOST_TOKENS)
    return tokenizer


def _tokens(tokenizer: Any, texts: Sequence[str], **options: Any) -> Any:
    """GPT-2 makes no token of an empty text, which would leave nothing to take the mean of."""
    texts = [text or " " for text in texts]
    return tokenizer(texts, truncation=True, return_attention_mask=True, return_token_type_ids=False, **options)


def _timm_model(files: hub.ModelFiles) -> tuple[nn.Module, Sequence[float], Sequence[float], tuple[int, int]]:
    import timm

    body: Any = timm.create_model(f"local-dir:{files.folder}", pretrained=True)
    body.reset_classifier(0)
    trained_on = body.pretrained_cfg
    if not trained_on.get("fixed_input_size"):
        size = (SIDE, SIDE)
    elif hub.takes_any_size(body) and trained_on["input_size"][-1] > SIDE:
        body.set_input_size(size := (SIDE, SIDE))
    else:
        size = tuple(trained_on["input_size"][1:])
    return body, trained_on["mean"], trained_on["std"], size


def _transformers_model(files: hub.ModelFiles) -> tuple[nn.Module, Sequence[float], Sequence[float], tuple[int, int]]:
    from transformers import AutoImageProcessor

    body = hub.load_transformer(files)
    body = getattr(body, "vision_model", body)  # CLIP also has a model of text.
    if body.config.is_encoder_decoder or body.main_input_name != "pixel_values":
        raise UsageError(f"{files.name} gives no features of a whole image. Use one such as facebook/dinov2-small.")
    processor = AutoImageProcessor.from_pretrained(files.folder, **hub.AS_DATA_ONLY)
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0.0], [1.0])
    try:  # Nothing in a config says whether the model takes other sizes than its own.
        with torch.no_grad():
            body(torch.zeros(1, 3, side := SIDE, SIDE))
    except (ValueError, RuntimeError):
        side = body.config.image_size
    return body, mean, std, (side, side) if isinstance(side, int) else tuple(side)


def _check(examples: Examples, kind: hub.Kind) -> None:
    if kind == "text":
        if isinstance(examples, str | Tensor) or not all(isinstance(text, str) for text in examples):
            raise UsageError("A model of text takes a list of strings.")
    elif not isinstance(examples, Tensor) or examples.dim() != 4 or examples.shape[1] not in (1, 3):
        found = f"the shape {list(examples.shape)}" if isinstance(examples, Tensor) else f"a {type(examples).__name__}"
        raise UsageError(f"A model of images takes a tensor [n, 1 or 3, rows, columns], but got {found}.")


def _in_unit_range(images: Tensor) -> Tensor:
    if images.dtype == torch.uint8:
        return images.float() / 255
    if not (images.is_floating_point() and images.min() >= -0.01 and images.max() <= 1.01):
        raise UsageError(
            f"Images must be uint8, or floats from 0 to 1, but these are {images.dtype} from {images.min():g} to "
            f"{images.max():g}. The encoder normalises them itself."
        )
    return images.float()


def _digest(examples: Examples) -> str:
    digest = hashlib.sha256()
    if isinstance(examples, Tensor):
        digest.update(f"{examples.dtype} {list(examples.shape)}".encode())
        for part in examples.detach().split(IMAGES_AT_ONCE):
            digest.update(part.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    else:
        for text in examples:
            digest.update(f"{len(text)} {text}".encode())
    return digest.hexdigest()
