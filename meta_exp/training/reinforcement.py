"""The Lightning module for reinforcement learning."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import torch
from pytorch_lightning import Callback
from torch import Tensor

from meta_exp.base.errors import DivergedError, UsageError
from meta_exp.base.ranges import Split
from meta_exp.base.tracebacks import describe_error
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode, Examples
from meta_exp.engines.choose import Choice
from meta_exp.rl.meta_step import MetaObjective
from meta_exp.rl.methods import MAML, Attempt
from meta_exp.rl.tasks import Task, TaskFamily
from meta_exp.rules.sgd import SGD
from meta_exp.training import distributed, trainer_options
from meta_exp.training.data import GOALS_PER_BATCH, EpisodeDataModule, Goals
from meta_exp.training.evaluation import TaskScores
from meta_exp.training.module import MetaModule, Outcome
from meta_exp.training.optimizers import Schedule

log = logging.getLogger(__name__)
MAX_VALUES = 10**9  # the numbers held for one batch of tasks. That is 4 GB, where the paper's ant needs 0.3


class PolicyMetaLearner(MetaModule):
    """Meta-trains a policy by TRPO, and validates and tests it, under any Lightning Trainer.

    Give it an `EpisodeDataModule` over a family of reinforcement-learning tasks. There, `k_shot` counts the
    trajectories for each inner step, and `n_query` those after the last. It logs `train/return`, `val/return` and
    `test/return`.

    Args:
        algorithm: A method of `meta_exp.rl.methods`, such as `MAML(policy)`.
        max_kl: TRPO's limit on the KL divergence of one meta-step. It takes the place of a learning rate.
        schedule: How that limit falls to zero by the Trainer's last step.
        warmup_steps: The meta-steps over which the limit first rises.

    Examples:
        >>> from meta_exp.rl.methods import MAML
        >>> module = PolicyMetaLearner(MAML(GaussianPolicy((2,), 4)), max_kl=0.03)
        >>> data = EpisodeDataModule(Navigation(horizon=10), Shape(None, 5, 5), meta_batch_size=2, val_tasks=2)
        >>> pl.Trainer(max_steps=1, logger=False).fit(module, data)
    """

    algorithm: MAML

    def __init__(
        self, algorithm: MAML, max_kl: float = 0.01, schedule: Schedule = "constant", warmup_steps: int = 0
    ) -> None:
        if not isinstance(algorithm, MAML):
            raise UsageError("PolicyMetaLearner needs a method of meta_exp.rl.methods. For others, use MetaLearner.")
        super().__init__(algorithm, partial(TrustRegion, max_kl=max_kl), schedule, warmup_steps)
        self.save_hyperparameters(ignore=["algorithm"])

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.data is None or not isinstance(self.data.source, TaskFamily):
            raise UsageError("PolicyMetaLearner needs an EpisodeDataModule over reinforcement-learning tasks.")
        if self.trainer.accumulate_grad_batches != 1:
            reason = "TRPO's line search needs all the trajectories at once"
            trainer_options.refuse("accumulate_grad_batches", reason, "Raise meta_batch_size")
        if self.trainer.gradient_clip_val:
            trainer_options.refuse("gradient_clip_val", "the trust region sets the size of each step", "Lower max_kl")

    def configure_callbacks(self) -> list[Callback]:
        return [CloseEnvironments(), *super().configure_callbacks()]

    def prepare(self, data: EpisodeDataModule, split: Split, validations: int = 0) -> None:
        assert isinstance(data.source, TaskFamily)
        self.adopt(data)
        if split == "train" and self.total_steps and not self.algorithm.trains:
            raise UsageError("The random policy isn't trained. Set steps=0, or use algorithm=finetune.")
        self._refuse_too_many_values(data, data.source)
        if not self.audit:
            self._check_policy(data.source)
            self.audit = self._audit_policy(data.source)

    def differentiate(self, batch: Goals, progress: float) -> Outcome:
        def average(mean: Tensor) -> Tensor:
            distributed.average([mean], batch.n_tasks)
            return mean

        attempts = self.explore(batch)
        objective = MetaObjective(self.algorithm, attempts, average)
        loss, gradient = objective.loss_and_gradient()
        if not math.isfinite(loss):
            raise DivergedError(
                f"an action, observation or reward isn't finite at meta-step {self.global_step + 1}. "
                "Lower algorithm.inner_lr, or check the environment."
            )
        for weight, piece in zip(
            objective.weights, gradient.split([w.numel() for w in objective.weights]), strict=True
        ):
            weight.grad = piece.view_as(weight)
        mean_return = average(_returns(attempts[-1]).mean())
        values = torch.stack([torch.full_like(mean_return, loss), mean_return])
        self._trust_region.problem, self._trust_region.loss = (objective, loss), values[0]
        return Outcome(values, [])

    def optimizer_step(self, *arguments: Any, **named: Any) -> None:
        super().optimizer_step(*arguments, **named)
        self.log("train/loss", self._trust_region.loss, prog_bar=True, logger=self._to_logger, batch_size=1)

    @property
    def _trust_region(self) -> "TrustRegion":
        return cast(TrustRegion, self.trainer.optimizers[0])

    def score_tasks(self, batch: Goals, number: int) -> TaskScores:
        returns = torch.stack([_returns(step) for step in self.explore(batch)], dim=-1)
        return TaskScores(returns[:, None].cpu(), [_digest(task) for task in batch.tasks])

    def explore(self, batch: Goals) -> list[list[Attempt]]:
        """Each task's attempt before adaptation and after each inner step."""
        return list(self.algorithm.explore(batch.family, batch.tasks, batch.shape.k_shot, batch.shape.n_query))

    def _refuse_too_many_values(self, data: EpisodeDataModule, family: TaskFamily) -> None:
        method, train, shape = self.algorithm, data.train_shape, data.shape
        in_training = data.meta_batch_size * (method.inner_steps * train.k_shot + train.n_query)
        in_evaluation = GOALS_PER_BATCH * (method.test_inner_steps * shape.k_shot + shape.n_query)
        width = family.observation_size + 3 * family.action_size + 2
        if (values := max(in_training, in_evaluation) * family.horizon * width) > MAX_VALUES:
            raise UsageError(
                f"One batch of trajectories would hold {values:,} numbers, and the limit is {MAX_VALUES:,}. "
                "Lower meta_batch_size, k_shot, n_query, the inner steps or dataset.horizon."
            )

    def _count_inputs(self, family: TaskFamily) -> int:
        return family.observation_size + family.goal_size * self.algorithm.sees_task

    @torch.no_grad()
    def _check_policy(self, family: TaskFamily) -> None:
        learner, inputs = self.algorithm.learner, self._count_inputs(family)
        observations = torch.linspace(0, 1, 3 * inputs, device=self.device).view(1, 3, inputs)
        try:  # This runs under vmap, as a rollout does, which also refuses dropout.
            shape = torch.vmap(learner, in_dims=(None, 0))(learner.initial_params(), observations).shape[1:]
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"learner: it fails as a policy, on {inputs} inputs: {describe_error(error)}") from error
        if learner.uses_batch_statistics:
            raise UsageError("learner: with batch norm, an action would depend on other trajectories. Remove it.")
        if shape != (3, 2 * family.action_size):
            raise UsageError(
                f"learner: its outputs have shape {list(shape[1:])}, but a policy needs {family.action_size} "
                "means and as many log deviations. Use learner=policy."
            )

    @torch.enable_grad()
    def _audit_policy(self, family: TaskFamily) -> dict[str, Any]:
        """Rollouts can't be differentiated numerically, so the network is checked on a made-up regression task."""
        method, generator = self.algorithm, torch.Generator().manual_seed(0)
        widths = self._count_inputs(family), 2 * family.action_size
        support, query = (Examples(*(torch.rand(1, 4, n, generator=generator) for n in widths)) for _ in range(2))
        task = Episode(support, query, torch.zeros(1, 1)).map(lambda tensor: tensor.to(self.device))
        second_order = method.second_order and method.inner_steps > 0
        regression = GradientBased(method.learner, SGD(0.01), 1, None, second_order).to(self.device)
        return Choice(regression, task, "batch").choose("loop").audit


class TrustRegion(torch.optim.Optimizer):
    """TRPO's step as an optimiser, so that hooks and schedules apply to it. Its `lr` is the limit on the KL."""

    problem: tuple[MetaObjective, float]  # the meta-batch that gave the gradient, and its loss
    loss: Tensor  # It is set to the loss after the step, because the surrogate loss is always zero before it.

    def __init__(self, params: Iterable[Tensor], max_kl: float) -> None:
        super().__init__(params, {"lr": max_kl})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        result = closure() if closure else None
        objective, loss = vars(self).pop("problem")
        gradient = torch.cat([weight.grad.flatten() for weight in self.param_groups[0]["params"]])
        step = objective.improve(self.param_groups[0]["lr"], (loss, gradient))
        self.loss.fill_(step.loss)
        if not step.fraction:
            log.info("The line search found no better policy in this meta-step, so the weights stay.")
        return result


class CloseEnvironments(Callback):
    """Ends the simulators' workers with each stage, however it ends."""

    def teardown(self, trainer: Any, *_: Any, **__: Any) -> None:
        if isinstance(family := getattr(trainer.datamodule, "source", None), TaskFamily):
            family.close()

    on_exception = teardown


def _returns(attempts: list[Attempt]) -> Tensor:
    return torch.stack([attempt.trajectories.mean_return for attempt in attempts])


def _digest(task: Task) -> bytes:
    return hashlib.sha256(task.goal.numpy().tobytes() + str(task.seed).encode()).digest()
