"""Replacements for torch calls whose derivatives are wrong or missing in meta-learning.

They are applied from outside, so a user's network needs no change. Each gives the same output as the call that it
replaces.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


class SharedSwitch:
    """Changes one of torch's global settings for as long as any thread is inside.

    If each thread saved and restored the setting itself, the first to leave would undo it for the others, and the last
    would restore the changed value for good.
    """

    def __init__(self, change: Callable[[], AbstractContextManager]) -> None:
        self.change, self.lock, self.users, self.undo = change, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.undo.enter_context(self.change())
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()


# Only the plain attention kernel has a second derivative.
plain_attention = SharedSwitch(partial(sdpa_kernel, SDPBackend.MATH))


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


@SharedSwitch
@contextmanager
def _without_cudnn() -> Iterator[None]:
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled


def recurrent(layer: Callable, *arguments: Any, **named: Any) -> Any:
    """cuDNN's recurrent layers have no second derivative, and no backward pass at all in eval mode."""
    with _without_cudnn:
        return layer(*arguments, **named)


REPLACEMENTS: dict[Any, Callable] = {
    getattr(torch, "_weight_norm", None): weight_norm,
    F.embedding: embedding,
    **{pool: partial(max_pool, pool) for pool in (F.max_pool1d, F.max_pool2d, F.max_pool3d)},
    **{layer: partial(recurrent, layer) for layer in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)},
}

_skips_checkpointing = ContextVar("skips_checkpointing", default=False)


@SharedSwitch
@contextmanager
def _optional_checkpointing() -> Iterator[None]:
    """Replace the two hooks through which `torch.utils.checkpoint` arranges to run a block again.

    Each becomes a plain call in a thread that asks for that, and stays as it is for all others.
    """
    names = vars(torch.utils.checkpoint)
    function, hook = names["CheckpointFunction"], names["_checkpoint_hook"]

    def apply(block: Callable, preserve_rng_state: bool, *inputs: Any) -> Any:
        return block(*inputs) if _skips_checkpointing.get() else function.apply(block, preserve_rng_state, *inputs)

    names["CheckpointFunction"] = SimpleNamespace(apply=apply)
    names["_checkpoint_hook"] = lambda frame: nullcontext() if _skips_checkpointing.get() else hook(frame)
    try:
        yield
    finally:
        names.update(CheckpointFunction=function, _checkpoint_hook=hook)


@contextmanager
def without_checkpointing() -> Iterator[None]:
    """Run a checkpointed block once, and keep its activations.

    Checkpointing runs the block again during the backward pass. By then the network holds its own weights and not
    the task's, so the gradient would be taken at the wrong point.
    """
    token = _skips_checkpointing.set(True)
    try:
        with _optional_checkpointing:
            yield
    finally:
        _skips_checkpointing.reset(token)
