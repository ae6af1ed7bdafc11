"""The four-block convolutional network of few-shot papers."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Literal

from torch import nn

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.base.ranges import Count


class Conv4(nn.Sequential):
    """Four blocks of 3×3 convolution, batch norm and ReLU, then a linear head.

    Args:
        input_shape: `(channels, rows, columns)`.
        n_outputs: The number of classes, or of targets.
        width: The channels of each block.
        downsample: `"pool"` halves a map by max-pooling while it is at least 4 wide, and flattens the last one.
            `"stride"` is the MAML paper's Omniglot network, with stride 2 throughout and then a spatial mean.
        head_init: How the head's weights start. `"normal"` is N(0, 1).
        norm_scale: Whether the scales of the batch norms are learned. If not, they stay at 1.

    Examples:
        >>> Conv4((1, 28, 28), 5)(torch.rand(10, 1, 28, 28)).shape
        torch.Size([10, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        width: Count = 32,
        downsample: Literal["pool", "stride"] = "pool",
        head_init: Literal["zeros", "xavier", "normal"] = "zeros",
        norm_scale: bool = True,
    ) -> None:
        require_choice("downsample", downsample, "pool", "stride")
        require_choice("head_init", head_init, "zeros", "xavier", "normal")
        if len(input_shape) != 3:
            raise UsageError(f"learner: conv4 takes images, but inputs have shape {input_shape}. Use learner=mlp.")
        channels, rows, columns = input_shape
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for number in range(1, 5):
            # No bias: the norm would subtract it again.
            conv = nn.Conv2d(channels, width, 3, stride=2 if downsample == "stride" else 1, padding=1, bias=False)
            nn.init.xavier_uniform_(conv.weight)
            norm = nn.BatchNorm2d(width, eps=1e-3, track_running_stats=False)
            norm.weight.requires_grad_(norm_scale)
            block: OrderedDict[str, nn.Module] = OrderedDict(conv=conv, norm=norm)
            if downsample == "pool" and min(rows, columns) >= 4:
                block["pool"] = nn.MaxPool2d(2)  # commutes with ReLU, which then has a quarter of the work
                rows, columns = rows // 2, columns // 2
            block["relu"] = nn.ReLU()
            layers[f"block{number}"] = nn.Sequential(block)
            channels = width
        if downsample == "stride":
            layers["mean"] = nn.AdaptiveAvgPool2d(1)
            rows = columns = 1
        layers["flatten"] = nn.Flatten()
        layers["head"] = head = nn.Linear(width * rows * columns, n_outputs)
        super().__init__(layers)

        nn.init.zeros_(head.weight)
        nn.init.zeros_(head.bias)
        if head_init == "xavier":
            nn.init.xavier_uniform_(head.weight)
        elif head_init == "normal":
            nn.init.normal_(head.weight)
