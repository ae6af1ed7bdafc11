"""Carrying Lightning's checkpoint inside the run's own, so that a resume restores all that a callback has saved."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Timer
from pytorch_lightning.plugins import TorchCheckpointIO

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.training.internals import loops_after
from meta_exp.training.module import MetaModule

IN_MEMORY = "the run's own checkpoint"  # the path under which the Trainer saves to and loads from a `TrainerState`


class TrainerState(TorchCheckpointIO):
    """`callbacks` are the user's, by their names in the config. A `ModelCheckpoint` still writes its own files."""

    def __init__(self, callbacks: Mapping[str, Callback]) -> None:
        self.callbacks = callbacks
        self.contents: dict[str, Any] = {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if path == IN_MEMORY:
            self.contents = checkpoint
        else:
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, path: Any, *arguments: Any, **named: Any) -> dict[str, Any]:
        return self.contents if path == IN_MEMORY else super().load_checkpoint(path, *arguments, **named)

    def capture(self, trainer: Trainer) -> dict[str, Any]:
        """The fields of a `Checkpoint` that hold the state of a Trainer in the middle of `fit`."""
        if not trainer.lightning_module.automatic_optimization:  # Blocks of steps are taken only without callbacks.
            return {"optimizers": [optimizer.state_dict() for optimizer in trainer.optimizers]}
        trainer.save_checkpoint(IN_MEMORY, weights_only=False)
        rest: dict[str, Any] = self.contents | {"random_state": torch.get_rng_state(), "loops": None}
        states = {name: rest["callbacks"].pop(callback.state_key, {}) for name, callback in self.callbacks.items()}
        optimizers = rest.pop("optimizer_states")
        for name, state in states.items():
            require_plain(state, f"callbacks.{name}: its state_dict")
        require_plain(rest, "callbacks: what on_save_checkpoint adds")
        return {"optimizers": optimizers, "callbacks": states, "lightning": rest}

    def offer(self, checkpoint: Checkpoint, trainer: Trainer, module: MetaModule) -> str:
        """Returns the `ckpt_path` from which `fit` goes on where `checkpoint` stands. The module has its weights."""
        state: dict[str, Any] = {"pytorch-lightning_version": pl.__version__, "lr_schedulers": []}
        state["state_dict"] = module.state_dict()
        module.on_save_checkpoint(state)
        state |= checkpoint.lightning or {}
        stored = (checkpoint.lightning or {}).get("callbacks", {})
        stored |= {callback.state_key: checkpoint.callbacks.get(name) for name, callback in self.callbacks.items()}
        step, per_epoch = checkpoint.progress["step"], int(trainer.val_check_interval or 1)
        self.contents = state | {
            "callbacks": {
                callback.state_key: stored.get(callback.state_key)
                for callback in trainer.callbacks  # type: ignore[attr-defined]
                # A run that has ended early, and is told to go on, gets its time anew.
                if not (isinstance(callback, Timer) and checkpoint.progress.get("stopped_early"))
            },
            "optimizer_states": checkpoint.optimizers,
            "loops": loops_after(step, per_epoch),
            "global_step": step,
            "epoch": step // per_epoch,
        }
        if "random_state" in state:  # A callback may draw before the first step seeds torch.
            torch.set_rng_state(state["random_state"])
        return IN_MEMORY

    def report_losses(self, checkpoint: Checkpoint) -> None:
        """Without Lightning's part, a checkpoint has only each callback's `state_dict`, from before the epoch's end."""
        if self.callbacks and checkpoint.lightning is None:
            findings.report(
                findings.Kind.INEXACT_RESUME,
                f"The run was resumed at meta-step {checkpoint.progress['step']:,} from a checkpoint without the whole "
                f"state of its callbacks ({', '.join(self.callbacks)}), so it may differ from an unbroken run.",
            )


def require_plain(state: object, what: str) -> None:
    """State that can't be loaded with `weights_only=True` would make the run's whole checkpoint unreadable."""
    try:
        torch.save(state, data := io.BytesIO())
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data.getvalue()))
    except (pickle.PickleError, TypeError, AttributeError) as error:
        foreign = [str(error)]
    if foreign:
        raise UsageError(
            f"{what} can't be kept for a resume ({', '.join(sorted(foreign))}). Make it of tensors, numbers, strings, "
            "lists and dicts."
        )
