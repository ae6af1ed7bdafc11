"""A small network for photographs, which can train on windows of them and be tested on the whole."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import Annotated

from annotated_types import MinLen
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Positive, WindowShare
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
        norm: Whether the blocks have batch norm. Without it, no image affects another's features. With it, evaluation
            reads only the image itself, because a layer can keep the statistics of just one view.
        test_window: Below 1, half of an image's features in evaluation come from a 3×3 grid of windows, which have
            this share of each side. That suits a network which trained on such windows, and takes longer.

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
        test_window: WindowShare = 1.0,
    ) -> None:
        super().__init__()
        if len(input_shape) != 3:
            raise UsageError(f"learner: photo_conv takes images, but inputs have shape {input_shape}. Use learner=mlp.")
        if norm and test_window < 1:
            raise UsageError("learner.test_window: batch norm allows only one view of an image. Set it to 1.")
        blocks, (channels, _, _) = conv_blocks(input_shape, widths, norm, least_to_pool=8)
        self.body, self.scale = nn.Sequential(blocks), ToLength(feature_norm)
        self.mirrors, self.test_window = not norm, test_window
        self.head = nn.Linear(channels, n_outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - PIXEL_MEAN) / PIXEL_SPREAD
        features = self._pooled([images, images.flip(-1)] if self.mirrors and not self.training else [images])
        if self.test_window < 1 and not self.training:
            features = (features + self._pooled(_grid_of_windows(images, self.test_window))) / 2
        return self.head(self.scale(features))

    def _pooled(self, views: list[Tensor]) -> Tensor:
        return reduce(add, (self.body(view).mean(dim=(2, 3)) for view in views)) / len(views)


def _grid_of_windows(images: Tensor, share: float) -> list[Tensor]:
    """The four corners and the centre, and mirror images of the four windows between them."""
    spans = []
    for side in images.shape[-2:]:
        length = max(1, round(share * side))
        spans.append([slice(start, start + length) for start in (0, (side - length) // 2, side - length)])
    windows = [images[..., rows, columns] for rows, columns in product(*spans)]
    return windows[::2] + [window.flip(-1) for window in windows[1::2]]
