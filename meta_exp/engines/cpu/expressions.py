"""What each element of a tensor is: a read from a buffer, or a formula of such reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

_UNBOUNDED = torch.empty(2**48, device="meta")


@dataclass(eq=False)
class Buffer:
    """Memory that is filled once, and read only after that."""

    size: int
    dtype: torch.dtype
    constant: Tensor | None = None


class Access(NamedTuple):
    """A strided view of a buffer."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def like(cls, tensor: Tensor) -> "Access":
        """A new buffer, laid out as `tensor` is."""
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        return cls(Buffer(span if tensor.numel() else 0, tensor.dtype), tuple(tensor.shape), tensor.stride())

    @classmethod
    def constant(cls, tensor: Tensor) -> "Access":
        access = cls.like(tensor)
        access.buffer.constant = tensor.detach().as_strided([access.buffer.size], [1]).clone()
        return access

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    @property
    def n_distinct(self) -> int:
        """The number of elements, without the repeats of broadcasting."""
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)

    def has_layout_of(self, tensor: Tensor) -> bool:
        axes = zip(self.shape, self.strides, tensor.stride(), strict=True)
        return self.offset == 0 and all(size == 1 or ours == theirs for size, ours, theirs in axes)

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Access":
        """Torch works out the strides, and raises if there are none."""
        result = view(_UNBOUNDED.as_strided(self.shape, self.strides, self.offset))
        return Access(self.buffer, tuple(result.shape), result.stride(), int(result.storage_offset()))

    def along(self, axes: Sequence[int]) -> "Access":
        return self._replace(shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))


class Formula(NamedTuple):
    """C++ in which `{0}`, `{1}`, ... stand for the operands. These all have the same shape."""

    template: str
    dtype: torch.dtype
    operands: tuple["Access | Formula", ...]


Expression = Access | Formula


def reads(expression: Expression) -> Iterator[Access]:
    if isinstance(expression, Access):
        yield expression
    else:
        for operand in expression.operands:
            yield from reads(operand)


def map_reads(expression: Expression, change: Callable[[Access], Access]) -> Expression:
    if isinstance(expression, Access):
        return change(expression)
    return expression._replace(operands=tuple(map_reads(operand, change) for operand in expression.operands))


def viewed(expression: Expression, view: Callable[[Tensor], Tensor]) -> Expression:
    """A view of a formula is the formula of the views."""
    return map_reads(expression, lambda access: access.viewed(view))


def shape_of(expression: Expression) -> tuple[int, ...]:
    return next(reads(expression)).shape


def memory_order(access: Access) -> list[int]:
    """The axes longer than 1, from the outermost in memory to the innermost."""
    axes = [axis for axis, size in enumerate(access.shape) if size != 1]
    return sorted(axes, key=lambda axis: -(access.strides[axis] or math.inf))
