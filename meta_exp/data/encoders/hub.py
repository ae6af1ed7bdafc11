"""Finding a pretrained model's files, in a folder or on the Hugging Face hub, and loading them as data only.

Finding a model needs none of the libraries that load it, and needs the network only the first time.
"""

import hashlib
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.tracebacks import first_line

Kind = Literal["text", "images"]

EXAMPLES = {"text": "sentence-transformers/all-MiniLM-L6-v2", "images": "facebook/dinov2-small"}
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

    @classmethod
    def find(cls, name: str, kind: Kind) -> "ModelFiles":
        """`name` is a folder, a name on the hub, or a short name of timm or sentence-transformers."""
        with _explained(name):
            folder = Path(name).expanduser()
            folder = folder.resolve() if folder.is_dir() else _download(name, kind)
            found = cls(name, folder, _digest(folder))
            found._require(kind)
        return found

    def read(self, file: str) -> Any:
        """A JSON file of the model, or an empty dictionary if it has no such file."""
        return json.loads((self.folder / file).read_bytes()) if self._has(file) else {}

    @property
    def library(self) -> Literal["sentence-transformers", "timm", "transformers"]:
        if self._has("modules.json"):
            return "sentence-transformers"
        return "timm" if "architecture" in self.read("config.json") else "transformers"

    def _has(self, *patterns: str) -> bool:
        return any(any(self.folder.glob(pattern)) for pattern in patterns)

    def _require(self, kind: Kind) -> None:
        if self._has("adapter_config.json"):  # The weights that it adapts are elsewhere, and not in the digest.
            raise UsageError(f"{self.name} is a PEFT adapter. Merge it into its model, and save that into a folder.")
        if not self._has("config.json"):
            raise UsageError(f"{self.name} has no config.json. Name a model such as {EXAMPLES[kind]}.")
        with_weights = {self.folder, *(path.parent for path in self.folder.glob("[0-9]_*/*.bin"))}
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
            files.folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **AS_DATA_ONLY, **options
        )
    # Transformers fills whatever the files lack with random numbers. Many classifiers are saved without a pooler.
    missing = report["missing_keys"]
    if any(name.startswith("pooler.") for name in missing):
        model.pooler = None
    if lacking := sorted(name for name in missing if not name.startswith(("pooler.", "decoder."))):
        raise UsageError(f"{files.name} lacks {len(lacking)} of its weights, such as {lacking[0]}. Save it again.")
    return model.eval()


def load_text_transformer(files: ModelFiles, **options: Any) -> Any:
    """`load_transformer` for tokens. Of a model with an encoder and a decoder, such as T5, only the encoder."""
    model = load_transformer(files, **options)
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


def _download(name: str, kind: Kind) -> Path:
    """A copy that was downloaded before comes first, so that a new upload never changes the weights in mid-sweep."""
    from huggingface_hub import errors, snapshot_download

    repository = _full_name(name, kind)
    try:
        with suppress(OSError):
            return Path(snapshot_download(repository, allow_patterns=NEEDED, local_files_only=True))
        return Path(snapshot_download(repository, allow_patterns=NEEDED))
    except errors.HFValidationError:
        raise UsageError(f"{name} is neither a folder nor a model's name, such as {EXAMPLES[kind]}.") from None
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        raise UsageError(
            f"{name} isn't a folder, and can't be fetched from the Hugging Face hub ({first_line(error)}). Check the "
            f"connection, and give the name in full, as in {EXAMPLES[kind]}. A private model needs: hf auth login"
        ) from error


def _full_name(name: str, kind: Kind) -> str:
    """Timm and sentence-transformers both let users leave the owner out."""
    if "/" in name:
        return name
    if kind == "text":
        return f"sentence-transformers/{name}"
    import timm

    return getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or f"timm/{name}"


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
