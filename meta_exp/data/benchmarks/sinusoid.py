"""The regression tasks of the MAML paper."""

import math

import torch
from torch import Tensor

from meta_exp.base.ranges import Split
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
from meta_exp.core.objective import Regression


class Sinusoid(TaskSource):
    """y = A sin(x − φ), with A in [0.1, 5], φ in [0, π] and x in [−5, 5]. An episode's `task` is (A, φ).

    Examples:
        >>> support, query, task = evaluation_tasks(Sinusoid(), "val", Shape(None, 5, 10), range(1)).select(0)
        >>> support.x.shape, support.y.shape, task.shape
        (torch.Size([5, 1]), torch.Size([5, 1]), torch.Size([2]))
        >>> torch.allclose(Sinusoid.curve(task, query.x), query.y, atol=1e-5)
        True
    """

    objective = Regression()
    input_shape = (1,)
    own_figure = "sinusoids"

    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        # Rounding from float64 hides the last bit of sin, which differs between processors.
        draws = torch.rand(n_tasks, 2 + shape.k_shot + shape.n_query, 1, generator=generator, dtype=torch.float64)
        task = torch.cat([0.1 + 4.9 * draws[:, 0], math.pi * draws[:, 1]], dim=1)
        x = 10 * draws[:, 2:] - 5
        x, y, k = x.float(), self.curve(task, x).float(), shape.k_shot
        return Episode(Examples(x[:, :k], y[:, :k]), Examples(x[:, k:], y[:, k:]), task.float())

    def sizes(self, shape: Shape) -> dict[str, object]:
        return {**super().sizes(shape), "task_size": 2}

    @staticmethod
    def curve(task: Tensor, x: Tensor) -> Tensor:
        """The true y `[..., points, 1]`.

        Args:
            task: Amplitudes and phases `[..., 2]`.
            x: Inputs `[..., points, 1]`.
        """
        amplitude, phase = task[..., None, None].unbind(dim=-3)
        return amplitude * torch.sin(x - phase)
