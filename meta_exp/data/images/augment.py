"""Random changes to a batch of training images, on the device that holds it."""

from typing import Annotated

import torch
import torch.nn.functional as F
from annotated_types import Ge, Le
from pydantic import ConfigDict, with_config
from torch import Tensor
from typing_extensions import TypedDict

from meta_exp.base.ranges import Fraction, WindowShare
from meta_exp.core.devices import send

LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
UpToHalf = Annotated[float, Ge(0), Le(0.5)]


@with_config(ConfigDict(extra="forbid"))
class Augment(TypedDict, total=False):
    flip: bool  # mirror half of the images, left to right
    window: WindowShare  # cut out this share of each side, anywhere. The image gets smaller
    crop: UpToHalf  # shift by whole pixels, up to this share of the side. Black comes in at the edges
    warp: UpToHalf  # turn, shear and scale: each entry of the 2×2 identity matrix moves by up to this much
    colour: Fraction  # scale brightness, contrast and saturation by factors within this much of 1
    mirror_classes: bool  # a class's mirror image is one more class. The episode sampler does this one
    turn_classes: bool  # a class turned by 90°, 180° and 270° is three more classes. The sampler does this one too


def changes_images(settings: Augment) -> bool:
    return any(value != (1 if name == "window" else 0) for name, value in settings.items())


def windows(images: Tensor, chosen: Tensor, share: float, generator: torch.Generator) -> Tensor:
    """`images[chosen]`, each cut down to a random window. Only the windows' pixels are read."""
    if share == 1:
        return images[send(chosen, images.device)]
    rows, columns = (max(1, round(share * side)) for side in images.shape[-2:])
    every = images.unfold(2, rows, 1).unfold(3, columns, 1)
    places = [torch.randint(count, chosen.shape, generator=generator) for count in every.shape[2:4]]
    chosen, top, left = send(torch.stack([chosen, *places]), images.device)
    return every[chosen, :, top, left]


def augmented(images: Tensor, settings: Augment, generator: torch.Generator) -> Tensor:
    """`[images, channels, rows, columns]` in [0, 1], each image with draws of its own from the CPU's `generator`.

    It may change `images` in place.
    """
    flip, crop, warp = settings.get("flip", False), settings.get("crop", 0), settings.get("warp", 0)
    if colour := settings.get("colour"):
        images = _recoloured(images, 1 + colour * _like(images, _signed((3, len(images), 1, 1), generator)))
    if not (flip or crop or warp):
        return images
    maps = _affine_maps(images, flip, crop, warp, generator)
    if not warp and images.shape[-1] == images.shape[-2]:
        return _moved(images, maps)
    return F.grid_sample(images, F.affine_grid(_like(images, maps), list(images.shape), False), align_corners=False)


def _affine_maps(images: Tensor, flip: bool, crop: float, warp: float, generator: torch.Generator) -> Tensor:
    """`[images, 2, 3]`: from a point of the result to its source, where an image spans −1 to 1."""
    n, side = len(images), images.shape[-1]
    linear = torch.eye(2) + warp * _signed((n, 2, 2), generator)
    if flip:
        linear[:, 0] *= 1 - 2 * torch.randint(2, (n, 1), generator=generator)
    most = max(1, round(crop * side)) if crop else 0
    shift = torch.randint(-most, most + 1, (n, 2, 1), generator=generator) * (2 / side)
    return torch.cat([linear, shift], dim=2)


def _moved(images: Tensor, maps: Tensor) -> Tensor:
    """For maps that only mirror and shift by whole pixels. Copying is several times faster than interpolating."""
    side, shifts = images.shape[-1], (maps[:, :, 2] * images.shape[-1] / 2).round().long()
    if most := int(shifts.abs().max()):
        every = F.pad(images, [most] * 4).unfold(2, side, 1).unfold(3, side, 1)
        across, down = send(shifts + most, images.device).T
        images = every[torch.arange(len(images), device=images.device), :, down, across]
    mirrored = send((maps[:, 0, 0] < 0).nonzero()[:, 0], images.device)
    return images.index_copy_(0, mirrored, images.index_select(0, mirrored).flip(-1))


def _recoloured(images: Tensor, factors: Tensor) -> Tensor:
    """Brightness, then contrast about the mean grey, then saturation. Together they are one affine map of a colour."""
    brightness, contrast, saturation = factors
    n_channels, pixels = images.shape[1], images.flatten(2)
    luma = _like(images, torch.tensor([LUMA if n_channels > 1 else (1.0,)]))
    mixing = brightness * contrast * luma.lerp(_like(images, torch.eye(n_channels)), saturation)
    offset = brightness * (1 - contrast) * (luma @ pixels.mean(dim=2, keepdim=True))
    return torch.baddbmm(offset, mixing, pixels).clamp_(0, 1).view(images.shape)


def _like(images: Tensor, values: Tensor) -> Tensor:
    return send(values.to(images.dtype), images.device)


def _signed(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return 2 * torch.rand(shape, generator=generator) - 1
