"""The outer update of supervised meta-learning."""

import math

import torch
from torch import Tensor, nn

from meta_exp.config.settings import Settings
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, evaluation_tasks, training_tasks
from meta_exp.engines.choose import Choice
from meta_exp.errors import UsageError
from meta_exp.ranges import QueryNorm
from meta_exp.training import distributed
from meta_exp.training.experiment import Experiment
from meta_exp.training.muon import Muon


def scheduled_lr(settings: Settings, step: int) -> float:
    done = step / settings.steps
    factor = {"constant": 1.0, "cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done}[settings.schedule]
    return settings.meta_lr * factor


def build_optimizers(settings: Settings, algorithm: nn.Module) -> list[torch.optim.Optimizer]:
    weights = [weight for weight in algorithm.parameters() if weight.requires_grad]
    if settings.optimizer != "muon":
        optimizer = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[settings.optimizer]
        return [optimizer(weights, lr=settings.meta_lr, fused=True)]
    convolving = {layer.weight for layer in algorithm.modules() if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)}
    kernels, others = [w for w in weights if w in convolving], [w for w in weights if w not in convolving]
    if not kernels:
        raise UsageError("optimizer=muon is for convolutions, and this run trains none. Use optimizer=adam.")
    return [Muon(kernels, settings.meta_lr), torch.optim.Adam([{"params": others}], lr=settings.meta_lr, fused=True)]


class MetaStep:
    """Samples a meta-batch, has an engine compute its meta-gradient, and moves the meta-parameters."""

    def __init__(
        self,
        experiment: Experiment,
        engine: str,
        earlier_engine: str | None = None,
        evaluation: tuple[Episode, tuple[QueryNorm, ...]] | None = None,
    ) -> None:
        self.experiment = experiment
        self.settings = settings = experiment.settings
        self.weights = [weight for weight in experiment.algorithm.parameters() if weight.requires_grad]
        self.optimizers = build_optimizers(settings, experiment.algorithm)

        example = self.tasks(0)
        steps = _tasks_in_run(settings) / (example.n_tasks * distributed.world_size())
        options = settings.train_query_norm, steps, settings.chunk_size, settings.recompute, evaluation
        choice = Choice(experiment.algorithm, example, *options)
        self.engine, self.engine_reason, self.audit = choice.choose(engine, earlier_engine)

    def tasks(self, step: int) -> Episode:
        """This process's share of the meta-batch."""
        experiment, n_tasks = self.experiment, self.settings.meta_batch_size
        if self.settings.stage == "test":  # only for trying the engine on
            episodes = evaluation_tasks(experiment.source, "val", experiment.eval_shape, range(2))
        else:
            episodes = training_tasks(experiment.source, experiment.train_shape, n_tasks, self.settings.seed, step)
            episodes = episodes.select(distributed.my_share(n_tasks))
        return episodes.map(lambda tensor: send(tensor, experiment.device))

    def __call__(self, step: int) -> Tensor:
        episodes = self.engine.begin_step(self.tasks(step), step / self.settings.steps)
        lr = scheduled_lr(self.settings, step)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = lr
        settings = self.settings
        outcome = self.engine.differentiate(episodes, settings.train_query_norm)
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        distributed.average([outcome, *gradients], settings.meta_batch_size)
        if settings.grad_clip:
            clip = nn.utils.clip_grad_norm_ if settings.grad_clip_by == "norm" else nn.utils.clip_grad_value_
            clip(self.weights, settings.grad_clip)
        for optimizer in self.optimizers:
            optimizer.step()
        return outcome


def _tasks_in_run(settings: Settings) -> int:
    """A trial of `stage=train` counts the meta-test too, so that its rerun gets the same engine."""
    if settings.stage == "test":
        return settings.test_tasks
    validated = math.ceil(settings.steps / settings.val_every) * settings.val_tasks
    return settings.steps * settings.meta_batch_size + validated + settings.test_tasks
