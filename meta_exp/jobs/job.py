"""A run as one process sees it: restored from its folder, checked, and ready for its remaining stages."""

import math
from collections.abc import Sequence

from pytorch_lightning import Callback

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.jobs import resuming
from meta_exp.jobs.experiment import Experiment
from meta_exp.jobs.pace import Pace
from meta_exp.jobs.trainer import CallbackMetrics, build_callbacks, build_logger, build_trainer, trains_in_blocks
from meta_exp.jobs.trainer_state import TrainerState
from meta_exp.runs.checkpoint import Checkpoint, Progress
from meta_exp.runs.folder import RunFolder
from meta_exp.training import distributed
from meta_exp.training.module import Blocks


class Job:
    """Building one refuses bad input and audits the engine. It writes nothing."""

    def __init__(self, experiment: Experiment, folder: RunFolder, earlier_engines: dict[str, str]) -> None:
        self.experiment, self.folder = experiment, folder
        settings, module = experiment.settings, experiment.module
        callbacks, self.logger = build_callbacks(settings), build_logger(settings, folder)
        self.state, self.callback_metrics = TrainerState(callbacks), CallbackMetrics()
        self.resumed = None if experiment.tested else resuming.state_to_resume(folder, settings.steps)
        if self.resumed and callbacks and settings.steps and not self.resumed.progress["step"]:
            self.resumed = None  # What they learned from validating the start wasn't saved, so that is repeated.
        self.pace = Pace(settings, module, self._restore(self.resumed) if self.resumed else Progress())
        if self.resumed and self.is_training:
            self.state.report_losses(self.resumed)
        loggers = [logger for logger in (self.logger, self.callback_metrics) if logger and callbacks]
        self.trainer = build_trainer(settings, experiment.device, folder, self.state, loggers)

        if trains_in_blocks(settings):
            module.train_in_blocks(Blocks(self.pace.count_meta_step, settings.grad_clip, settings.grad_clip_by))
        module.sends_to_logger = False  # The loggers get the rows of metrics.jsonl, which are means over many steps.
        module.earlier_engines, module.total_steps = earlier_engines, settings.steps
        split: Split = "test" if settings.stage == "test" else "train"
        module.to(experiment.device).prepare(experiment.data, split, math.ceil(settings.steps / settings.val_every))

    @property
    def is_training(self) -> bool:
        return self.experiment.settings.stage != "test" and (self.pace.has_steps_left or self.pace.validation_is_due)

    def run_stages(self, writers: Sequence[Callback] = ()) -> None:
        """`writers` are the callbacks that only the first process has."""
        trainer, stage = self.trainer, self.experiment.settings.stage
        module, data = self.experiment.module, self.experiment.data
        trainer.callbacks.extend([self.pace, *writers])  # type: ignore[attr-defined]
        if stage != "test":
            if self.pace.validation_is_due:
                trainer.validate(module, data, verbose=False)
            if self.pace.has_steps_left or (self.resumed and self.state.callbacks):
                trainer.fit(module, data, ckpt_path=self.resumed and self.state.offer(self.resumed, trainer, module))
            distributed.barrier()
            Checkpoint.load(self.folder.best_checkpoint).load_into(module.algorithm)
        if stage != "train":
            trainer.test(module, data, verbose=False)

    def _restore(self, checkpoint: Checkpoint) -> Progress:
        experiment, settings = self.experiment, self.experiment.settings
        checkpoint.load_into(experiment.algorithm)
        progress = Progress(**checkpoint.progress)
        if progress.step > settings.steps:
            raise UsageError(f"steps={settings.steps}, but the run is at step {progress.step}.")
        if checkpoint.optimizers and any(
            checkpoint.config[key] != experiment.config[key] for key in ("steps", "patience", "trainer")
        ):
            progress.stopped_early = False
        return progress
