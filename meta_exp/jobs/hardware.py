"""Counting and naming the processors that a run uses."""

import torch

from meta_exp.base.errors import UsageError


def count_processes(requested: int | None, device: torch.device) -> int:
    """None means one for each GPU, or two on a CPU."""
    if device.type == "cpu":
        return requested or 2
    available = torch.cuda.device_count() if device.type == "cuda" else 1
    if (requested or 0) > available:
        raise UsageError(f"device.processes={requested}, but there are {available} GPUs. Use at most {available}.")
    return requested or available


def describe_hardware(device: torch.device, processes: int) -> str:
    if device.type == "cpu":
        name = f"CPU, {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"
    else:
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else "Apple GPU"
    return name if processes == 1 else f"{processes} processes, each on {name}"
