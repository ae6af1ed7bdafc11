"""A second torch device, "sim", that keeps its tensors in ordinary memory and computes with the CPU's kernels.

It refuses what a GPU refuses: a CPU tensor or generator among its own. It also counts each time that a GPU would make
the CPU wait. Importing this file registers the device for good, so only a process of its own may do that.
"""

from contextlib import contextmanager

import pytest
import taped_graphs
import torch
from pytorch_lightning.accelerators import AcceleratorRegistry, CPUAccelerator
from taped_graphs import map_tensors, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode

torch.utils.backend_registration._setup_privateuseone_for_python_backend("sim")
torch._C._set_only_lift_cpu_tensors(True)
torch.autograd.set_multithreading_enabled(False)

aten = torch.ops.aten
CPU, SIM = torch.device("cpu"), torch.device("sim", 0)
AS_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
COPIES = (aten._to_copy.default, aten.copy_.default)
READ_VALUES = (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default)


def _point_at(tensor, storage, *layout):
    return aten.set_.source_Storage_storage_offset.redispatch(AS_ON_CPU, tensor, storage, *layout)


def _seen_from(device, tensor):
    """A tensor of `device` that shares the memory of `tensor`."""
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, memory.nbytes())
    storage.keeps_alive = memory
    view = (
        torch.empty(0, dtype=tensor.dtype) if device == CPU else torch._C._acc.create_empty_tensor((0,), tensor.dtype)
    )
    _point_at(view, storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    return view


# Views only change sizes and strides, so the CPU's code serves. Saving and deep copies need the other two.
for view in (aten.as_strided, aten.view, aten._reshape_alias, aten.unfold):
    torch.library.impl(view.default.name(), "PrivateUse1", lambda *a, op=view.default: op.redispatch(AS_ON_CPU, *a))
torch.library.impl(
    "aten::set_.source_Storage",
    "PrivateUse1",
    lambda tensor, storage: _point_at(tensor, storage, 0, (storage.nbytes() // tensor.element_size(),), (1,)),
)
_deepcopy = torch.Tensor.__deepcopy__
torch.Tensor.__deepcopy__ = lambda tensor, memo: (
    memo.setdefault(id(tensor), tensor.detach().clone()) if tensor.is_sim else _deepcopy(tensor, memo)
)


class SimulatedGPU(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = tensors_in((args, kwargs))
        # Only in inference mode do operators such as `to` arrive undivided.
        if torch.is_inference_mode_enabled() or any(tensor.is_inference() for tensor in tensors):
            with self:
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        reads = any(tensor.is_sim for tensor in tensors)
        writes = kwargs["device"].type == "sim" if kwargs.get("device") else reads
        only_views = op.is_view or torch.Tag.inplace_view in op.tags or op is aten._unsafe_view.default
        if only_views or not (reads or writes):
            return op(*args, **kwargs)

        from_cpu = any(tensor.is_cpu and tensor.dim() for tensor in tensors)
        is_indexing = op is aten.index.Tensor or "index_put" in op.name()
        if kwargs.get("generator") or (from_cpu and op not in COPIES and not (is_indexing and args[0].is_sim)):
            raise RuntimeError(f"{op}: expected all tensors and generators on sim:0, but found cpu")
        in_background = op in COPIES and (kwargs.get("non_blocking") or args[2:] == (True,))
        crosses = from_cpu or (op in COPIES and (reads != writes or any(tensor.is_cpu for tensor in tensors)))
        if op in READ_VALUES or (crosses and not in_background):
            if taped_graphs.state.refuses_to_wait:
                raise RuntimeError("called a synchronizing CUDA operation")
            self.waits.append(str(op))

        on_cpu = {id(tensor): _seen_from(CPU, tensor) if tensor.is_sim else tensor for tensor in tensors}
        originals = {id(on_cpu[id(tensor)]): tensor for tensor in tensors}
        args, kwargs = map_tensors(lambda tensor: on_cpu[id(tensor)], (args, kwargs))
        result = op(*args, **kwargs | ({"device": CPU} if writes and "device" in kwargs else {}))
        return map_tensors(lambda t: originals.get(id(t), _seen_from(SIM, t) if writes else t), result)


class SimAccelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


AcceleratorRegistry.register("sim", SimAccelerator)


@contextmanager
def as_the_gpu():
    """Inside the block, `device=gpu` means the simulated device, and it replays graphs."""

    def find_device(kind):
        return SIM if kind == "gpu" else CPU

    with pytest.MonkeyPatch.context() as patch, SimulatedGPU() as gpu:
        taped_graphs.install(patch, "sim")
        for module in ("jobs.build", "inference.job"):
            patch.setattr(f"meta_exp.{module}.find_device", find_device)
        yield gpu
