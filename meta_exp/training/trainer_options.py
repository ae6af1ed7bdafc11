"""Refusing, by name, the options of a Trainer that meta-training can't honour."""

from collections.abc import Collection

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import GradientAccumulationScheduler, ModelPruning, StochasticWeightAveraging
from pytorch_lightning.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from meta_exp.base.errors import UsageError
from meta_exp.training import internals

REFUSED_CALLBACKS = {
    GradientAccumulationScheduler: ("a step's tasks are numbered by its accumulation", "Use a larger meta_batch_size"),
    ModelPruning: (
        "it renames the weights that the inner loop adapts",
        "Prune the network that meta_exp.adapt returns",
    ),
}


def refuse_unsupported(trainer: Trainer, precisions: Collection[str], algorithm: nn.Module) -> None:
    strategy = trainer.strategy
    if not isinstance(strategy, SingleDeviceStrategy | DDPStrategy) or isinstance(strategy, DeepSpeedStrategy):
        refuse(f"strategy={type(strategy).__name__}", "each task needs all the weights", "Use a DDP strategy")
    if trainer.precision not in precisions:
        refuse(
            f"precision={trainer.precision!r}",
            "the inner loop's small updates need weights and gradients of full precision",
            f"Use {' or '.join(map(repr, precisions))}",
        )
    if internals.syncs_batch_norm(strategy):
        refuse("sync_batchnorm=True", "it would mix the statistics of different tasks", "Leave it out")
    if trainer.overfit_batches:  # type: ignore[attr-defined]
        refuse("overfit_batches", "each meta-step draws new tasks", "Use a task source that has only a few")
    if internals.has_communication_hook(strategy):
        refuse("strategy=DDPStrategy(ddp_comm_hook=...)", "the module averages the gradients itself", "Leave it out")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        option = f"callbacks={type(callback).__name__}"
        for kind, (reason, advice) in REFUSED_CALLBACKS.items():
            if isinstance(callback, kind):
                refuse(option, reason, advice)
        if isinstance(callback, StochasticWeightAveraging) and any(
            isinstance(m, _BatchNorm) for m in algorithm.modules()
        ):
            refuse(option, "it resets batch norm's statistics, and no task may update them", "Use WeightAveraging")


def refuse(option: str, reason: str, advice: str) -> None:
    raise UsageError(f"Trainer({option}) can't be honoured, because {reason}. {advice}.")
