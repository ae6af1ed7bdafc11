"""A stand-in for CUDA graphs that works on any device.

Like a real graph, it repeats the captured operators on the same memory, and runs none of the Python code again.
"""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

state = SimpleNamespace(refuses_to_wait=False, replays=0, library="default")


def tensors_in(value):
    """An operator's tensors. This and `map_tensors` run for every operator, where torch's pytrees are too slow."""
    found = []
    map_tensors(found.append, value)
    return found


def map_tensors(function, value):
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, dict):
        return {key: map_tensors(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)([map_tensors(function, each) for each in value])
    return value


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        result = op(*args, **(kwargs or {}))
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op is torch.ops.aten._unsafe_view.default):
            # Each tensor is kept as a view of its own, as the code may go on to transpose it in place.
            self.calls.append((op, *map_tensors(torch.Tensor.detach, (args, kwargs or {}, result))))
        return result

    def pool(self):
        return None

    @torch.no_grad()
    def replay(self):
        state.replays += 1
        for op, args, kwargs, captured in self.calls:
            for old, new in zip(tensors_in(captured), tensors_in(op(*args, **kwargs)), strict=True):
                if not op._schema.is_mutable:
                    old.copy_(new)


@contextmanager
def _capturing(tape, **options):
    state.refuses_to_wait = True
    try:
        with tape:
            yield
    finally:
        state.refuses_to_wait = False


def _prefer(library=None):
    state.library = library or state.library
    return state.library


def install(monkeypatch, device_type):
    stream = SimpleNamespace(wait_stream=lambda other: None)
    for name, stand_in in {
        "CUDAGraph": Tape,
        "graph": _capturing,
        "Stream": lambda: stream,
        "current_stream": lambda: stream,
        "stream": nullcontext,
        "get_sync_debug_mode": lambda: 0,
        "set_sync_debug_mode": lambda mode: setattr(state, "refuses_to_wait", mode == "error"),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.backends.cuda, "preferred_linalg_library", _prefer)
    monkeypatch.setattr("meta_exp.engines.choose.DEVICES_WITH_GRAPHS", {device_type})
