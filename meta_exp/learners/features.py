"""A network on vectors that starts as the identity. Before any training it compares the inputs themselves."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Natural, Positive
from meta_exp.learners.unit_conv import ToLength


class Features(nn.Sequential):
    """A `body` that adds a learned change to the input, a scaling to a fixed length, and a `head` of zeros.

    Args:
        input_shape: `(features,)`.
        n_outputs: The number of classes.
        hidden: The units of a hidden layer, which lets the change be nonlinear. With 0 it is linear.
        feature_norm: The length of the vector that the head reads.
        keeps_length: Appends a constant, so that the scaling doesn't lose an input's length. A table needs that.
        centre: Subtracts `input_mean` first. Some encoders' features all point much the same way, and an inner
            loop of several steps then oscillates.
        input_mean: `[features]`, the mean of the training examples. A run supplies it.

    Examples:
        >>> Features((384,), 5)(torch.randn(10, 384)).shape
        torch.Size([10, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        hidden: Natural = 0,
        feature_norm: Positive = 4.0,
        keeps_length: bool = False,
        centre: bool = False,
        input_mean: Tensor | None = None,
    ) -> None:
        if len(input_shape) != 1:
            raise UsageError(
                f"learner: features takes vectors, but inputs have shape {list(input_shape)}. For images, add "
                "encoder=NAME. For series, use learner=conv1d."
            )
        (width,) = input_shape
        body = Residual(width, hidden, constant=math.sqrt(width) if keeps_length else None)
        head = _of_zeros(nn.Linear(width + keeps_length, n_outputs))
        if centre and input_mean is None:
            raise UsageError("learner.centre needs input_mean, which this data set's sizes() lacks. Set it to false.")
        first = {"centre": Subtract(input_mean)} if centre and input_mean is not None else {}
        super().__init__(OrderedDict(first, body=body, scale=ToLength(feature_norm), head=head))


def for_groups(n_inputs: int, n_outputs: int) -> nn.Sequential:
    """A network that starts as a linear model, in which an inner step mostly moves the intercept.

    Groups usually differ in their level first of all. So the inputs are scaled to a length of about 1, beside a
    constant of 3. Meta-training then learns which slopes, and which curves, should adapt too.
    """
    body = Residual(n_inputs, hidden=64, constant=3.0, gain=n_inputs**-0.5)
    return nn.Sequential(OrderedDict(body=body, head=_of_zeros(nn.Linear(n_inputs + 1, n_outputs))))


class Subtract(nn.Module):
    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.mean = nn.Buffer(mean.clone())

    def forward(self, x: Tensor) -> Tensor:
        return x - self.mean


class Residual(nn.Module):
    def __init__(self, n_inputs: int, hidden: int, constant: float | None, gain: float = 1.0) -> None:
        super().__init__()
        self.gain = gain
        self.constant, width = constant, n_inputs + (constant is not None)
        self.linear = _of_zeros(nn.Linear(width, width, bias=False))
        self.mlp = None
        if hidden:
            self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), _of_zeros(nn.Linear(hidden, width)))

    def forward(self, x: Tensor) -> Tensor:
        if self.constant is not None:
            x = torch.cat([self.gain * x, torch.full_like(x[:, :1], self.constant)], dim=1)
        changed = x + self.linear(x)
        return changed if self.mlp is None else changed + self.mlp(x)


def _of_zeros(layer: nn.Linear) -> nn.Linear:
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer
