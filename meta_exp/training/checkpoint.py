"""Checkpoints: tensors and plain containers, so that they load with `weights_only=True`."""

import logging
import pickle
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from meta_exp.data.listing import name_some
from meta_exp.errors import UsageError
from meta_exp.keys import Config, with_implied_values
from meta_exp.ranges import Split
from meta_exp.runs.folder import RunFolder, atomic_write

log = logging.getLogger(__name__)
FORMAT = 1


@dataclass
class Progress:
    """How far a run has come. With the weights and the optimiser, it is all that resuming needs."""

    step: int = 0
    validated_step: int = -1
    train_seconds: float = 0.0
    metric_rows: int = 0
    best: dict[str, Any] | None = None
    unlogged: list[list[float]] | None = None  # loss and score of the meta-steps since the last training row


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    sizes: dict[str, Any]
    state_dict: dict[str, Tensor]  # the algorithm's
    progress: dict[str, Any]
    optimizers: list[dict[str, Any]]  # empty in best.ckpt
    classes: dict[Split, list[str]] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        with atomic_write(path) as file:
            torch.save({"format": FORMAT, **vars(self)}, file)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """A file, or a run folder's best."""
        path = RunFolder(path).best_checkpoint if path.is_dir() else path
        if not path.is_file():
            raise UsageError(f"checkpoint: {path} isn't a file. A run keeps its best in checkpoints/best.ckpt.")
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError):
            stored = None
        version = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise UsageError(f"{path} has format {version}, from a newer meta_exp. Upgrade to read it.")
        names = [each.name for each in fields(cls)]
        if version != FORMAT or not all(name in stored for name in names if name != "classes"):
            raise UsageError(f"{path} is damaged, or isn't a meta_exp checkpoint. Use a run's checkpoints/best.ckpt.")
        stored["config"] = with_implied_values(stored["config"])
        return cls(**{name: stored[name] for name in names if name in stored})

    def warn_of_seen_classes(self, test_classes: list[str]) -> None:
        """Changing a data set or its keys after training can move classes into the test split."""
        seen = {*self.classes.get("train", ()), *self.classes.get("val", ())}
        if leaked := [name for name in test_classes if name in seen]:
            log.warning(
                "The checkpoint was trained or validated on classes with the names of %d test classes: %s. "
                "If they are the same, the score is too high.",
                len(leaked),
                name_some(leaked),
            )

    def load_into(self, algorithm: nn.Module) -> None:
        try:
            algorithm.load_state_dict(self.state_dict)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()
            raise UsageError(f"The checkpoint doesn't fit this config: {cause} Drop the override behind it.") from None
