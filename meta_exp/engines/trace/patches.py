"""A convolution and its gradients as products with a matrix of patches, which vmap turns into one `bmm`."""

import torch
import torch.nn.functional as F
from torch import Tensor


def convolve(
    image: Tensor, weight: Tensor, size: tuple[int, int], stride: int, padding: int, transposed: bool
) -> Tensor:
    rows, columns = weight.shape[:2]
    if not transposed:
        return _patches(image, (rows, columns), stride, padding) @ weight.flatten(0, 2)
    # Each pixel adds a patch to the output. Written as a gather, that needs no atomic additions.
    patches = torch.einsum("nyxi,rcio->rcnyxo", image, weight)
    for axis, length in enumerate(size):
        kernel, positions = patches.shape[0], patches.shape[-3 + axis]
        source = torch.arange(length, device=image.device) + padding
        shifted = []
        for tap in range(kernel):
            index = (source - tap) // stride
            reached = ((source - tap) % stride == 0) & (index >= 0) & (index < positions)
            values = patches[tap].index_select(-3 + axis, index.clamp(0, positions - 1))
            shifted.append(torch.where(reached.view(-1, *[1] * (2 - axis)), values, 0))
        patches = sum(shifted[1:], shifted[0])
    return patches


def correlate(image: Tensor, gradient: Tensor, size: tuple[int, int], stride: int, padding: int) -> Tensor:
    patches = _patches(image, size, stride, padding).flatten(0, 2)
    return (patches.T @ gradient.flatten(0, 2)).unflatten(0, (*size, -1))


def _patches(image: Tensor, kernel: tuple[int, int], stride: int, padding: int) -> Tensor:
    """`[images, rows, columns, kernel rows · kernel columns · channels]`"""
    padded = F.pad(image, (0, 0, *[padding] * 4))
    return padded.unfold(1, kernel[0], stride).unfold(2, kernel[1], stride).movedim(3, -1).flatten(3)
