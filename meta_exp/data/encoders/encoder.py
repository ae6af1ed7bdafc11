"""Frozen pretrained models that turn texts or images into features."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.base.logs import track
from meta_exp.core.devices import arithmetic, keeping_random_streams, seed_torch
from meta_exp.data.encoders import hub
from meta_exp.data.encoders.feature_cache import cached_features
from meta_exp.data.encoders.image_features import SIDE, ImageFeatures
from meta_exp.data.encoders.tokens import Tokens, join_pieces, require_texts, tokenise

__all__ = ["SIDE", "Encoder", "tokenise"]
Examples = Sequence[str] | Tensor
Watch = Callable[[Sequence[Tensor]], Iterable[Tensor]]

TEXTS_AT_ONCE, IMAGES_AT_ONCE = 32, 16


class Encoder:
    """A frozen model of timm, transformers or sentence-transformers. It is loaded only when features are needed.

    Args:
        name: A timm name, a name on the Hugging Face hub, or a folder.
        kind: What it must encode, `"text"` or `"images"`.
        device: Where it computes. Features always come back on the CPU.
        weights: The `weights` of the encoder that a checkpoint was trained with. It names the model's commit on the
            hub, and any other files are refused.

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
        self._files = hub.ModelFiles.find(name, kind, weights)
        self.weights, self.digest = weights or self._files.weights, self._files.digest
        self._tokens = Tokens(self._files)

    def __call__(self, examples: Examples) -> Tensor:
        """Texts, or images `[n, 1 or 3, rows, columns]` as uint8 or in [0, 1] -> `[n, features]` of unit length."""
        _check(examples, self.kind)
        if not isinstance(examples, Tensor):
            self._tokens.check(examples, self._tokens.losses(examples))
        return self._encode(examples, iter)

    def cached(self, examples: Examples, digest: str | None = None) -> Tensor:
        """The same features, computed once with a progress bar. `digest` identifies the examples, if it is known."""
        _check(examples, self.kind)

        def with_progress(batches: Sequence[Tensor]) -> Iterable[Tensor]:
            return track(batches, f"Encoding {len(examples):,} {'texts' if self.kind == 'text' else 'images'}")

        identity = (self.digest, self.kind + self._tokens.prompt, len(examples), digest or _digest(examples))
        fingerprint = (self._files.version, identity)
        if not isinstance(examples, Tensor):  # This is cached too, as importing the tokenizer takes seconds.
            self._tokens.check(
                examples, cached_features((fingerprint, "losses"), lambda: self._tokens.losses(examples))
            )
        return cached_features(fingerprint, lambda: self._encode(examples, with_progress))

    def network(self) -> nn.Module:
        """A module of the caller's own, on the CPU, from images in [0, 1] to the same features. It exports to ONNX."""
        if self.kind != "images":
            raise UsageError(f"{self.name} encodes text, and its tokenizer can't be part of a network.")
        return self._load()

    def _load(self) -> nn.Module:
        with hub.loading(self.name):
            model = TextFeatures(self._tokens) if self.kind == "text" else ImageFeatures(self._files)
        return model.eval().requires_grad_(False)

    @cached_property
    def _model(self) -> nn.Module:
        return self._load().to(self.device)

    @torch.no_grad()
    def _encode(self, examples: Examples, watch: Watch) -> Tensor:
        model = self._model
        if not len(examples):
            return self(["a"] if self.kind == "text" else torch.zeros(1, 3, SIDE, SIDE))[:0]
        device = next(model.parameters()).device
        # A model may draw numbers that don't matter, as ViT-MAE does to shuffle its patches. Features are cached and
        # shared among devices, so a GPU mustn't round them to TF32.
        with LinearByOneDNN(), keeping_random_streams(device), arithmetic(device):
            seed_torch(device, 0)
            if isinstance(examples, Tensor):
                batches = examples.split(IMAGES_AT_ONCE)
                return torch.cat([model(_in_unit_range(batch.to(self.device))).cpu() for batch in watch(batches)])
            pieces, places, counts = self._tokens.pieces(examples)
            # Texts of like length need little padding.
            order = torch.tensor([len(piece) for piece in pieces]).argsort(stable=True)
            parts = [model([pieces[row] for row in rows.tolist()]).cpu() for rows in watch(order.split(TEXTS_AT_ONCE))]
        return F.normalize(join_pieces(torch.cat(parts)[order.argsort()], places, counts, len(examples)), dim=-1)


class LinearByOneDNN(TorchFunctionMode):
    """Gives a CPU's linear layers to oneDNN. Torch's usual library, MKL, takes nearly twice as long on AMD's."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func is F.linear and args[0].is_cpu and torch.backends.mkldnn.is_available():
            return func(args[0].to_mkldnn(), *args[1:], **(kwargs or {})).to_dense()
        return func(*args, **(kwargs or {}))


class TextFeatures(nn.Module):
    """Texts -> `[n, features]`, by the library's own call for a text's features, or else as the mean over tokens."""

    def __init__(self, tokens: Tokens) -> None:
        super().__init__()
        self.tokens, files = tokens, tokens.files
        if files.library == "sentence-transformers":
            self.model = hub.load_sentence_transformer(files)
        else:
            model = hub.load_transformer(files)
            has_own_call = hasattr(model, "get_text_features") and files.version > 1
            self.model = model if has_own_call else hub.text_body(model, files)

    def forward(self, texts: list[str]) -> Tensor:
        if self.tokens.files.library == "sentence-transformers":
            options = {"batch_size": len(texts), "convert_to_tensor": True, "show_progress_bar": False}
            return self.model.encode(texts, prompt=self.tokens.prompt or None, **options)
        # SigLIP reads the last position, so such models get the one length that they were trained with.
        own_call = getattr(self.model, "get_text_features", None)
        length = self.tokens.limit if own_call else min(self.tokens.limit, max(map(len, self.tokens.ids(texts))))
        x = {key: values.to(self.model.device) for key, values in self.tokens.padded(texts, length).items()}
        if own_call:
            return own_call(**x).pooler_output
        return hub.mean_over_tokens(self.model(**x).last_hidden_state, x["attention_mask"])


def _check(examples: Examples, kind: hub.Kind) -> None:
    if kind == "text":
        require_texts(examples)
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
