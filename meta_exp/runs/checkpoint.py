"""Checkpoints: tensors and plain containers, so that they load with `weights_only=True`."""

import hashlib
import io
import shlex
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.files import atomic_write
from meta_exp.config.implied import with_implied_values
from meta_exp.config.keys import Config
from meta_exp.core.description import Description
from meta_exp.runs import migrations
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Scores

FORMAT = 3
DOS_FOLDER = 0x10  # a bit among the attributes of a zip file's part


@dataclass
class Progress:
    """How far a run has come. With the weights and the optimiser, it is all that resuming needs."""

    step: int = 0
    validated_step: int = -1
    train_seconds: float = 0.0
    metric_rows: int = 0
    best: dict[str, Any] | None = None
    unlogged: dict[str, list[float]] = field(default_factory=dict)  # the metrics of each step since the last row
    stale_validations: int = 0  # since the last one that was better than all before it
    stopped_early: bool = False  # by `patience` or by a callback

    @property
    def best_scores(self) -> Scores | None:
        return Scores(**self.best) if self.best else None


class Ancestor(NamedTuple):
    """A run that has shaped some weights, and the data whose train and val splits they have therefore seen."""

    weights: str | None  # the `Checkpoint.digest` of what it handed on, if that is known
    path: str  # where they were then
    data: Description
    dataset: dict[str, Any] | None = None  # that section of its config, if it is known


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    description: Description  # of the run's data
    state_dict: dict[str, Tensor]  # the algorithm's
    progress: dict[str, Any]
    optimizers: list[dict[str, Any]]  # one in last.ckpt, and none in best.ckpt
    ancestors: list[Ancestor] = field(default_factory=list)  # the chain of `init_from`, from its start
    callbacks: dict[str, Any] = field(default_factory=dict)  # the state of each of the user's callbacks
    # The fields of a `Validated` for each size of support set. None keeps the confidence of the first release.
    calibration: list[dict[str, Any]] | None = field(default_factory=list)
    lightning: dict[str, Any] | None = None  # the rest of Lightning's checkpoint, such as a callback's averaged weights

    @property
    def digest(self) -> str:
        """Identifies the weights by their contents, wherever the file lies and whatever its format."""
        digest = hashlib.sha256()
        for name, weight in sorted(self.state_dict.items()):
            if isinstance(weight, Tensor):  # A module's extra state may be anything.
                digest.update(f"{name} {weight.dtype} {list(weight.shape)}".encode())
                # NumPy does any copying. A sweep forks after this, which isn't safe once torch has started threads.
                digest.update(weight.detach().cpu().unsqueeze(-1).view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()[:16]

    def history(self, path: str) -> list[Ancestor]:
        """Every run that has shaped these weights, which lie at `path`. Their own run comes last."""
        return [*self.ancestors, Ancestor(self.digest, path, self.description, self.config["dataset"])]

    def save(self, path: Path) -> None:
        data = io.BytesIO()  # Writing to the file itself, torch would hide a full disk behind an error of its own.
        ancestors = [each._asdict() | {"data": each.data.stored()} for each in self.ancestors]
        records = {"description": self.description.stored(), "ancestors": ancestors}
        on_cpu = apply_to_collection(vars(self) | records, Tensor, Tensor.cpu)  # so that it opens without a GPU
        torch.save({"format": FORMAT, **on_cpu}, data)
        with atomic_write(path) as file:
            file.write(data.getbuffer())

    @classmethod
    def load(cls, path: Path, key: str = "checkpoint") -> "Checkpoint":
        """Load a file, or a run folder's best checkpoint. `key` is the config key to name in an error."""
        path = RunFolder(path).best_checkpoint if path.is_dir() else path
        if not path.is_file():
            raise UsageError(f"{key}: {path} isn't a file. {advice_without(path)}")
        stored = _read(path)
        version = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise UsageError(f"{path} has format {version}, from a newer meta_exp. Upgrade to read it.")
        if isinstance(stored, dict) and "pytorch-lightning_version" in stored:
            raise UsageError(
                f"{path} is one of Lightning's own checkpoints, which doesn't say how to build the method. Name a "
                "run's folder. Under your own Trainer, meta_exp.training.RunFolderLogger writes one."
            )
        try:
            stored = migrations.upgraded_checkpoint(stored)
            stored["config"] = with_implied_values(stored["config"])
            stored["description"] = Description.restore(stored["description"])
            stored["ancestors"] = [
                Ancestor(**each | {"data": Description.restore(each["data"])}) for each in stored["ancestors"]
            ]
            return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})
        except (AttributeError, KeyError, TypeError):
            raise UsageError(f"{path} is damaged, or isn't a meta_exp checkpoint. {advice_without(path)}") from None

    def load_into(self, algorithm: nn.Module) -> None:
        try:
            algorithm.load_state_dict(self.state_dict)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()
            raise UsageError(f"The checkpoint doesn't fit this config: {cause} Drop the override behind it.") from None


def advice_without(lost: Path) -> str:
    """What a user can still do when a checkpoint is missing or damaged."""
    run = RunFolder(lost.parent.parent)
    if lost not in (run.best_checkpoint, run.last_checkpoint) or not run.holds_run():
        return "Name a run's folder, or its checkpoints/best.ckpt."
    advice = "Restore it, or train again in another folder."
    for which, other in (("best", run.best_checkpoint), ("last", run.last_checkpoint)):
        if other != lost and other.is_file() and _read(other):
            test = f"meta-train stage=test {shlex.quote(f'checkpoint={other}')}"
            advice += f" The run's {which} weights are intact. To score them: {test}"
    return advice


def _read(path: Path) -> Any:
    """What the file holds, or None if it is damaged. torch stores a CRC-32 of each part, but never checks it."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # torch would read nothing from a part that is marked as a folder, and leave its tensor unfilled.
                if archive.testzip() or any(part.external_attr & DOS_FOLDER for part in archive.infolist()):
                    return None
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # Both readers raise all kinds of error on a damaged file.
            if is_out_of_memory(error):
                raise
            return None
