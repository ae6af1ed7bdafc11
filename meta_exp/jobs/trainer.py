"""Building the Trainer of a run, with the user's callbacks, options and logger."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy

from meta_exp.base.errors import UsageError
from meta_exp.config.build import build_object
from meta_exp.config.keys import Settings
from meta_exp.config.settings import unknown_key
from meta_exp.evaluation.intervals import finite_or_none
from meta_exp.jobs.trainer_state import TrainerState, require_plain
from meta_exp.runs.folder import RunFolder
from meta_exp.training import trainer_options
from meta_exp.training.internals import TrainerWithoutSigterm

# The Trainer's options that the run sets itself, each with the key to use instead.
OWNED_OPTIONS = {
    option: key
    for key, options in {
        "steps": ("max_steps", "max_epochs", "min_epochs", "min_steps", "limit_train_batches", "overfit_batches"),
        "val_every": ("val_check_interval", "check_val_every_n_epoch"),
        "val_tasks": ("limit_val_batches",),
        "test_tasks": ("limit_test_batches", "limit_predict_batches"),
        "meta_batch_size": ("accumulate_grad_batches",),
        "device": ("accelerator", "devices", "strategy", "num_nodes", "plugins", "sync_batchnorm"),
        "grad_clip": ("gradient_clip_val", "gradient_clip_algorithm"),
        "log_every": ("log_every_n_steps",),
        "debug": ("fast_dev_run", "barebones"),
        "callbacks": ("callbacks", "enable_checkpointing"),
        "hydra.run.dir": ("default_root_dir",),
        "logger": ("logger", "enable_autolog_hparams"),
        **{key: (key,) for key in ("precision", "deterministic")},
    }.items()
    for option in options
}

# Lightning's callbacks whose effect a run would lose, each with the reason and what to do.
REFUSED_CALLBACKS = trainer_options.REFUSED_CALLBACKS | {
    stock.StochasticWeightAveraging: ("its average comes after the last validation", "Use WeightAveraging"),
    stock.SpikeDetection: ("Lightning can't load its state for a resume", "Set grad_clip"),
    stock.LearningRateFinder: ("it would search again at each resume", "Sweep meta_lr"),
    stock.BatchSizeFinder: ("it would search again at each resume", "Set chunk_size"),
}

# Lightning's warnings about choices that the run has made on purpose.
NOT_THE_USERS_CONCERN = (
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
    r"It is recommended to use `self.log\('(val|test)/",  # The module has gathered these scores itself.
    r"GPU available but not used",  # device=cpu, or a Mac
    r"The `srun` command is available",  # The run starts no SLURM tasks.
)


def check_trainer_options(settings: Settings) -> None:
    allowed = inspect.signature(Trainer).parameters.keys() - OWNED_OPTIONS.keys()
    for option in settings.trainer:
        if option in OWNED_OPTIONS:
            raise UsageError(f"trainer.{option}: the run sets this option itself. Use {OWNED_OPTIONS[option]}.")
        if option not in allowed:
            raise UsageError(unknown_key(f"trainer.{option}", allowed, "Lightning's Trainer"))


def build_callbacks(settings: Settings) -> dict[str, Callback]:
    callbacks = {name: build_object(f"callbacks.{name}", node) for name, node in settings.callbacks.items()}
    for name, callback in callbacks.items():
        if not isinstance(callback, Callback):
            raise UsageError(f"callbacks.{name}._target_ must give a Callback of pytorch_lightning.")
        for kind, (reason, advice) in REFUSED_CALLBACKS.items():
            if isinstance(callback, kind):
                raise UsageError(f"callbacks.{name}: a run can't use {kind.__name__}, because {reason}. {advice}.")
        with suppress(AttributeError):  # Its state may not exist before `setup`. Each save checks it again.
            require_plain(callback.state_dict(), f"callbacks.{name}: its state_dict")
    return callbacks


def build_logger(settings: Settings, folder: RunFolder) -> Logger | None:
    """None for W&B, which `tracking` drives itself, and for `logger=none`."""
    if not isinstance(settings.logger, dict):
        return None
    logger = build_object("logger", settings.logger, {"save_dir": str(folder.path)})
    if not isinstance(logger, Logger):
        raise UsageError("logger._target_ must give a Logger of pytorch_lightning.")
    return logger


def trains_in_blocks(settings: Settings) -> bool:
    """A user's callback or profiler must see each meta-step. Without one, the Trainer needs only the validations."""
    return not (settings.callbacks or settings.trainer)


def build_trainer(
    settings: Settings, device: torch.device, folder: RunFolder, state: TrainerState, loggers: list[Logger]
) -> Trainer:
    callbacks = list(state.callbacks.values())
    defaults: dict[str, Any] = {"num_sanity_val_steps": 0, "enable_model_summary": False}
    ours: dict[str, Any] = {
        "accelerator": device.type,
        "devices": [device.index] if device.type == "cuda" else 1,
        "strategy": SingleDeviceStrategy(device),
        "plugins": [state, LightningEnvironment()],  # Under SLURM, Lightning would requeue and count processes itself.
        "precision": "bf16-mixed" if settings.precision == "bf16" else "32-true",
        "max_steps": settings.steps,
        "val_check_interval": settings.val_every,
        "gradient_clip_val": settings.grad_clip,
        "gradient_clip_algorithm": settings.grad_clip_by,
        "callbacks": callbacks,
        "enable_checkpointing": any(isinstance(callback, stock.Checkpoint) for callback in callbacks),
        "logger": loggers or False,
        "log_every_n_steps": 1,
        "enable_autolog_hparams": False,
        "default_root_dir": folder.path / "lightning",
    }
    if trains_in_blocks(settings):  # An epoch is then one block, and the module clips for itself.
        ours |= {"limit_train_batches": 1, "val_check_interval": 1, "gradient_clip_val": None}
    defaults["enable_progress_bar"] = any(isinstance(callback, stock.ProgressBar) for callback in callbacks)
    options = {
        name: build_object(f"trainer.{name}", value) if isinstance(value, dict) and "_target_" in value else value
        for name, value in settings.trainer.items()
    }
    try:
        return TrainerWithoutSigterm(**defaults | options | ours)
    except Exception as error:  # Lightning has its own kind of error for a bad option.
        raise UsageError(f"trainer: {error}") from error


class CallbackMetrics(Logger):
    """Keeps the latest value of each metric that a callback logs, until a row of metrics.jsonl takes it."""

    name, version = "", ""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[str, float | None] = {}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.latest |= {name: finite_or_none(float(value)) for name, value in metrics.items() if name != "epoch"}

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """The run folder has the whole config already."""

    def take(self, split: str) -> dict[str, float | None]:
        taken, self.latest = self.latest, {}
        return {name.removeprefix(f"{split}/"): value for name, value in taken.items()}


@contextmanager
def without_lightnings_tips() -> Iterator[None]:
    """Hide its notes on devices and products, as the run prints its own. Its warnings and profiles still show."""
    loggers = [logging.getLogger(f"{name}.utilities.rank_zero") for name in ("pytorch_lightning", "lightning_fabric")]
    loggers.append(logging.getLogger("pytorch_lightning.accelerators.cuda"))
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            for message in NOT_THE_USERS_CONCERN:
                warnings.filterwarnings("ignore", message)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
