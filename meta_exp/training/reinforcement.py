"""The Lightning module for reinforcement learning."""

import hashlib
import logging
import math
from typing import Any, cast

import torch
from matplotlib.figure import Figure
from pytorch_lightning import Callback
from torch import Tensor

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.episode import Episode, Examples
from meta_exp.engines.choose import Choice
from meta_exp.errors import DIVERGED, DivergedError, UsageError
from meta_exp.keys import KEYS
from meta_exp.ranges import Split
from meta_exp.rl.meta_step import MetaObjective
from meta_exp.rl.methods import MAML, Attempt
from meta_exp.rl.navigation import Navigation
from meta_exp.rl.paths import paths_figure
from meta_exp.rl.tasks import Task, TaskFamily, evaluation_tasks, training_tasks
from meta_exp.rules.sgd import SGD
from meta_exp.runs.selection import describe
from meta_exp.tracebacks import describe_error
from meta_exp.training import distributed
from meta_exp.training.evaluation import TaskScores
from meta_exp.training.experiment import Experiment
from meta_exp.training.meta_step import scheduled_lr
from meta_exp.training.module import MetaModule

log = logging.getLogger(__name__)

MAX_VALUES = 10**9  # numbers held for one batch of tasks: 4 GB, where the paper's ant needs 0.3
FIGURE_TASKS = 4


class CloseEnvironments(Callback):
    """Ends the workers with each stage, however it ends."""

    def __init__(self, family: TaskFamily) -> None:
        self.family = family

    def teardown(self, *_: Any, **__: Any) -> None:
        self.family.close()

    on_exception = teardown


class ReinforcementModule(MetaModule):
    """`meta_lr` is TRPO's limit on the KL divergence, and `k_shot` and `n_query` count trajectories."""

    tasks_per_batch = 10

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._check_settings()
        self._check_policy()
        self.audit = self._audit_policy()

    @property
    def family(self) -> TaskFamily:
        return cast(TaskFamily, self.source)

    @property
    def method(self) -> MAML:
        return cast(MAML, self.algorithm)

    def configure_callbacks(self) -> Callback:
        return CloseEnvironments(self.family)

    def meta_step(self, step: int) -> Tensor:
        settings = self.settings
        tasks = training_tasks(self.family, settings.meta_batch_size, settings.seed, step)
        tasks = tasks[distributed.my_share(len(tasks))]
        attempts = list(self.method.explore(self.family, tasks, settings.train_k_shot, settings.train_n_query))
        outcome = MetaObjective(self.method, attempts, self._average).improve(self.meta_lr(step))
        if not math.isfinite(outcome.loss):
            raise DivergedError(
                f"{DIVERGED}: an action, observation or reward isn't finite at meta-step {step + 1}. "
                "Lower algorithm.inner_lr, or check the environment."
            )
        if not outcome.fraction:
            log.info("Meta-step %d: the line search found no better policy, so the weights stay.", step + 1)
        return torch.tensor([outcome.loss, self._average(_returns(attempts[-1]).mean()).item()])

    def meta_lr(self, step: int) -> float:
        return scheduled_lr(self.settings, step)

    def score_tasks(self, split: Split, indices: range) -> TaskScores:
        tasks = evaluation_tasks(self.family, split, indices)
        attempts = self.method.explore(self.family, tasks, self.settings.k_shot, self.settings.n_query)
        returns = torch.stack([_returns(step) for step in attempts], dim=-1)
        return TaskScores(returns[:, None].cpu(), [_digest(task) for task in tasks])

    def figures(self) -> dict[str, Figure]:
        if not isinstance(self.family, Navigation):
            return {}
        tasks = evaluation_tasks(self.family, "val", range(FIGURE_TASKS))
        attempts = list(self.method.explore(self.family, tasks, self.settings.k_shot, self.settings.n_query))
        return {"paths": paths_figure(tasks, attempts)}

    def _average(self, mean: Tensor) -> Tensor:
        distributed.average([mean], self.settings.meta_batch_size)
        return mean

    def _check_settings(self) -> None:
        settings, family, method = self.settings, self.family, self.method
        for key, entry in KEYS.items():
            if entry.in_rl and getattr(settings, key) not in entry.in_rl:
                raise UsageError(
                    f"{key}={getattr(settings, key)} doesn't apply to reinforcement learning, "
                    f"which takes {describe({key: entry.in_rl[0]})}."
                )
        if settings.steps and not method.trains:
            raise UsageError("The random policy isn't trained. Set steps=0, or use algorithm=finetune.")
        if not method.inner_steps and settings.train_k_shot != settings.k_shot and settings.stage != "test":
            raise UsageError("train_k_shot: this method takes no inner step in training. Set train_n_query instead.")
        if not method.test_inner_steps and settings.adapt_layers != ["*"]:
            raise UsageError("adapt_layers: the oracle doesn't adapt. Leave adapt_layers out.")
        in_training = settings.meta_batch_size * (method.inner_steps * settings.train_k_shot + settings.train_n_query)
        in_evaluation = self.tasks_per_batch * (method.test_inner_steps * settings.k_shot + settings.n_query)
        width = family.observation_size + 3 * family.action_size + 2
        if (values := max(in_training, in_evaluation) * family.horizon * width) > MAX_VALUES:
            raise UsageError(
                f"One batch of trajectories would hold {values:,} numbers, and the limit is {MAX_VALUES:,}. "
                "Lower meta_batch_size, k_shot, n_query, the inner steps or dataset.horizon."
            )

    def _audit_policy(self) -> dict[str, Any]:
        """The policy network's derivatives are checked on a made-up regression task, as rollouts have none."""
        method, generator = self.method, torch.Generator().manual_seed(0)
        widths = self.family.observation_size + self.family.goal_size * method.sees_task, 2 * self.family.action_size
        support, query = (Examples(*(torch.rand(1, 4, n, generator=generator) for n in widths)) for _ in range(2))
        task = Episode(support, query, torch.zeros(1, 1)).map(lambda tensor: tensor.to(self.experiment.device))
        second_order = method.second_order and method.inner_steps > 0
        regression = GradientBased(method.learner, SGD(0.01), 1, None, second_order).to(self.experiment.device)
        return Choice(regression, task, "batch").choose("loop").audit

    @torch.no_grad()
    def _check_policy(self) -> None:
        learner = self.method.learner
        inputs = self.family.observation_size + self.family.goal_size * self.method.sees_task
        observations = torch.rand(3, inputs, device=self.experiment.device)
        if learner.uses_batch_statistics:
            raise UsageError("learner: with batch norm, an action would depend on other trajectories. Remove it.")
        try:  # under vmap, as in a rollout, which also refuses dropout
            shape = torch.vmap(learner, in_dims=(None, 0))(learner.initial_params(), observations[None]).shape[1:]
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"learner: it fails as a policy, on {inputs} inputs: {describe_error(error)}") from error
        if shape != (3, 2 * self.family.action_size):
            raise UsageError(
                f"learner: its outputs have shape {list(shape[1:])}, but a policy needs {self.family.action_size} "
                "means and as many log deviations. Use learner=policy."
            )


def _returns(attempts: list[Attempt]) -> Tensor:
    return torch.stack([attempt.trajectories.mean_return for attempt in attempts])


def _digest(task: Task) -> bytes:
    return hashlib.sha256(task.goal.numpy().tobytes() + str(task.seed).encode()).digest()
