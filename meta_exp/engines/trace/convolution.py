"""A convolution whose derivatives of every order are the same three bilinear maps.

With x the image, w the weights and y the output's gradient, ⟨conv(x, w), y⟩ is linear in each of the three. Its
derivative in one of them is a map of the other two. Autograd's own second derivative is several times slower.
Images are `[images, rows, columns, channels]`, and weights `[rows, columns, in, out]`.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor


class Convolution:
    """The sizes of one call. `kernels` is the module that does the arithmetic: `cpu.convolution` or `patches`."""

    def __init__(self, kernels: ModuleType, x: Tensor, w: Tensor, stride: int, padding: int) -> None:
        self.kernels, self.stride, self.padding = kernels, stride, padding
        self.x_size, self.w_size = x.shape[1:3], w.shape[:2]
        self.y_size = [(n + 2 * padding - k) // stride + 1 for n, k in zip(self.x_size, self.w_size, strict=True)]

    def missing(self, x: Tensor | None, w: Tensor | None, y: Tensor | None) -> Tensor:
        """The derivative in the operand that is None."""
        if y is None:
            return self.kernels.convolve(x, w, self.y_size, self.stride, self.padding, False)
        if w is None:
            return self.kernels.correlate(x, y, self.w_size, self.stride, self.padding)
        return self.kernels.convolve(y, w.transpose(2, 3), self.x_size, self.stride, self.padding, True)


class _Bilinear(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(convolution: Convolution, x: Tensor | None, w: Tensor | None, y: Tensor | None) -> Tensor:
        return convolution.missing(x, w, y)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.convolution = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        operands = [gradient if saved is None else saved for saved in ctx.saved_tensors]
        return None, *(
            _Bilinear.apply(ctx.convolution, *operands[:i], None, *operands[i + 1 :]) if needed else None
            for i, needed in enumerate(ctx.needs_input_grad[1:])
        )


def conv2d(kernels: ModuleType, image: Tensor, weight: Tensor, stride: int, padding: int) -> Tensor:
    """`F.conv2d` without a bias, in torch's order of axes. The result is channels-last in memory."""
    x, w = image.permute(0, 2, 3, 1), weight.permute(2, 3, 1, 0)
    return _Bilinear.apply(Convolution(kernels, x, w, stride, padding), x, w, None).permute(0, 3, 1, 2)
