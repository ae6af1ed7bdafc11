"""Finding a pretrained model's files, in a folder or on the Hugging Face hub, and loading them as data only.

Finding a model needs none of the libraries that load it, and needs the network only the first time.
"""

import hashlib
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.tracebacks import first_line
from meta_exp.data.encoders.download import EXAMPLES, Kind, download

# Raise it when the same files give other features. A checkpoint keeps the version that it was trained with.
VERSION = 2
TOKENIZERS = ("tokenizer.json", "tokenizer_config.json", "vocab.*", "merges.txt", "*.model", "*tokens*.json")
WEIGHTS = ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json")
# Repositories also hold documents, code and pickles. Sentence-transformers has a folder for each module, as 1_Pooling.
NEEDED = [
    folder + file for folder in ("", "[0-9]_*/") for file in ("*config*.json", "modules.json", *TOKENIZERS, *WEIGHTS)
]
AS_DATA_ONLY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


@dataclass(frozen=True)
class ModelFiles:
    """The files that decide what a pretrained model computes."""

    name: str
    folder: Path
    digest: str  # of their names and contents, so that it is the same on every machine
    commit: str  # on the hub. A user's folder has none
    version: int  # of the way in which features are taken from the model

    @classmethod
    def find(cls, name: str, kind: Kind, weights: str | None = None) -> "ModelFiles":
        """`name` is a folder or a name on the hub. With a checkpoint's `weights`, only those very files will do."""
        digest, commit, version = _parts_of(weights) if weights else ("", "", VERSION)
        with _explained(name):
            if (folder := Path(name).expanduser()).is_dir():
                folder, commit = folder.resolve(), ""
            else:
                commit = (folder := download(name, kind, commit or None, NEEDED)).name
            found = cls(name, folder, _digest(folder), commit, version)
            found._require(kind)
        if digest not in ("", found.digest):
            raise changed_weights(name)
        return found

    @property
    def weights(self) -> str:
        """What a checkpoint stores, so that `find` gives it the same model and the same features."""
        return f"{self.digest}/{self.commit}/{self.version}"

    @cached_property
    def library(self) -> Literal["sentence-transformers", "timm", "transformers"]:
        if self.read("modules.json"):
            return "sentence-transformers"
        return "timm" if "architecture" in self.read("config.json") else "transformers"

    @property
    def body(self) -> Path:
        """The folder of the network and its tokenizer, which sentence-transformers may keep a level down."""
        return self.folder / modules[0]["path"] if (modules := self.read("modules.json")) else self.folder

    def read(self, file: str | Path) -> Any:
        """A JSON file of the model, or an empty dictionary if it has no such file."""
        return json.loads(path.read_bytes()) if (path := self.folder / file).is_file() else {}

    def _has(self, *patterns: str) -> bool:
        return any(any(self.body.glob(pattern)) for pattern in patterns)

    def _require(self, kind: Kind) -> None:
        if self._has("adapter_config.json"):  # The weights that it adapts are elsewhere, and not in the digest.
            raise UsageError(f"{self.name} is a PEFT adapter. Merge it into its model, and save that into a folder.")
        if self.library == "transformers" and not self._has("config.json"):
            raise UsageError(f"{self.name} has no config.json. Name a model such as {EXAMPLES[kind]}.")
        with_weights = {self.body, *(path.parent for path in self.folder.glob("[0-9]_*/*.bin"))}
        if not all(any(folder.glob("model*.safetensors")) for folder in with_weights):
            raise UsageError(
                f"{self.name} lacks model.safetensors, and weights in other formats are pickles, which can run code. "
                "If you trust it, load it with its own library and save it again."
            )
        if kind == "text" and not self._has(*TOKENIZERS):
            raise UsageError(f"{self.name} has no tokenizer, so it can't read text. Use one such as {EXAMPLES[kind]}.")
        if kind == "images" and not (self.library == "timm" or self._has("*processor_config.json")):
            raise UsageError(
                f"{self.name} has no image processor, so it can't read images. Use one such as {EXAMPLES[kind]}."
            )


def changed_weights(name: str) -> UsageError:
    return UsageError(
        f"{name} has changed since the checkpoint was trained with it. Restore the model's files, or train again."
    )


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Inside the block the libraries are silent, their errors become messages, and random numbers aren't used up."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.WARNING))
    try:
        with _explained(name), warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.disable(before)


def load_transformer(files: ModelFiles, **options: Any) -> Any:
    """The Hugging Face model without its task's head, in float32. Call it inside `loading`."""
    from transformers import AutoModel

    with _without_progress_bars():
        model, report = AutoModel.from_pretrained(
            files.body, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **AS_DATA_ONLY, **options
        )
    # Transformers fills whatever the files lack with random numbers. Many classifiers are saved without a pooler.
    missing = report["missing_keys"]
    if any(name.startswith("pooler.") for name in missing):
        model.pooler = None
    if lacking := sorted(name for name in missing if not name.startswith(("pooler.", "decoder."))):
        raise UsageError(f"{files.name} lacks {len(lacking)} of its weights, such as {lacking[0]}. Save it again.")
    return model.eval()


def text_body(model: Any, files: ModelFiles) -> Any:
    """The part of a transformer that reads tokens. Of a model with a decoder, such as T5, it is only the encoder."""
    model = model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)
    if model.main_input_name != "input_ids":
        raise UsageError(f"{files.name} isn't a model of text. Use one such as {EXAMPLES['text']}.")
    model.config.use_cache = False
    return model


def load_sentence_transformer(files: ModelFiles) -> Any:
    """Call it inside `loading`."""
    from sentence_transformers import SentenceTransformer

    options = {"dtype": torch.float32, "use_safetensors": True}
    with _without_progress_bars():
        return SentenceTransformer(str(files.folder), device="cpu", model_kwargs=options, **AS_DATA_ONLY).eval()


def takes_any_size(timm_model: Any) -> bool:
    """Whether a timm model of a fixed size can be set to another. A plain ViT can, by resampling its positions."""
    return type(timm_model).__name__ == "VisionTransformer" and type(timm_model.patch_embed).__name__ == "PatchEmbed"


def mean_over_tokens(states: Tensor, mask: Tensor) -> Tensor:
    """`[n, length, features], [n, length] -> [n, features]`, leaving out the padding."""
    mask = mask.unsqueeze(-1).to(states.dtype)
    return (states * mask).sum(dim=1) / mask.sum(dim=1).clamp(min=1)


def _parts_of(weights: str) -> tuple[str, str, int]:
    digest, commit, version = weights.split("/") if "/" in weights else (weights, "", "1")
    return digest, commit, int(version)


def _digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for file in sorted({path.relative_to(folder).as_posix() for pattern in NEEDED for path in folder.glob(pattern)}):
        with (folder / file).open("rb") as opened:
            whole.update(file.encode() + b"\0" + hashlib.file_digest(opened, "sha256").digest())
    return whole.hexdigest()


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{name} needs an extra, as {error.name} is missing. In a clone, run: pip install '.[encoders]'"
        ) from None
    except Exception as error:  # Each library has errors of its own.
        if isinstance(error, UsageError) or is_out_of_memory(error):
            raise
        if "trust_remote_code" in str(error):
            raise UsageError(f"{name} needs code of its own, which meta_exp never runs. Use another model.") from error
        raise UsageError(f"{name} can't be loaded ({first_line(error)}). Check its name and its files.") from error


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    from transformers.utils import logging as chatter

    were_shown = chatter.is_progress_bar_enabled()
    chatter.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            chatter.enable_progress_bar()
