"""The twelve-layer residual network of few-shot papers (Oreshkin, Rodríguez and Lacoste, 2018)."""

from collections import OrderedDict
from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count

SLOPE = 0.1


class ResNet12(nn.Sequential):
    """A residual block for each of `widths`, a spatial mean, and a linear head that starts at zero.

    A block's output is halved by max-pooling while it is at least 4 wide. There is no DropBlock.

    Args:
        input_shape: `(channels, rows, columns)`.
        n_outputs: The number of classes, or of targets.
        widths: The channels of each block.

    Examples:
        >>> ResNet12((3, 32, 32), 5, widths=(16, 32, 64, 128))(torch.rand(2, 3, 32, 32)).shape
        torch.Size([2, 5])
    """

    def __init__(
        self, input_shape: Sequence[int], n_outputs: int, widths: Sequence[Count] = (64, 128, 256, 512)
    ) -> None:
        if len(input_shape) != 3:
            raise UsageError(f"learner: resnet12 takes images, but inputs have shape {input_shape}. Use learner=mlp.")
        channels, side = input_shape[0], min(input_shape[1:])
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for number, width in enumerate(widths, 1):
            layers[f"block{number}"] = ResidualBlock(channels, width, pool=side >= 4)
            channels, side = width, side // 2
        head = nn.Linear(channels, n_outputs)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        layers.update(mean=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), head=head)
        super().__init__(layers)


class ResidualBlock(nn.Module):
    """Three 3×3 convolutions beside a 1×1 shortcut, each with batch norm, and leaky ReLUs."""

    def __init__(self, channels: int, width: int, pool: bool) -> None:
        super().__init__()
        self.first = _normed_conv(channels, width, 3)
        self.second = _normed_conv(width, width, 3)
        self.third = _normed_conv(width, width, 3)
        self.shortcut = _normed_conv(channels, width, 1)
        self.pool = nn.MaxPool2d(2) if pool else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        residual = self.third(F.leaky_relu(self.second(F.leaky_relu(self.first(x), SLOPE)), SLOPE))
        return F.leaky_relu(self.pool(residual + self.shortcut(x)), SLOPE)


def _normed_conv(channels: int, width: int, size: int) -> nn.Sequential:
    conv = nn.Conv2d(channels, width, size, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, SLOPE, mode="fan_out")
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(width, track_running_stats=False)))
