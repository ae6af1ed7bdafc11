"""The 3×3 convolutions of winograd.h: as operators that a trace records, and as steps of a program."""

import math

import torch
from torch import Tensor

from meta_exp.engines.cpu.expressions import Access
from meta_exp.engines.cpu.schedule import Kernel
from meta_exp.engines.cpu.source import C_TYPES
from meta_exp.engines.cpu.toolchain import tile_vectors, vector_bytes

G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], dtype=torch.float64) / 24
# Each takes the 9 taps of a kernel to its 36 points. The second turns the kernel by half a turn as well.
TO_POINTS = {dtype: [torch.kron(g, g).to(dtype) for g in (G, G.flip(1))] for dtype in (torch.float32, torch.float64)}

POINTS, TILES_PER_JOB = 36, 6  # The second is HEIGHT in kernels.h.
TILES_PER_PART, MOST_PARTS = 256, 16  # Each part of a gradient is a copy of the transformed weights.
# Transforming a tile costs as much as this many more channels, and transforming the weights as this many more tiles.
CHANNELS_PER_TRANSFORM, TILES_PER_TRANSFORM = 8, 24

torch.library.define("meta_exp::convolve_tiles", "(Tensor image, Tensor weight) -> Tensor")
torch.library.define("meta_exp::correlate_tiles", "(Tensor image, Tensor gradient) -> Tensor")


@torch.library.impl("meta_exp::convolve_tiles", "Meta")
def _(image: Tensor, weight: Tensor) -> Tensor:
    return image.new_empty(*image.shape[:3], weight.shape[1] // image.shape[3])


@torch.library.impl("meta_exp::correlate_tiles", "Meta")
def _(image: Tensor, gradient: Tensor) -> Tensor:
    parts = min(MOST_PARTS, math.ceil(_tiles(image.shape) / TILES_PER_PART))
    return image.new_empty(parts, POINTS, image.shape[3] * gradient.shape[3])


def is_faster(image: Tensor, channels: int, kernel: tuple[int, ...], stride: int, padding: int) -> bool:
    """Counts the work both ways. The plain sum wins on few or tiny images, and on few channels."""
    n_images, rows, columns, depth = image.shape
    if (*kernel, stride, padding) != (3, 3, 1, 1) or depth * image.element_size() % vector_bytes():
        return False
    tiles, pairs = _tiles(image.shape), depth * channels
    work = POINTS * ((tiles + TILES_PER_TRANSFORM) * pairs + tiles * (depth + channels) * CHANNELS_PER_TRANSFORM)
    return work < n_images * (3 * rows - 2) * (3 * columns - 2) * pairs


def convolve(image: Tensor, weight: Tensor, transposed: bool) -> Tensor:
    panels = weight.unflatten(3, (-1, _panel_width(weight))).transpose(2, 3)
    points = TO_POINTS[weight.dtype][transposed] @ panels.contiguous().view(9, -1)
    return torch.ops.meta_exp.convolve_tiles(image, points)


def correlate(image: Tensor, gradient: Tensor) -> Tensor:
    points = torch.ops.meta_exp.correlate_tiles(image, gradient).sum(dim=0)
    panels = TO_POINTS[image.dtype][False].T @ points
    return panels.view(3, 3, -1, image.shape[3], _panel_width(gradient)).transpose(2, 3).flatten(3)


def convolve_step(out: Access, image: Access, weight: Access) -> Kernel:
    jobs = math.ceil(_tiles(image.shape) / TILES_PER_JOB)
    return _step("convolve_tiles", [image, weight], out, out.shape[3], jobs)


def correlate_step(out: Access, image: Access, gradient: Access) -> Kernel:
    return _step("correlate_tiles", [image, gradient], out, gradient.shape[3], jobs=out.shape[0])


def _step(kernel: str, inputs: list[Access], out: Access, channels: int, jobs: int) -> Kernel:
    name = f"{kernel}<{C_TYPES[out.dtype]}, {tile_vectors(channels, out.dtype)}>"
    return Kernel(inputs, [out], name, [*inputs[0].shape, channels, jobs], jobs)


def _panel_width(tensor: Tensor) -> int:
    return tile_vectors(tensor.shape[3], tensor.dtype) * vector_bytes() // tensor.element_size()


def _tiles(shape: tuple[int, ...]) -> int:
    return shape[0] * math.ceil(shape[1] / 4) * math.ceil(shape[2] / 4)
