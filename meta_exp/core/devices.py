"""What differs between devices: finding them, copying tensors to them, their random streams, and their arithmetic."""

import os
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError


def find_device(kind: str) -> torch.device:
    """`auto` is a CUDA GPU if there is one, else the CPU. Apple's GPU is used only when asked for."""
    if kind == "gpu" and not torch.cuda.is_available():
        raise UsageError("device=gpu, but torch finds no CUDA GPU here. Use device=cpu or device=auto.")
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UsageError("device=mps, but torch finds no Apple GPU here. Use device=cpu or device=auto.")
    if kind in ("auto", "gpu") and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if kind == "mps" else "cpu")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`, without making the CPU wait until a GPU has finished its queued work."""
    if device.type == "cpu" or not tensor.is_cpu:
        return tensor.to(device)
    if device.type == "cuda":
        tensor = tensor.contiguous().pin_memory()  # CUDA copies in the background only from page-locked memory
    # On Apple's GPUs, a background copy can read its source after that has been freed.
    return tensor.to(device, non_blocking=device.type != "mps")


def seed_torch(device: torch.device, seed: int) -> None:
    """Seed the CPU and `device`. `torch.manual_seed` does that too, but is too slow to call at every meta-step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def torch_random_state(device: torch.device) -> list[Tensor]:
    on_gpu = [torch.get_device_module(device).get_rng_state(device)] if device.type in ("cuda", "mps") else []
    return [torch.get_rng_state(), *on_gpu]


def python_random_state() -> object:
    """The state of Python's and NumPy's global generators, in a form that can be compared."""
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position


@contextmanager
def keeping_random_streams(device: torch.device) -> Iterator[None]:
    """Afterwards torch, NumPy and Python draw the numbers that they would have drawn without the block."""
    (of_cpu, *of_gpu), of_numpy, of_python = torch_random_state(device), np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        torch.set_rng_state(of_cpu)
        for state in of_gpu:
            torch.get_device_module(device).set_rng_state(state, device)
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def uses_tf32() -> tuple[bool, bool]:
    """Whether CUDA rounds the inputs of matrix products, and of convolutions, to 10 bits."""
    backends: Any = torch.backends
    return backends.cuda.matmul.fp32_precision == "tf32", backends.cudnn.conv.fp32_precision == "tf32"


@contextmanager
def arithmetic(device: torch.device, tf32: bool = False, deterministic: bool = False) -> Iterator[None]:
    """Set how `device` computes inside the block. By default, torch would use TF32 for convolutions on CUDA."""
    with ExitStack() as restore:
        if device.type == "cuda":
            # torch has an older and a newer switch. Only the newer can always be read, and only the older sets both.
            for backend, current in zip((torch.backends.cuda.matmul, torch.backends.cudnn), uses_tf32(), strict=True):
                if current != tf32:
                    setattr(backend, "allow_tf32", tf32)  # noqa: B010
                    restore.callback(setattr, backend, "allow_tf32", current)
        if deterministic and not torch.are_deterministic_algorithms_enabled():
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS is deterministic only with this.
            torch.use_deterministic_algorithms(True)
            restore.callback(torch.use_deterministic_algorithms, False)
        yield
