"""Dividing tasks among processes, and joining their results. With one process, all of it does nothing."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def my_share(n_tasks: int) -> slice:
    """The shares cover each task once, and differ in size by one at most."""
    return slice(n_tasks * rank() // world_size(), n_tasks * (rank() + 1) // world_size())


def average(tensors: list[Tensor], n_tasks: int) -> None:
    """Turn means over this process's `n_tasks` into means over the tasks of all processes, in place."""
    if world_size() > 1:
        flat = torch.cat([*(tensor.flatten() for tensor in tensors), tensors[0].new_ones(1)]) * n_tasks
        dist.all_reduce(flat)
        means = (flat[:-1] / flat[-1]).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view(tensor.shape))


def gather(items: list[Any]) -> list[Any]:
    """The items of all processes, in order of rank."""
    if world_size() == 1:
        return items
    everyones: list[Any] = [None] * world_size()
    dist.all_gather_object(everyones, items)
    return [item for items in everyones for item in items]


def barrier() -> None:
    if world_size() > 1:
        dist.barrier()
