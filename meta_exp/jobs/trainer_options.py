"""Checking and building what the keys `trainer`, `callbacks` and `logger` add to a run's Trainer."""

import inspect
from contextlib import suppress

from pytorch_lightning import Callback, Trainer
from pytorch_lightning import callbacks as stock
from pytorch_lightning.loggers import Logger

from meta_exp.base.errors import UsageError
from meta_exp.config.build import build_object
from meta_exp.config.keys import Settings
from meta_exp.config.settings import unknown_key
from meta_exp.jobs.trainer_state import require_plain
from meta_exp.runs.folder import RunFolder
from meta_exp.training import trainer_options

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
