"""A convolutional network for series."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from torch import nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Positive
from meta_exp.learners.unit_conv import ToLength

FEWEST_BLOCKS, MOST_POSITIONS = 3, 32  # Blocks are added until the series is this short.


class Conv1d(nn.Sequential):
    """Blocks of convolution, batch norm and ReLU, each of which halves the series, then a `head` of zeros.

    The features are means over time, so it hardly matters where in a series a pattern lies.

    Args:
        input_shape: `(channels, length)`, or `(length,)`.
        n_outputs: The number of classes, or of targets.
        width: The channels of each block.
        kernel_size: The points that a convolution reads.
        feature_norm: The features are standardised, and then scaled to this length. With None they stay as they are.

    Examples:
        >>> Conv1d((1, 176), 5)(torch.randn(10, 1, 176)).shape
        torch.Size([10, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        width: Count = 64,
        kernel_size: Count = 5,
        feature_norm: Positive | None = 4.0,
    ) -> None:
        if len(input_shape) not in (1, 2):
            raise UsageError(f"learner: conv1d takes series, but inputs have shape {list(input_shape)}.")
        channels, length = (1, *input_shape)[-2:]
        # A series is an image of one row, for which the engines have their fastest convolutions.
        layers: OrderedDict[str, nn.Module] = OrderedDict(line=nn.Flatten(), row=nn.Unflatten(1, (channels, 1, length)))
        for number in range(1, 1 + max(FEWEST_BLOCKS, math.ceil(math.log2(length / MOST_POSITIONS)))):
            conv = nn.Conv2d(channels, width, (1, kernel_size), (1, 2), (0, kernel_size // 2), bias=False)
            norm, channels = nn.BatchNorm2d(width, eps=1e-3, track_running_stats=False), width
            layers[f"block{number}"] = nn.Sequential(OrderedDict(conv=conv, norm=norm, relu=nn.ReLU()))
        layers.update(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten())
        if feature_norm:  # Means of ReLUs all point the same way until they are centred.
            centre = nn.BatchNorm1d(width, affine=False, track_running_stats=False)
            layers.update(centre=centre, scale=ToLength(feature_norm))
        layers["head"] = head = nn.Linear(width, n_outputs)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        super().__init__(layers)
