"""Refusing, by name, the options of a Trainer that meta-training can't honour."""

from collections.abc import Collection

from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from meta_exp.errors import UsageError


def refuse_unsupported(trainer: Trainer, precisions: Collection[str]) -> None:
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
        refuse(f"strategy={type(strategy).__name__}", "each task needs all the weights", "Use a DDP strategy")
    if trainer.precision not in precisions:
        refuse(
            f"precision={trainer.precision!r}",
            "the inner loop's small updates need weights and gradients of full precision",
            f"Use {' or '.join(map(repr, precisions))}",
        )
    if getattr(strategy, "_layer_sync", None):
        refuse("sync_batchnorm=True", "it would mix the statistics of different tasks", "Leave it out")
    if trainer.overfit_batches:  # type: ignore[attr-defined]
        refuse("overfit_batches", "each meta-step draws new tasks", "Use a task source that has only a few")
    if getattr(strategy, "_ddp_comm_hook", None):
        refuse("strategy=DDPStrategy(ddp_comm_hook=...)", "the module averages the gradients itself", "Leave it out")


def refuse(option: str, reason: str, advice: str) -> None:
    raise UsageError(f"Trainer({option}) can't be honoured, because {reason}. {advice}.")
