"""What the supervised and the reinforcement-learning modules share.

An engine computes the meta-gradient during `training_step`. The loss that the step returns hands that gradient to
Lightning's backward pass, so accumulation, clipping, schedulers and every optimiser hook work as in any other module.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.base.ranges import QueryNorm, Split
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.devices import arithmetic, keeping_random_streams, seed_torch, uses_tf32
from meta_exp.core.episode import seed_for
from meta_exp.core.objective import Objective
from meta_exp.training import distributed, trainer_options
from meta_exp.training.data import EpisodeDataModule
from meta_exp.training.evaluation import TaskScores, count_confusions, named_scores, summarise
from meta_exp.training.optimizers import OptimizerFactory, Schedule, ScheduledRate, build_optimizer, rate_factor
from meta_exp.training.resumable import ResumableModule


class Outcome(NamedTuple):
    """The means over a meta-batch of the loss, the score, and then the metrics that `names` lists."""

    values: Tensor
    names: list[str]


class Blocks(NamedTuple):
    """How one training step takes many meta-steps, since Lightning's overhead is as large as a small meta-step."""

    goes_on: Callable[[Outcome, float], bool]  # It gets each meta-step's outcome and rate, and may end the block.
    clip: float | None
    clip_by: str


class MetaModule(ResumableModule):
    """A subclass supplies `prepare`, `differentiate` and `score_tasks`."""

    precisions: ClassVar[tuple[str, ...]] = ("32-true",)
    query_norm: QueryNorm = "batch"

    def __init__(
        self, algorithm: Algorithm, optimizer: OptimizerFactory, schedule: Schedule, warmup_steps: int
    ) -> None:
        super().__init__()
        if not isinstance(algorithm, Algorithm):
            raise UsageError(f"algorithm must be a method such as MAML(network), not a {type(algorithm).__name__}.")
        if not callable(optimizer):
            raise UsageError("optimizer must be a function of the weights, such as partial(torch.optim.Adam, lr=1e-3).")
        require_choice("schedule", schedule, "constant", "cosine", "linear")
        self.algorithm = algorithm
        self.optimizer_factory, self.schedule, self.warmup_steps = optimizer, schedule, warmup_steps
        self.total_steps: float = math.inf
        self.seed = 0
        self.objective: Objective | None = None
        self.engine_name, self.engine_reason = "loop", ""
        self.earlier_engines: dict[str, str] = {}  # the engine that trained a checkpoint, by its kind of device
        self.audit: dict[str, Any] = {}  # what was checked of the meta-gradient
        self.summary: dict[str, Any] = {}  # the latest evaluation, in the form of results.json
        self.sends_to_logger = True  # False if a callback writes the curves, as meta-train's does
        self.blocks: Blocks | None = None
        self._scored: list[TaskScores] = []

    def prepare(self, data: EpisodeDataModule, split: Split, validations: int = 0) -> None:
        """Check the method on tasks of `split`, and get ready to run it. Doing so again must cost nothing."""
        raise NotImplementedError

    def differentiate(self, batch: Any, progress: float) -> Outcome:
        """Set each weight's `.grad` to the meta-gradient over all processes' tasks."""
        raise NotImplementedError

    def score_tasks(self, batch: Any, number: int) -> TaskScores:
        """`number` is the batch's place in its loader."""
        raise NotImplementedError

    # Setting up

    @property
    def data(self) -> EpisodeDataModule | None:
        """None if the Trainer was given loaders of the user's own."""
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, EpisodeDataModule) else None

    def train_in_blocks(self, blocks: Blocks) -> None:
        self.blocks, self.automatic_optimization = blocks, False

    def setup(self, stage: str) -> None:
        trainer_options.refuse_unsupported(self.trainer, self.precisions, self.algorithm)
        # Norm layers stay in eval mode on purpose, so that one task's statistics never reach the next.
        warnings.filterwarnings("ignore", r"Found \d+ module\(s\) in eval mode")

    def configure_optimizers(self) -> Any:
        optimizer = build_optimizer(self.optimizer_factory, self.algorithm)
        if self.schedule == "constant" and not self.warmup_steps:
            return optimizer
        scheduler = ScheduledRate(optimizer, self.rate_factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def rate_factor(self, step: int) -> float:
        return rate_factor(self.schedule, self.warmup_steps, self.total_steps, step)

    def on_fit_start(self) -> None:
        trainer = self.trainer
        self.total_steps = steps = trainer.estimated_stepping_batches
        if steps in (-1, math.inf):
            self.total_steps = math.inf
            if self.schedule != "constant" or type(self.algorithm).anneal is not Algorithm.anneal:
                reason = "the schedule or the method needs to know how many steps training will take"
                trainer_options.refuse("max_epochs=-1, or max_time alone", reason, "Set max_steps")
        if isinstance(trainer.strategy.model, DistributedDataParallel):
            # The processes may hold unequal shares of the tasks, so `differentiate` takes the weighted mean itself.
            trainer.strategy.model.require_backward_grad_sync = False
        self.algorithm.train()
        if data := self.data:
            validations = math.ceil(min(self.total_steps, 10**9) / len(data.train_dataloader()))
            self._prepare(data, "train", validations)

    def _prepare(self, data: EpisodeDataModule, split: Split, validations: int = 0) -> None:
        with self.own_arithmetic():
            self.prepare(data, split, validations)

    def adopt(self, data: EpisodeDataModule) -> None:
        """Take the seed and the objective from the data."""
        self.seed, self.objective = data.seed, data.source.objective
        if not self.algorithm.suits(self.objective):
            raise UsageError(
                f"{type(self.algorithm).__name__} can't learn the tasks of {type(data.source).__name__}, which are "
                f"scored by {self.objective.name}. Change one of the two."
            )
        self.algorithm.objective = self.objective

    @contextmanager
    def own_arithmetic(self) -> Iterator[None]:
        """Adaptation needs gradients even in evaluation, and only the learner may compute in a lower precision.

        Convolutions use TF32 only if matrix products do, which `torch.set_float32_matmul_precision` decides.
        """
        with (
            torch.inference_mode(False),
            torch.autocast(self.device.type, enabled=False) if self.algorithm.learner.autocast else nullcontext(),
            arithmetic(self.device, tf32=uses_tf32()[0]) if self.device.type == "cuda" else nullcontext(),
        ):
            yield

    # Training

    def meta_gradient(self, batch: Any, step: int, number: int | None = None) -> Outcome:
        """Set each weight's `.grad` for meta-step `step`. `number` counts meta-batches, if a step has several."""
        with self.own_arithmetic():
            return self._seeded_gradient(batch, step, step if number is None else number)

    def _seeded_gradient(self, batch: Any, step: int, number: int) -> Outcome:
        seed_torch(self.device, seed_for("dropout", self.seed, distributed.rank()) + number)
        return self.differentiate(batch, step / self.total_steps)

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any] | None:
        if self.blocks:
            with self.own_arithmetic():  # It also keeps the optimiser out of Lightning's mixed precision.
                self._take_block(batch, self.blocks)
            return None
        weights = [weight for weight in self.algorithm.parameters() if weight.requires_grad]
        accumulated, per_step = [weight.grad for weight in weights], self.trainer.accumulate_grad_batches
        outcome = self.meta_gradient(batch, self.global_step, self.global_step * per_step + batch_idx % per_step)
        gradients = [weight.grad for weight in weights]
        for weight, gradient in zip(weights, accumulated, strict=True):
            weight.grad = gradient

        assert self.objective is not None
        record = partial(self.log, logger=self._to_logger, batch_size=batch.n_tasks)
        for name, value in zip(["loss", self.objective.name, *outcome.names], outcome.values, strict=True):
            record(f"train/{name}", value, prog_bar=name == "loss")
        record("train/meta_lr", rate := self.trainer.optimizers[0].param_groups[0]["lr"])
        return {"loss": _WithGradients.apply(outcome.values[0], gradients, *weights), "outcome": outcome, "rate": rate}

    def _take_block(self, batch: Any, blocks: Blocks) -> None:
        """Lightning's manual optimisation, under which `global_step` counts the meta-steps too."""
        optimizer, data = self.optimizers(), self.data
        assert isinstance(optimizer, LightningOptimizer) and data
        step, device, outcomes = self.global_step, self.device, list[Outcome]()

        def closure() -> Tensor:
            outcomes[:] = [self._seeded_gradient(batch, step, step)]
            self.configure_gradient_clipping(optimizer.optimizer, blocks.clip, blocks.clip_by)
            return outcomes[0].values[0]

        while True:
            rate = optimizer.param_groups[0]["lr"]
            optimizer.step(closure)
            for config in self.trainer.lr_scheduler_configs:
                config.scheduler.step()  # type: ignore[call-arg]
            if not blocks.goes_on(outcomes[0], rate):
                return
            step += 1
            batch = data.transfer_batch_to_device(data.training_batch(step), device)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip as Lightning does. Its own version refuses fused optimisers under mixed precision."""
        if gradient_clip_val:
            clip = nn.utils.clip_grad_value_ if gradient_clip_algorithm == "value" else nn.utils.clip_grad_norm_
            clip(self.algorithm.parameters(), gradient_clip_val)

    # Evaluation

    def on_validation_start(self) -> None:
        self._begin_evaluation("val")

    def on_test_start(self) -> None:
        self._begin_evaluation("test")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._score(batch, batch_idx, "val", dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._score(batch, batch_idx, "test", dataloader_idx)

    def predict_step(self, *_: Any, **__: Any) -> None:
        raise UsageError("Trainer.predict has no support set to adapt to. Use meta_exp.adapt(module.algorithm, x, y).")

    def on_validation_epoch_end(self) -> None:
        self._log_summary("val")

    def on_test_epoch_end(self) -> None:
        self._log_summary("test")

    def summarise(self) -> dict[str, Any]:
        """The evaluation that has just ended, over all processes. A callback may ask for it before it is logged."""
        if not self.summary:
            assert self.objective is not None
            scored = distributed.gather(self._scored)
            data, n_tasks = self.data, sum(len(batch.scores) for batch in scored)
            split: Split = "test" if self.trainer.testing else "val"
            origins = (data.task_groups(split, n_tasks), data.source.task_datasets(split, n_tasks)) if data else ()
            self.summary = summarise(scored, self.objective, self.query_norm, *origins)
            if self.trainer.testing and data and (confusions := count_confusions(scored, data.source)):
                self.summary["confusions"] = confusions
        return self.summary

    def _begin_evaluation(self, split: Split) -> None:
        self._scored, self.summary = [], {}
        if data := self.data:
            self._prepare(data, split)

    def _score(self, batch: Any, number: int, split: Split, loader: int | None) -> None:
        if loader is not None:
            raise UsageError(f"The tasks of several {split} loaders would be scored as one. Pass one at a time.")
        if getattr(batch, "n_tasks", None) != 0:
            # Reseeding permanently would make the user's own loaders repeat themselves after each validation.
            with self.own_arithmetic(), torch.no_grad(), keeping_random_streams(self.device):
                seed_torch(self.device, seed_for("dropout", split) + sum(len(each.scores) for each in self._scored))
                self._scored.append(self.score_tasks(batch, number))

    def _log_summary(self, split: Split) -> None:
        assert self.objective is not None
        for name, value in named_scores(self.summarise(), split, self.objective.name).items():
            is_headline = name == f"{split}/{self.objective.name}"
            number = math.nan if value is None else float(value)
            self.log(name, number, prog_bar=is_headline, logger=self._to_logger, sync_dist=True)

    @property
    def _to_logger(self) -> bool | None:
        """None is Lightning's default, which uses a logger if there is one."""
        return None if self.sends_to_logger else False


class _WithGradients(torch.autograd.Function):
    """A loss whose gradients with respect to `weights` are already known."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor | None], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(None if gradient is None else gradient * scale for gradient in ctx.gradients)
