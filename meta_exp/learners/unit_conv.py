"""A convolutional network that MAML trains in few steps."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Annotated

from annotated_types import MinLen
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Positive


class UnitConv(nn.Sequential):
    """Blocks of convolution, batch norm and ReLU, then a linear head that starts at zero.

    The last block has no ReLU, and the features are scaled to a fixed length. One inner step then turns the head into
    a cosine classifier, which the outer loop would otherwise take thousands of steps to find.

    The first convolution is 4×4 with stride 2, because the largest map costs most. The blocks between the first and
    the last halve a map by max-pooling while it is at least 4 wide.

    Args:
        input_shape: `(channels, rows, columns)`.
        n_outputs: The number of classes, or of targets.
        widths: The channels of each block.
        feature_norm: The length of the vector that the head reads.
        norm: Whether the blocks have batch norm. Without it, no image affects another's features.

    Examples:
        >>> UnitConv((3, 32, 32), 5)(torch.rand(10, 3, 32, 32)).shape
        torch.Size([10, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        widths: Annotated[Sequence[Count], MinLen(2)] = (32, 32, 64, 64),
        feature_norm: Positive = 6.0,
        norm: bool = True,
    ) -> None:
        if len(input_shape) != 3:
            raise UsageError(f"learner: unit_conv takes images, but inputs have shape {input_shape}. Use learner=mlp.")
        layers, (channels, rows, columns) = conv_blocks(input_shape, widths, norm, least_to_pool=4)
        head = nn.Linear(channels * rows * columns, n_outputs)
        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        layers.update(flatten=nn.Flatten(), scale=ToLength(feature_norm), head=head)
        super().__init__(layers)


def conv_blocks(
    input_shape: Sequence[int], widths: Sequence[int], norm: bool, least_to_pool: int
) -> tuple[OrderedDict[str, nn.Module], tuple[int, int, int]]:
    """The blocks by name, and the shape of the last map. A map is halved while it is at least `least_to_pool` wide."""
    channels, rows, columns = input_shape[0], input_shape[1] // 2, input_shape[2] // 2
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number, width in enumerate(widths, 1):
        size, stride = (4, 2) if number == 1 else (3, 1)
        conv = nn.Conv2d(channels, width, size, stride, padding=1, bias=not norm)
        nn.init.xavier_uniform_(conv.weight)
        block: OrderedDict[str, nn.Module] = OrderedDict(conv=conv)
        if norm:
            block["norm"] = nn.BatchNorm2d(width, eps=1e-3, track_running_stats=False)
        if 1 < number < len(widths) and min(rows, columns) >= least_to_pool:
            block["pool"] = nn.MaxPool2d(2)
            rows, columns = rows // 2, columns // 2
        if number < len(widths):
            block["relu"] = nn.ReLU()
        layers[f"block{number}"] = nn.Sequential(block)
        channels = width
    return layers, (channels, rows, columns)


class ToLength(nn.Module):
    def __init__(self, length: float) -> None:
        super().__init__()
        self.length = length

    def forward(self, features: Tensor) -> Tensor:
        return features * (features.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt() * self.length
