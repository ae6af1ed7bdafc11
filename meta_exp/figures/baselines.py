"""The two sinusoid baselines, trained in seconds, so that one run can show the whole comparison."""

import torch

from meta_exp.algorithms import Finetune, Oracle
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode, Shape, seed_for
from meta_exp.core.tasks import training_tasks
from meta_exp.data import Sinusoid
from meta_exp.engines.eager import VmapEngine
from meta_exp.learners import MLP


def sinusoid_baselines(validation: Episode, most_steps: int, besides: Algorithm) -> dict[str, Algorithm]:
    """Both use the paper's network, with two layers of 40. The fine-tuning step is chosen on `validation`."""
    torch.manual_seed(seed_for("baselines"))
    pretrained, oracle = Finetune(MLP((1,), 1)), Oracle(MLP((3,), 1))
    baselines: dict[str, Algorithm] = {}
    if not isinstance(besides, Finetune):
        engine = VmapEngine(_train(pretrained, min(most_steps, 300)).to(validation.task.device))
        pretrained.tune(lambda: -float(engine.scores(validation, ("batch",))[:, 0, -1].mean().nan_to_num(torch.inf)))
        baselines["pretrained"] = pretrained
    if not besides.sees_task:
        baselines["oracle"] = _train(oracle, min(most_steps, 1500)).to(validation.task.device)
    return baselines


def _train(algorithm: Algorithm, steps: int) -> Algorithm:
    optimizer = torch.optim.Adam(algorithm.parameters(), lr=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for step in range(steps):
        episodes = algorithm.observe(training_tasks(Sinusoid(), Shape(None, 1, 1), 256, seed=0, step=step))
        optimizer.zero_grad()
        # Neither adapts in training, so all tasks make one ordinary batch.
        algorithm.meta_loss(episodes.map(lambda tensor: tensor.flatten(0, 1)))[0].backward()
        optimizer.step()
        schedule.step()
    return algorithm.eval()
