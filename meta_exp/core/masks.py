"""What the loss and batch norm must skip in the task that is running, so that a method needn't know of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from meta_exp.core.inputs import Inputs, map_inputs, tensors_of

OUT_OF_PLAY = -1e30  # the score of a class without support. It is finite, as 0 * inf would spoil a sum.


class Masks(NamedTuple):
    classes: Tensor  # `[outputs]`: whether each class has a support example
    is_padded: bool  # If so, rows may be padding, and no shape may depend on a value.


_current: ContextVar[Masks | None] = ContextVar("masks", default=None)


@contextmanager
def masking(masks: Masks) -> Iterator[None]:
    token = _current.set(masks)
    try:
        yield
    finally:
        _current.reset(token)


def in_play(prediction: Tensor, target: Tensor, all_classes: bool = False) -> tuple[Tensor, Tensor]:
    """The class scores and the labels as an objective is to see them."""
    if (masks := _current.get()) is None or target.dim() != 1 or target.is_floating_point():
        return prediction, target
    is_of_task = not all_classes and prediction.shape[1:] == masks.classes.shape
    if masks.is_padded:  # Each example becomes a sequence of one token, as tokens with negative labels don't count.
        return (prediction.where(masks.classes, OUT_OF_PLAY) if is_of_task else prediction)[:, None], target[:, None]
    if not is_of_task:
        return prediction, target
    return prediction.index_select(1, masks.classes.nonzero()[:, 0]), (masks.classes.cumsum(0) - 1)[target]


def marked(x: Inputs, is_real: Tensor) -> Inputs:
    """Padding becomes infinite. The mark stays with a row when a method joins or divides its examples."""
    return map_inputs(lambda each: _replace_rows(each, is_real, torch.inf), x)


def unmarked(x: Inputs) -> tuple[Inputs, Tensor | None]:
    """The inputs with zeros for the marks, and each row's weight `[examples]` in a mean over the real rows."""
    masks = _current.get()
    first = masks and masks.is_padded and next((each for each in tensors_of(x) if each.is_floating_point()), None)
    if not isinstance(first, Tensor):
        return x, None
    is_real = first.detach().reshape(len(first), -1)[:, 0].abs() != torch.inf
    shares = is_real.to(first.dtype)
    return map_inputs(lambda each: _replace_rows(each, is_real, 0), x), shares / shares.sum().clamp(min=1)


def _replace_rows(x: Tensor, is_real: Tensor, value: float) -> Tensor:
    return x.where(is_real.view(-1, *[1] * (x.dim() - 1)), value) if x.is_floating_point() else x
