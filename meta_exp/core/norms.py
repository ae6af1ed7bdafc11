"""Normalisation that stays exact under vmap, and that can use the support set's statistics."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from meta_exp.core.layers import REPLACEMENTS

Statistics = list[tuple[Tensor, Tensor]]  # variance and mean, for each call of batch norm


class ExactNorms(TorchFunctionMode):
    """Applies a norm's scale and shift outside the norm call, and makes the replacements of `core.layers`.

    Under vmap, torch's batch, layer and instance norm give wrong second derivatives for a learned scale, with
    the right loss and no warning. This mode mends that for an unmodified module, whether the module calls a layer,
    a function of `torch.nn.functional`, or a function of `torch` itself.
    """

    def __init__(self) -> None:
        super().__init__()
        self.untrained: Sequence[Tensor] = ()  # running variances that still hold their initial ones
        self.used_batch_statistics = False
        self.shares: Tensor | None = None  # `[examples]`: each row's weight in the statistics, if some are padding

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func not in _NORMS:
            return REPLACEMENTS.get(func, func)(*args, **(kwargs or {}))
        method, positions = _NORMS[func]
        return getattr(self, method)(**dict(zip(positions.split(), args, strict=False)), **(kwargs or {}))

    def standardise(self, x: Tensor, eps: float) -> Tensor:
        """Batch norm without running statistics, scale or shift."""
        if (weights := self.weights_for(x)) is not None:
            return _WeightedStandardise.apply(x, weights, eps)[0]
        return torch.batch_norm(x, None, None, None, None, True, 0.0, eps, False)

    def weights_for(self, x: Tensor) -> Tensor | None:
        """Each value's weight in its channel's mean. A layer that has reshaped the examples' axis gets none."""
        if self.shares is None or len(self.shares) != len(x):
            return None
        return self.shares.to(x.dtype).view(-1, *[1] * (x.dim() - 1)) / math.prod(x.shape[2:])

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        eps: float = 1e-5,
        **unused: Any,
    ) -> Tensor:
        x = None if training else self._with_running_statistics(input, running_mean, running_var, eps)
        if x is None:
            self.used_batch_statistics = True
            x = self.standardise(input, eps)
        return _affine(x, _by_channel(weight, x), _by_channel(bias, x))

    def instance_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None = None,
        running_var: Tensor | None = None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        use_input_stats: bool = True,
        eps: float = 1e-5,
        **unused: Any,
    ) -> Tensor:
        x = None if use_input_stats else self._with_running_statistics(input, running_mean, running_var, eps)
        if x is None:
            x = F.instance_norm(input, eps=eps)
        return _affine(x, _by_channel(weight, x), _by_channel(bias, x))

    def layer_norm(
        self,
        input: Tensor,
        normalized_shape: list[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
        **unused: Any,
    ) -> Tensor:
        return _affine(F.layer_norm(input, normalized_shape, eps=eps), weight, bias)

    def _with_running_statistics(
        self, x: Tensor, mean: Tensor | None, variance: Tensor | None, eps: float
    ) -> Tensor | None:
        """None if there are no trained running statistics to normalise with."""
        if mean is None or variance is None or any(variance is untrained for untrained in self.untrained):
            return None
        return _normalise(x, variance, mean, eps)


# For each norm function, the method that replaces it and the order of its arguments.
_NORMS: dict[Callable, tuple[str, str]] = {
    F.batch_norm: ("batch_norm", "input running_mean running_var weight bias training momentum eps"),
    torch.batch_norm: ("batch_norm", "input weight bias running_mean running_var training momentum eps"),
    F.instance_norm: ("instance_norm", "input running_mean running_var weight bias use_input_stats momentum eps"),
    torch.instance_norm: ("instance_norm", "input weight bias running_mean running_var use_input_stats momentum eps"),
    F.layer_norm: ("layer_norm", "input normalized_shape weight bias eps"),
    torch.layer_norm: ("layer_norm", "input normalized_shape weight bias eps"),
}


class RecordStatistics(ExactNorms):
    """Keeps the statistics that each batch norm computes."""

    def __init__(self) -> None:
        super().__init__()
        self.statistics: Statistics = []

    def standardise(self, x: Tensor, eps: float) -> Tensor:
        if (weights := self.weights_for(x)) is None:
            variance, mean = batch_statistics(x)
        else:
            mean = _channel_sum(weights * x)
            variance, mean = _channel_sum(weights * (x - mean).square()).flatten(), mean.flatten()
        self.statistics.append((variance, mean))
        return _normalise(x, variance, mean, eps)


class ReplayStatistics(ExactNorms):
    """Normalises with recorded statistics, so that each example's output depends on that example alone."""

    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        self.remaining: Iterator[tuple[Tensor, Tensor]] = iter(statistics)

    def standardise(self, x: Tensor, eps: float) -> Tensor:
        return _normalise(x, *next(self.remaining), eps)


class _WeightedStandardise(torch.autograd.Function):
    """y = (x − μ) r with r = 1 / σ, for μ = Σ w x and σ² = Σ w (x − μ)². Its derivative needs only w, y and r."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor, weights: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        centred = x - _channel_sum(weights * x)
        r = (_channel_sum(weights * centred * centred) + eps).rsqrt()
        return centred * r, r

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(inputs[1], *output)

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dr: Tensor) -> tuple[Tensor, None, None]:
        weights, y, r = ctx.saved_tensors
        return (dy - weights * (_channel_sum(dy) + y * (_channel_sum(dy * y) + dr * r))) * r, None, None


def _channel_sum(x: Tensor) -> Tensor:
    return x.sum([0, *range(2, x.dim())], keepdim=True)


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
