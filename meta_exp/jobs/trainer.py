"""The Trainer of a run, which takes its job through meta-training and the meta-test."""

import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pytorch_lightning.callbacks import Checkpoint as SavingCallback
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import SingleDeviceStrategy

from meta_exp.base.errors import UsageError
from meta_exp.config.build import build_object
from meta_exp.evaluation.intervals import finite_or_none
from meta_exp.jobs import resuming
from meta_exp.jobs.build import Job
from meta_exp.jobs.callbacks.pace import Pace
from meta_exp.jobs.trainer_options import build_callbacks, build_logger
from meta_exp.jobs.trainer_state import TrainerState
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder
from meta_exp.training import distributed
from meta_exp.training.internals import TrainerWithoutSigterm
from meta_exp.training.module import Blocks

# Lightning's warnings about choices that the run has made on purpose.
NOT_THE_USERS_CONCERN = (
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",  # Lightning's own use of torch
    r"It is recommended to use `self.log\('(val|test)/",  # The module has gathered these scores itself.
    r"GPU available but not used",  # device=cpu, or a Mac
    r"The `srun` command is available",  # The run starts no SLURM tasks.
)


class JobTrainer(TrainerWithoutSigterm):
    """Building one restores the run, refuses bad input and audits the engine. It writes nothing."""

    def __init__(self, job: Job, folder: RunFolder, earlier_engines: dict[str, str]) -> None:
        self.job, self.folder, settings, module = job, folder, job.settings, job.module
        self.users_logger, self.metrics_of_callbacks = build_logger(settings, folder), CallbackMetrics()
        self.kept_state = TrainerState(build_callbacks(settings))
        self.resumed, progress = resuming.restore(folder, settings, job.algorithm)
        progress.train_seconds += job.pretrain_seconds
        self.pace = Pace(settings, module, progress)
        if self.resumed and self.has_training_left:
            self.kept_state.report_losses(self.resumed)
        if not (settings.callbacks or settings.trainer):  # Nothing of the user's needs to see each meta-step.
            module.train_in_blocks(Blocks(self.pace.count_meta_step, settings.grad_clip, settings.grad_clip_by))
        options = self._options()
        try:
            super().__init__(**options)
        except Exception as error:  # Lightning has its own kind of error for a bad option.
            raise UsageError(f"trainer: {error}") from error
        self.callbacks.append(self.pace)  # type: ignore[attr-defined]

        module.sends_to_logger = False  # The loggers get the rows of metrics.jsonl, which are means over many steps.
        module.earlier_engines, module.total_steps = earlier_engines, settings.steps
        validations = math.ceil(settings.steps / settings.val_every)
        module.to(job.device).prepare(job.data, "test" if settings.stage == "test" else "train", validations)

    @property
    def has_training_left(self) -> bool:
        return self.job.settings.stage != "test" and (self.pace.has_steps_left or self.pace.validation_is_due)

    def watch(self, *callbacks: Any) -> None:
        """Add the callbacks that only the first process has. Their `after_meta_step` is called inside a block too."""
        if self.job.only_validates:  # It has no curves to show, and no weights of its own to save.
            return
        self.callbacks.extend(callbacks)  # type: ignore[attr-defined]
        self.pace.watchers += [callback.after_meta_step for callback in callbacks]

    def meta_train(self) -> None:
        """Afterwards the module has the weights that did best in validation."""
        module, data = self.job.module, self.job.data
        if self.pace.validation_is_due:
            self.validate(module, data, verbose=False)
        if self.pace.has_steps_left or (self.resumed and self.job.settings.callbacks):
            path = self.kept_state.offer(self.resumed, self, module) if self.resumed else None
            self.fit(module, data, ckpt_path=path)
        distributed.barrier()
        Checkpoint.load(self.folder.best_checkpoint).load_into(module.algorithm)

    def meta_test(self) -> None:
        self.job.module.is_final = True
        (self.validate if self.job.only_validates else self.test)(self.job.module, self.job.data, verbose=False)

    def _options(self) -> dict[str, Any]:
        settings, device, callbacks = self.job.settings, self.job.device, list(self.kept_state.callbacks.values())
        has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
        defaults = {"num_sanity_val_steps": 0, "enable_progress_bar": has_bar, "enable_model_summary": False}
        users = {
            name: build_object(f"trainer.{name}", value) if isinstance(value, dict) and "_target_" in value else value
            for name, value in settings.trainer.items()
        }
        ours: dict[str, Any] = {
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" else 1,
            "strategy": (_WithoutOptimizerHooks if self.job.module.blocks else SingleDeviceStrategy)(device),
            # In its own SLURM environment, Lightning would requeue and count processes itself.
            "plugins": [self.kept_state, LightningEnvironment()],
            "precision": "bf16-mixed" if settings.precision == "bf16" else "32-true",
            "max_steps": settings.steps,
            "val_check_interval": settings.val_every,
            "gradient_clip_val": settings.grad_clip,
            "gradient_clip_algorithm": settings.grad_clip_by,
            "callbacks": callbacks,
            "enable_checkpointing": any(isinstance(callback, SavingCallback) for callback in callbacks),
            "logger": [*filter(None, (self.users_logger, self.metrics_of_callbacks))] if callbacks else False,
            "log_every_n_steps": 1,
            "enable_autolog_hparams": False,
            "default_root_dir": self.folder.path / "lightning",
        }
        if self.job.module.blocks:  # An epoch is then one block, and the module clips for itself.
            ours |= {"limit_train_batches": 1, "val_check_interval": 1, "gradient_clip_val": None}
        return defaults | users | ours


class _WithoutOptimizerHooks(SingleDeviceStrategy):
    """Inside a block no callback listens, and calling the hooks would take a twentieth of a small meta-step."""

    def optimizer_step(self, optimizer: Any, closure: Any, *_: Any, **__: Any) -> Any:
        return optimizer.step(closure=closure)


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
