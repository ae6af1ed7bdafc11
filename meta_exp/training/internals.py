"""All that meta_exp relies on in Lightning beyond its documented interface. Check this file when Lightning changes."""

from typing import Any

from pytorch_lightning import Trainer
from pytorch_lightning.strategies import Strategy


def syncs_batch_norm(strategy: Strategy) -> bool:
    return bool(getattr(strategy, "_layer_sync", None))


def has_communication_hook(strategy: Strategy) -> bool:
    return bool(getattr(strategy, "_ddp_comm_hook", None))


def loops_after(steps: int, steps_per_epoch: int) -> dict[str, Any]:
    """The `loops` entry of a Lightning checkpoint, from which a Trainer goes on with its next step.

    Lightning's own entry depends on the hook in which it was saved. After some hooks, a resume skips the start of an
    epoch or repeats its end.
    """
    epochs, into_epoch = divmod(steps, steps_per_epoch)
    begun = epochs + bool(into_epoch)

    def progress(total: int, current: int, stages: str = "ready started processed completed") -> dict[str, Any]:
        return {"total": dict.fromkeys(stages.split(), total), "current": dict.fromkeys(stages.split(), current)}

    epoch = {"ready": begun, "started": begun, "processed": epochs, "completed": epochs}
    updates = progress(steps, into_epoch, "ready completed")
    zeroings = progress(steps, into_epoch, "ready started completed")
    fit_loop = {
        "epoch_progress": {"total": epoch, "current": epoch},
        "epoch_loop.batch_progress": progress(steps, into_epoch) | {"is_last_batch": False},
        "epoch_loop.automatic_optimization.optim_progress": {"optimizer": {"step": updates, "zero_grad": zeroings}},
        "epoch_loop.manual_optimization.optim_step_progress": updates,
        # This is the loggers' step. A Trainer that resumes between two epochs first makes an empty pass, and counts it.
        "epoch_loop.state_dict": {"_batches_that_stepped": steps - (not into_epoch)},
    }
    return {"fit_loop": fit_loop}


class TrainerWithoutSigterm(Trainer):
    """Lightning always adds a SIGTERM handler, which ends training without saving it. This Trainer doesn't heed it."""

    @property
    def received_sigterm(self) -> bool:
        return False
