"""A learner's input: a tensor, or any nesting of dicts, tuples and lists of tensors (a pytree).

Plain tensors skip torch's pytree functions, which would be a noticeable part of a compiled meta-step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from meta_exp.base.errors import UsageError

Inputs = Any  # every tensor in it has the examples on its first axis


def tensors_of(x: Inputs) -> list[Tensor]:
    return [x] if isinstance(x, Tensor) else tree_leaves(x)


def map_inputs(function: Callable[[Tensor], Any], x: Inputs) -> Inputs:
    return function(x) if isinstance(x, Tensor) else tree_map(function, x)


def concatenate(parts: Sequence[Inputs]) -> Inputs:
    """Join pytrees of one structure along the first axis of each tensor."""
    return tree_map(lambda *tensors: torch.cat(tensors), *parts)


def shapes_of(x: Inputs) -> str:
    """For messages, such as `[5, 3]` or `{'ids': [5, 12], 'mask': [5, 12]}`."""
    return str(map_inputs(lambda tensor: list(tensor.shape), x))


def require_tensors(x: Inputs) -> None:
    for leaf in tensors_of(x):
        if not isinstance(leaf, Tensor):
            raise UsageError(
                f"An input must be a tensor, or a dict, tuple or list of tensors, but it holds a {type(leaf).__name__}."
                " Convert it. For a tokenizer's output, use dict(output)."
            )
