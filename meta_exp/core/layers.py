"""Replacements for torch calls whose derivatives are wrong or missing in meta-learning.

They are applied from outside, so a user's network needs no change. Each gives the same output as the call that it
replaces.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import Tensor


def weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """g · v / ‖v‖. torch's fused form treats the norm as a constant in its second derivative."""
    if dim == -1:
        return v * (g / v.square().sum().sqrt())
    others = [axis for axis in range(v.dim()) if axis != dim % v.dim()]
    return v * (g / (v.square().sum(others, keepdim=True).sqrt() if others else v.abs()))


def embedding(
    input: Tensor, weight: Tensor, padding_idx: int | None = None, sparse: bool = False, **options: Any
) -> Tensor:
    """Under vmap, torch gives the padding row a gradient. A sparse gradient has no derivative, so it is made dense."""
    rows = F.embedding(input, weight, **options)
    if padding_idx is None:
        return rows
    return torch.where((input == padding_idx % len(weight))[..., None], rows.detach(), rows)


def max_pool(pool: Callable, input: Tensor, *options: Any, **named: Any) -> Tensor:
    """On Apple's GPUs, max-pooling has a second derivative only when it is asked for its indices."""
    if input.is_cpu:
        return pool(input, *options, **named)
    return pool(input, *options, **named | {"return_indices": True})[0]


def recurrent(layer: Callable, *arguments: Any, **named: Any) -> Any:
    """cuDNN's recurrent layers have no second derivative, and no backward pass at all in eval mode."""
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        return layer(*arguments, **named)
    finally:
        torch.backends.cudnn.enabled = was_enabled


REPLACEMENTS: dict[Any, Callable] = {
    getattr(torch, "_weight_norm", None): weight_norm,
    F.embedding: embedding,
    **{pool: partial(max_pool, pool) for pool in (F.max_pool1d, F.max_pool2d, F.max_pool3d)},
    **{layer: partial(recurrent, layer) for layer in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)},
}

# The two hooks through which `torch.utils.checkpoint` arranges to run a block again, each replaced by a plain call.
_NO_CHECKPOINTING = {
    "CheckpointFunction": SimpleNamespace(apply=lambda block, preserve_rng_state, *inputs: block(*inputs)),
    "_checkpoint_hook": nullcontext,
}


@contextmanager
def without_checkpointing() -> Iterator[None]:
    """Run a checkpointed block once, and keep its activations.

    Checkpointing runs the block again during the backward pass. By then the network holds its own weights and not
    the task's, so the gradient would be taken at the wrong point.
    """
    names = vars(torch.utils.checkpoint)
    originals = {name: names.get(name) for name in _NO_CHECKPOINTING}
    names.update(_NO_CHECKPOINTING)
    try:
        yield
    finally:
        names.update(originals)
