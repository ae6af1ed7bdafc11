"""The convolutions of kernels.h: as operators that a trace records, and as steps of a program."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.engines.cpu import winograd
from meta_exp.engines.cpu.expressions import Access
from meta_exp.engines.cpu.schedule import Kernel
from meta_exp.engines.cpu.source import C_TYPES
from meta_exp.engines.cpu.toolchain import tile_vectors, vector_bytes

PIXELS_PER_BLOCK = 96  # The channels of this many pixels stay in the L1 cache while every tile reads them.
PIXELS_PER_GROUP = 1500  # small images are walked together, so that even their corners fill a block
MOST_PARTS = 8

_GEOMETRY = "int[] size, int stride, int padding"
torch.library.define("meta_exp::convolve", f"(Tensor image, Tensor weight, {_GEOMETRY}, bool transposed) -> Tensor")
torch.library.define("meta_exp::correlate", f"(Tensor image, Tensor gradient, {_GEOMETRY}) -> Tensor")


@torch.library.impl("meta_exp::convolve", "Meta")
def _(image: Tensor, weight: Tensor, size: list[int], *_: int) -> Tensor:
    return image.new_empty(len(image), *size, weight.shape[3])


@torch.library.impl("meta_exp::correlate", "Meta")
def _(image: Tensor, gradient: Tensor, size: list[int], *_: int) -> Tensor:
    parts = min(MOST_PARTS, math.ceil(gradient[..., 0].numel() / PIXELS_PER_GROUP))
    return image.new_empty(parts, *size, image.shape[3], gradient.shape[3])


def convolve(image: Tensor, weight: Tensor, size: list[int], stride: int, padding: int, transposed: bool) -> Tensor:
    image, filled = image.contiguous(), _fill_tile(weight)
    if winograd.is_faster(image, filled.shape[3], weight.shape[:2], stride, padding):
        return winograd.convolve(image, filled, transposed)[..., : weight.shape[-1]]
    out = torch.ops.meta_exp.convolve(image, filled.contiguous(), size, stride, padding, transposed)
    return out[..., : weight.shape[-1]]


def correlate(image: Tensor, gradient: Tensor, size: list[int], stride: int, padding: int) -> Tensor:
    image, filled = image.contiguous(), _fill_tile(gradient).contiguous()
    if winograd.is_faster(image, filled.shape[3], tuple(size), stride, padding):
        return winograd.correlate(image, filled)[..., : gradient.shape[-1]]
    parts = torch.ops.meta_exp.correlate(image, filled, size, stride, padding)
    return parts[..., : gradient.shape[-1]].sum(dim=0)


def convolve_step(out: Access, image: Access, weight: Access, _: list[int], *geometry: int) -> Kernel:
    blocks, links = _tables(image.shape, weight.shape[:2], out.shape, *geometry)
    return Kernel([blocks, links, image, weight], [out], _name("convolve", out), [out.shape[-1]], blocks.shape[0])


def correlate_step(out: Access, image: Access, gradient: Access, size: list[int], *geometry: int) -> Kernel:
    blocks, links = _tables(image.shape, tuple(size), gradient.shape, *geometry, False)
    parts, *weights = out.shape
    numbers = [weights[-1], math.prod(weights), blocks.shape[0], parts]
    return Kernel([blocks, links, image, gradient], [out], _name("correlate", out), numbers, parts)


def _fill_tile(matrix: Tensor) -> Tensor:
    """The kernels write at least two vectors of channels at a time."""
    missing = -matrix.shape[-1] % (2 * vector_bytes() // matrix.element_size())
    return F.pad(matrix, (0, missing)) if missing else matrix


def _name(kernel: str, out: Access) -> str:
    return f"{kernel}<{C_TYPES[out.dtype]}, {tile_vectors(out.shape[-1], out.dtype)}>"


STEPS: dict[Any, Callable[..., Kernel]] = {
    torch.ops.meta_exp.convolve.default: convolve_step,
    torch.ops.meta_exp.correlate.default: correlate_step,
    torch.ops.meta_exp.convolve_tiles.default: winograd.convolve_step,
    torch.ops.meta_exp.correlate_tiles.default: winograd.correlate_step,
}


class Span(NamedTuple):
    """Along one axis, the positions that use the same taps. Rows are `(where it reads, position or tap)`."""

    positions: np.ndarray
    taps: np.ndarray  # these read relative to the position


def _spans(read: int, written: int, kernel: int, stride: int, padding: int, transposed: bool) -> list[Span]:
    """Grouping by taps means that no time goes on padding, nor on the gaps of a transposed stride."""
    positions_by_taps = defaultdict(list)
    for position in range(written):
        sources = [
            (position + padding - tap) / stride if transposed else position * stride - padding + tap
            for tap in range(kernel)
        ]
        inside = [(int(source), tap) for tap, source in enumerate(sources) if 0 <= source < read and source % 1 == 0]
        first = inside[0][0] if inside else 0
        positions_by_taps[tuple((source - first, tap) for source, tap in inside)].append((first, position))
    return [Span(np.array(where), np.array(taps, int).reshape(-1, 2)) for taps, where in positions_by_taps.items()]


@functools.lru_cache(64)
def _tables(
    read: tuple[int, ...], kernel: tuple[int, ...], written: tuple[int, ...], *geometry: Any
) -> tuple[Access, Access]:
    """The blocks and links that visit each written pixel once."""
    (n_images, height, width, depth), (_, rows, columns, channels) = read, written
    downs, acrosses = (_spans(read[1 + i], written[1 + i], kernel[i], *geometry) for i in range(2))
    group = math.ceil(PIXELS_PER_GROUP / (rows * columns))
    links, blocks, n_links = [], [], 0
    for down, across in product(downs, acrosses):
        taps = _grid([down.taps, across.taps, np.arange(depth)[:, None]], [(width, kernel[1]), depth]) * (1, channels)
        images = np.arange(n_images)[:, None]
        pixels = _grid([images, down.positions, across.positions], [(height, rows), (width, columns)])
        links += [taps, pixels * (depth, channels)]
        per_group = group * len(pixels) // n_images
        for first in range(0, len(pixels), PIXELS_PER_BLOCK):
            count = min(PIXELS_PER_BLOCK, len(pixels) - first)
            blocks.append((first // per_group, n_links + len(taps) + first, count, n_links, len(taps)))
        n_links += len(taps) + len(pixels)
    by_group = torch.tensor(sorted(blocks))[:, 1:].contiguous()
    return Access.constant(by_group), Access.constant(torch.from_numpy(np.concatenate(links)))


def _grid(axes: list[np.ndarray], inner_sizes: list[int | tuple[int, int]]) -> np.ndarray:
    """The flat indices of all combinations of three axes' links."""
    outer, middle, inner = axes
    return ((outer[:, None, None] * inner_sizes[0] + middle[:, None]) * inner_sizes[1] + inner).reshape(-1, 2)
