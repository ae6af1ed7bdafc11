"""The Lightning module that all runs share: meta-steps, meta-validation and meta-test.

A Lightning epoch is the stretch between two validations, and a Lightning step is a block of meta-steps that ends
in one row of the training curve. Lightning's own cost per step is as large as a small meta-step's.
"""

import math
import time
from itertools import pairwise
from typing import Any

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from meta_exp.core.devices import seed_torch
from meta_exp.core.episode import seed_for
from meta_exp.errors import DIVERGED, DivergedError
from meta_exp.ranges import Split
from meta_exp.training import distributed, stopping
from meta_exp.training.checkpoint import Progress
from meta_exp.training.evaluation import TaskScores, finite_or_none, summarise
from meta_exp.training.experiment import Experiment


class MetaModule(LightningModule):
    """A subclass supplies `meta_step` and `score_tasks`. Callbacks write what it finds."""

    engine_name = "loop"
    engine_reason = ""
    audit: dict[str, Any]  # what was checked of the meta-gradient
    tasks_per_batch = 20  # in evaluation

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.experiment = experiment
        self.settings = experiment.settings
        self.algorithm = experiment.algorithm.to(experiment.device)
        self.source = experiment.source.to(experiment.device)
        self.meta_optimizers: list[torch.optim.Optimizer] = []  # their state is saved and restored
        self.progress = Progress()
        self.batches: list[TaskScores] = []
        self.summary: dict[str, Any] = {}  # of the latest evaluation

    def meta_step(self, step: int) -> Tensor:
        """One meta-update, as a function of the seed, the step and saved state alone. Returns `[loss, score]`."""
        raise NotImplementedError

    def score_tasks(self, split: Split, indices: range) -> TaskScores:
        raise NotImplementedError

    def meta_lr(self, step: int) -> float | None:
        """For the training curve."""
        return None

    def figures(self) -> dict[str, Figure]:
        """The method's own figures, by file name. The best weights are loaded."""
        return {}

    def configure_optimizers(self) -> Any:
        return self.meta_optimizers or None

    def count_epochs(self) -> int:
        """The validations that are left."""
        step, steps, every = self.progress.step, self.settings.steps, self.settings.val_every
        return self._validation_is_due() + (math.ceil(steps / every) - step // every if step < steps else 0)

    def train_dataloader(self) -> DataLoader:
        step, log_every, val_every = self.progress.step, self.settings.log_every, self.settings.val_every
        if self._validation_is_due():
            return _loader([range(step, step)])
        end = min(self.settings.steps, (step // val_every + 1) * val_every)
        stops = [*range((step // log_every + 1) * log_every, end, log_every), end]
        return _loader([range(start, stop) for start, stop in pairwise([step, *stops])])

    def val_dataloader(self) -> DataLoader:
        return self._task_batches(self.settings.val_tasks)

    def test_dataloader(self) -> DataLoader:
        return self._task_batches(self.settings.test_tasks)

    def transfer_batch_to_device(self, batch: range, device: torch.device, dataloader_idx: int) -> range:
        return batch

    def training_step(self, steps: range) -> dict[str, Any]:
        started, outcomes = time.perf_counter(), []
        dropout_seed = seed_for("dropout", self.settings.seed, distributed.rank())
        for step in steps:
            if stopping.requested.is_set():
                break
            seed_torch(self.experiment.device, dropout_seed + step)
            outcomes.append(self.meta_step(step))
        # The only wait for the device in a block.
        values = (self.progress.unlogged or []) + (torch.stack(outcomes).tolist() if outcomes else [])
        self._refuse_divergence(values, first_step=steps.start - len(self.progress.unlogged or []))
        self.progress.step += len(outcomes)
        self.progress.train_seconds += time.perf_counter() - started
        self.progress.unlogged = values if self.progress.step < steps.stop else None
        if self.progress.unlogged is not None or not values:
            return {"row": None}
        loss, score = (sum(column) / len(values) for column in zip(*values, strict=True))
        return {"row": {"loss": loss, "score": finite_or_none(score), "meta_lr": self.meta_lr(steps.stop - 1)}}

    def validation_step(self, indices: range) -> None:
        self._score("val", indices)

    def test_step(self, indices: range) -> None:
        self._score("test", indices)

    def on_validation_epoch_end(self) -> None:
        self.summary = summarise(distributed.gather(self.batches), self.source.metric, self.settings.query_norm)
        self.batches = []

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def _score(self, split: Split, indices: range) -> None:
        if indices:
            seed_torch(self.experiment.device, seed_for("dropout", split) + indices.start)
            self.batches.append(self.score_tasks(split, indices))

    def _validation_is_due(self) -> bool:
        """True if the run stopped between a meta-step and its validation, or has no steps at all."""
        step = self.progress.step
        on_schedule = step == self.settings.steps or (step > 0 and step % self.settings.val_every == 0)
        return on_schedule and self.progress.validated_step != step

    def _task_batches(self, n_tasks: int) -> DataLoader:
        mine = range(n_tasks)[distributed.my_share(n_tasks)]
        # A process without tasks still takes part in gathering the scores.
        size = self.tasks_per_batch
        return _loader([mine[start : start + size] for start in range(0, len(mine) or 1, size)])

    def _refuse_divergence(self, values: list[list[float]], first_step: int) -> None:
        bad = [index for index, (loss, _) in enumerate(values) if not math.isfinite(loss)]
        if bad or not torch.stack([weight.isfinite().all() for weight in self.algorithm.parameters()]).all():
            what = "the training loss" if bad else "a weight"
            raise DivergedError(
                f"{DIVERGED}: {what} isn't finite at meta-step {first_step + (bad[0] + 1 if bad else len(values))}. "
                "Lower meta_lr or the inner rate, or set grad_clip."
            )


def _loader(batches: Any) -> DataLoader:
    """Batches are ranges of step or task numbers, from which the module draws the tasks."""
    return DataLoader(batches, batch_size=None, collate_fn=lambda numbers: numbers)
