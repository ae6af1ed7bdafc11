"""The Lightning module for classification and regression."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, evaluation_tasks
from meta_exp.errors import UsageError, is_out_of_memory
from meta_exp.ranges import QueryNorm, Split
from meta_exp.runs.selection import merit
from meta_exp.tracebacks import describe_error
from meta_exp.training import distributed
from meta_exp.training.evaluation import TaskScores, digest_tasks, summarise
from meta_exp.training.experiment import Experiment
from meta_exp.training.meta_step import MetaStep, scheduled_lr
from meta_exp.training.method_figures import method_figures
from meta_exp.training.module import MetaModule

INPUT_VALUES_PER_BATCH = 125_000  # 15 Omniglot tasks; large images go one task at a time
TUNING_TASKS = 60  # or one batch, if that is more


class SupervisedModule(MetaModule):
    def __init__(self, experiment: Experiment, engine: str, earlier_engine: str | None = None) -> None:
        super().__init__(experiment)
        example = self._tasks("val", range(1))
        self._check_outputs(example)
        self.tasks_per_batch = max(1, INPUT_VALUES_PER_BATCH // (example.support.x.numel() + example.query.x.numel()))

        other_norm: QueryNorm = "support" if self.settings.query_norm == "batch" else "batch"
        self.query_norms = (self.settings.query_norm, other_norm)[: 1 + self.algorithm.learner.uses_batch_statistics]
        self.update = MetaStep(experiment, engine, earlier_engine, (example, self.query_norms))
        self.meta_optimizers, self.audit = self.update.optimizers, self.update.audit
        self.engine_name, self.engine_reason = self.update.engine.name, self.update.engine_reason

    def meta_step(self, step: int) -> Tensor:
        return self.update(step)

    def meta_lr(self, step: int) -> float:
        return scheduled_lr(self.settings, step)

    def score_tasks(self, split: Split, indices: range) -> TaskScores:
        episodes = self._tasks(split, indices)
        return TaskScores(self.update.engine.scores(episodes, self.query_norms).cpu(), digest_tasks(episodes))

    def figures(self) -> dict[str, Figure]:
        return method_figures(self.experiment, can_batch=self.update.engine.is_batched)

    def on_validation_epoch_start(self) -> None:
        self.algorithm.tune(self._merit)

    def _merit(self) -> float:
        """Of the method as it stands, on the first meta-validation tasks."""
        batches = []
        for indices in self._task_batches(min(self.settings.val_tasks, max(TUNING_TASKS, self.tasks_per_batch))):
            if indices:
                scores = self.update.engine.scores(self._tasks("val", indices), self.query_norms[:1])
                batches.append(TaskScores(scores.cpu(), digests=[]))
        summary = summarise(distributed.gather(batches), self.source.metric, self.settings.query_norm)
        return merit(summary["mean"], self.source.metric)

    def _tasks(self, split: Split, indices: range) -> Episode:
        episodes = evaluation_tasks(self.source, split, self.experiment.eval_shape, indices)
        return episodes.map(lambda tensor: send(tensor, self.experiment.device))

    @torch.no_grad()
    def _check_outputs(self, episodes: Episode) -> None:
        """A learner with the wrong number of outputs might otherwise train without complaint."""
        support, query, task = self.algorithm.observe(episodes).select(0)
        by_class = self.source.metric == "accuracy" and not self.algorithm.fixed_ways
        if by_class and list(task.shape) != [self.settings.n_way]:
            raise UsageError("dataset: this method needs each episode's `task` to hold an id for each of its classes.")
        self.algorithm.eval()
        try:
            prediction = self.algorithm.predict(next(self.algorithm.iterates(support)), query.x)
        except Exception as error:
            if isinstance(error, UsageError) or is_out_of_memory(error):
                raise
            raise UsageError(
                f"The learner or the algorithm fails on inputs of shape {list(query.x.shape)}: {describe_error(error)}"
            ) from error
        self.algorithm.train()
        expected = list(query.y.shape) if query.y.is_floating_point() else [len(query.y), self.settings.n_way]
        if expected not in (list(prediction.shape), [*prediction.shape, 1]):
            raise UsageError(
                f"learner: its output has shape {list(prediction.shape)}, but these tasks need {expected}. "
                "Set the learner's number of outputs."
            )
