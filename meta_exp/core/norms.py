"""Normalisation that stays exact under vmap, and that can use the support set's statistics."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

Statistics = list[tuple[Tensor, Tensor]]  # variance and mean, for each call of batch norm


class ExactNorms(TorchFunctionMode):
    """Applies a norm layer's scale and shift outside the norm call.

    Under vmap, torch's batch, layer and instance norm give wrong second derivatives for a learned scale, with
    the right loss and no warning. This mode mends that for an unmodified module.
    """

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        name = {F.batch_norm: "batch_norm", F.layer_norm: "layer_norm", F.instance_norm: "instance_norm"}.get(func)
        return (getattr(self, name) if name else func)(*args, **(kwargs or {}))

    def standardise(self, x: Tensor, eps: float) -> Tensor:
        """Batch norm without running statistics, scale or shift."""
        return torch.batch_norm(x, None, None, None, None, True, 0.0, eps, False)

    def batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        if training or running_mean is None or running_var is None:
            x = self.standardise(x, eps)
        else:
            x = _normalise(x, running_var, running_mean, eps)
        return _affine(x, _by_channel(weight, x), _by_channel(bias, x))

    def layer_norm(
        self,
        x: Tensor,
        shape: list[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        return _affine(F.layer_norm(x, shape, eps=eps), weight, bias)

    def instance_norm(
        self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, **options: Any
    ) -> Tensor:
        return _affine(F.instance_norm(x, **options), _by_channel(weight, x), _by_channel(bias, x))


class RecordStatistics(ExactNorms):
    """Keeps the statistics that each batch norm computes."""

    def __init__(self) -> None:
        super().__init__()
        self.statistics: Statistics = []

    def standardise(self, x: Tensor, eps: float) -> Tensor:
        variance, mean = batch_statistics(x)
        self.statistics.append((variance, mean))
        return _normalise(x, variance, mean, eps)


class ReplayStatistics(ExactNorms):
    """Normalises with recorded statistics, so that each example's output depends on that example alone."""

    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        self.remaining: Iterator[tuple[Tensor, Tensor]] = iter(statistics)

    def standardise(self, x: Tensor, eps: float) -> Tensor:
        return _normalise(x, *next(self.remaining), eps)


def batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The variance and mean of each channel."""
    return torch.var_mean(x, dim=[0, *range(2, x.dim())], correction=0)


def _normalise(x: Tensor, variance: Tensor, mean: Tensor, eps: float) -> Tensor:
    shape = (-1,) + (1,) * (x.dim() - 2)
    return (x - mean.view(shape)) * (variance + eps).rsqrt().view(shape)


def _by_channel(values: Tensor | None, x: Tensor) -> Tensor | None:
    return None if values is None else values.view((-1,) + (1,) * (x.dim() - 2))


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias
