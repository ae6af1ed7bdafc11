"""The MAML paper's bound for regression: a network that is told which task it faces."""

import torch

from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode, Examples


class Oracle(Algorithm):
    """Learns y = f(x, task) by ordinary training, and ignores the support set. A sinusoid's task is (A, φ)."""

    metrics = ("mse",)
    sees_task = True

    def observe(self, episode: Episode) -> Episode:
        def with_task(examples: Examples) -> Examples:
            task = episode.task[:, None].expand(-1, examples.x.shape[1], -1)
            return Examples(torch.cat([examples.x, task], dim=-1), examples.y)

        return Episode(with_task(episode.support), with_task(episode.query), episode.task)
