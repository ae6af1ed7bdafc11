"""Fetching a model from the Hugging Face hub. It needs the network only the first time."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

from meta_exp.base.cache import cache_folder
from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_text
from meta_exp.base.tracebacks import first_line

Kind = Literal["text", "images"]
EXAMPLES = {"text": "sentence-transformers/all-MiniLM-L6-v2", "images": "facebook/dinov2-small"}


def download(name: str, kind: Kind, commit: str | None, patterns: list[str]) -> Path:
    """The folder of the model's files, which is named after their commit.

    Without a `commit`, one that is in the hub's cache comes first, so that an upload never changes a sweep's weights.
    The cache may hold only a part of it, after an interruption or because another program needed less. So a receipt
    says which folders have been compared with the hub's list of files.
    """
    from huggingface_hub import HfApi, errors, snapshot_download

    cached: dict[str, Path] = {}
    try:
        for repository in (repositories := _repositories(name, kind)):
            with suppress(OSError):
                found = snapshot_download(repository, revision=commit, allow_patterns=patterns, local_files_only=True)
                cached[repository] = Path(found)
    except errors.HFValidationError:
        raise UsageError(f"{name} is neither a folder nor a model's name, such as {EXAMPLES[kind]}.") from None

    for repository in cached or repositories:
        if (folder := cached.get(repository)) and _receipt(folder).exists():
            return folder
        revision = folder.name if folder else commit
        try:
            HfApi().list_repo_files(repository, revision=revision)  # `snapshot_download` would hide a lost connection.
        except Exception as error:  # Each version of the client has an HTTP library with errors of its own.
            if folder:
                return folder
            cause = first_line(error)
            continue
        folder = Path(snapshot_download(repository, revision=revision, allow_patterns=patterns))
        with suppress(OSError):
            write_text(_receipt(folder), f"{folder}\n")
        return folder
    raise UsageError(
        f"{name} isn't a folder, and can't be fetched from the Hugging Face hub ({cause}). Check the connection, and "
        f"give the name in full, as in {EXAMPLES[kind]}. A private model needs: hf auth login"
    )


def _repositories(name: str, kind: Kind) -> list[str]:
    """Timm and sentence-transformers let users leave the owner out, and so does the hub for its oldest models."""
    if "/" in name:
        return [name]
    if kind == "text":
        return [f"sentence-transformers/{name}", name]
    import timm

    return [getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or f"timm/{name}"]


def _receipt(folder: Path) -> Path:
    """It holds for the folder's present files, so that it doesn't outlive a cache that is cleared and half refilled."""
    files = sorted(str(path) for path in folder.rglob("*") if path.exists())
    return cache_folder() / "models" / hashlib.sha256(repr(files).encode()).hexdigest()[:32]
