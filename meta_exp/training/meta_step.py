"""The outer update of supervised meta-learning."""

import math

import torch
from torch import Tensor, nn

from meta_exp.config.settings import Settings
from meta_exp.core.episode import Episode, evaluation_tasks, training_tasks
from meta_exp.engines.choose import choose_engine
from meta_exp.training import distributed
from meta_exp.training.experiment import Experiment


def scheduled_lr(settings: Settings, step: int) -> float:
    done = step / settings.steps
    factor = {"constant": 1.0, "cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done}[settings.schedule]
    return settings.meta_lr * factor


class MetaStep:
    """Samples a meta-batch, has an engine compute its meta-gradient, and moves the meta-parameters."""

    def __init__(self, experiment: Experiment, engine: str) -> None:
        self.experiment = experiment
        self.settings = settings = experiment.settings
        self.weights = [weight for weight in experiment.algorithm.parameters() if weight.requires_grad]
        optimizer = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}[settings.optimizer]
        self.optimizer = optimizer(self.weights, lr=settings.meta_lr, fused=True)
        steps = 0 if settings.stage == "test" else settings.steps
        self.engine, self.engine_reason = choose_engine(
            engine, experiment.algorithm, self.tasks(0), settings.train_query_norm, steps, settings.chunk_size
        )

    def tasks(self, step: int) -> Episode:
        """This process's share of the meta-batch."""
        experiment, n_tasks = self.experiment, self.settings.meta_batch_size
        if self.settings.stage == "test":  # only for trying the engine on
            episodes = evaluation_tasks(experiment.source, "val", experiment.eval_shape, range(2))
        else:
            episodes = training_tasks(experiment.source, experiment.train_shape, n_tasks, self.settings.seed, step)
            episodes = episodes.select(distributed.my_share(n_tasks))
        return episodes.map(lambda tensor: tensor.to(experiment.device))

    def __call__(self, step: int) -> Tensor:
        settings = self.settings
        outcome = self.engine.meta_gradient(self.tasks(step), settings.train_query_norm, step / settings.steps)
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        distributed.average([outcome, *gradients], settings.meta_batch_size)
        if settings.grad_clip:
            clip = nn.utils.clip_grad_norm_ if settings.grad_clip_by == "norm" else nn.utils.clip_grad_value_
            clip(self.weights, settings.grad_clip)
        self.optimizer.param_groups[0]["lr"] = scheduled_lr(settings, step)
        self.optimizer.step()
        return outcome
