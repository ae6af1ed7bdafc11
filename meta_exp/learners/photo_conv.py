"""A small network for photographs, which can train on windows of them and be tested on the whole."""

from collections.abc import Sequence
from typing import Annotated

from annotated_types import MinLen
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Positive
from meta_exp.learners.unit_conv import ToLength, conv_blocks

PIXEL_MEAN, PIXEL_SPREAD = 0.45, 0.25  # roughly those of photographs


class PhotoConv(nn.Module):
    """Convolutions with ReLUs, the mean over the last map, and a linear head that starts at zero.

    The mean lets it read images of any size, so it can train on `dataset.augment.window`. As in `UnitConv`, the
    features have a fixed length. In evaluation, they are the mean of an image's and its mirror image's, so the network
    doesn't suit classes that a mirror changes, such as letters.

    The first convolution is 4×4 with stride 2. The blocks between the first and the last halve a map by max-pooling
    while that of a whole image is at least 8 wide.

    Args:
        input_shape: `(channels, rows, columns)`, with pixels from 0 to 1.
        n_outputs: The number of classes, or of targets.
        widths: The channels of each block.
        feature_norm: The length of the vector that the head reads.
        norm: Whether the blocks have batch norm. Without it, no image affects another's features.

    Examples:
        >>> PhotoConv((3, 84, 84), 5)(torch.rand(10, 3, 64, 64)).shape
        torch.Size([10, 5])
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        widths: Annotated[Sequence[Count], MinLen(2)] = (32, 48, 96, 128, 128),
        feature_norm: Positive = 6.0,
        norm: bool = False,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise UsageError(f"learner: photo_conv takes images, but inputs have shape {input_shape}. Use learner=mlp.")
        blocks, (channels, _, _) = conv_blocks(input_shape, widths, norm, least_to_pool=8)
        self.body, self.scale = nn.Sequential(blocks), ToLength(feature_norm)
        self.head = nn.Linear(channels, n_outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - PIXEL_MEAN) / PIXEL_SPREAD
        features = self.body(images).mean(dim=(2, 3))
        if not self.training:
            features = (features + self.body(images.flip(-1)).mean(dim=(2, 3))) / 2
        return self.head(self.scale(features))
