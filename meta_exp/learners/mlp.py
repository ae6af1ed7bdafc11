"""A fully connected network."""

import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from torch import nn

from meta_exp.base.errors import require_choice
from meta_exp.base.ranges import Count, Positive

Activation = Literal["relu", "tanh"]
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


class MLP(nn.Sequential):
    """Fully connected layers on the flattened input, then a linear head.

    Args:
        input_shape: The shape of one example.
        n_outputs: The number of classes, or of targets.
        hidden: The width of each hidden layer.
        norm: Whether each hidden layer has batch norm.
        init_std: If given, weights start from a truncated normal of this deviation and biases at zero, as in the
            MAML paper's code.
        activation: The nonlinearity after each hidden layer.

    Examples:
        >>> MLP((8,), 5, hidden=(64, 64))(torch.randn(10, 8)).shape
        torch.Size([10, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        hidden: Sequence[Count] = (40, 40),
        norm: bool = False,
        init_std: Positive | None = None,
        activation: Activation = "relu",
    ) -> None:
        require_choice("activation", activation, *ACTIVATIONS)
        widths = [math.prod(input_shape), *hidden]
        layers: OrderedDict[str, nn.Module] = OrderedDict(flatten=nn.Flatten())
        for number, (n_in, n_out) in enumerate(pairwise(widths), 1):
            layers[f"linear{number}"] = nn.Linear(n_in, n_out, bias=not norm)
            if norm:
                layers[f"norm{number}"] = nn.BatchNorm1d(n_out, eps=1e-3, track_running_stats=False)
            layers[f"{activation}{number}"] = ACTIVATIONS[activation]()
        layers["head"] = nn.Linear(widths[-1], n_outputs)
        super().__init__(layers)

        for layer in self:
            if init_std and isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=init_std, a=-2 * init_std, b=2 * init_std)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
