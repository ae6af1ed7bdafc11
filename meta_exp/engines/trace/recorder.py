"""Recording a computation, with all its derivatives, as one flat graph of torch's operators.

Nothing is computed. Results are left unfilled, and their shapes are worked out once for each kind of call, which
makes this many times faster than `make_fx` on an unrolled inner loop.
"""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.node import map_aggregate
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from meta_exp.engines.eager import Unsuitable

aten = torch.ops.aten
READS_VALUES = "what it does depends on the values of a tensor"
_shapes: dict[Hashable, Any] = {}  # the layout of each call's result, which torch is slow to work out


class CompileError(Unsuitable):
    """This computation can't be traced or compiled here. It still runs eagerly."""


def trace(function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> GraphModule:
    """The graph from `inputs` to the result of `function`, without in-place operations.

    Each node's `meta["val"]` has the shape and strides of its result.
    """
    module = _record(function, inputs)
    if _mutates(module):
        in_place, blanks = module, [torch.empty_like(tensor) for tensor in inputs]
        module = _record(lambda: torch.func.functionalize(lambda *xs: in_place(*xs)[0])(*blanks), blanks)
    if _mutates(module):
        raise CompileError("it writes to its inputs or buffers")
    return module


def _record(function: Callable[[], Tensor], inputs: Sequence[Tensor]) -> GraphModule:
    recorder = Recorder(inputs)
    with torch.autograd.set_multithreading_enabled(False), RefuseValues(), recorder:
        result = function()
    recorder.graph.output((recorder.node(result),))
    # A plain GraphModule writes its Python code at once. That is a third of the tracing, and no compiler reads it.
    return _LazyGraphModule(recorder.constants, recorder.graph)


class Recorder(TorchDispatchMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.device = inputs[0].device
        self.graph = Graph()
        self.constants: dict[str, Tensor] = {}
        self.nodes: dict[tuple, Node] = {}
        self.originals: dict[StorageWeakRef, StorageWeakRef] = {}  # of each clone
        self.reshaped: set[StorageWeakRef] = set()  # both sides of each reshape that had to copy
        for number, tensor in enumerate(inputs):
            self._note(tensor, self.graph.placeholder(f"input{number}"))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in (aten.detach.default, aten.alias.default, aten.lift_fresh.default):
            return func(*args)
        if torch.Tag.data_dependent_output in func.tags:
            raise CompileError(READS_VALUES)
        self._refuse_reliance_on_layout(func, args)
        operands = _map_tensors(self.node, (args, kwargs))
        if func is aten._unsafe_view.default:
            func = aten.view.default
        if func.is_view:
            result = func(*args, **kwargs)
        elif torch.Tag.inplace_view in func.tags:
            result = func(*args, **kwargs)
            func = getattr(getattr(aten, func.overloadpacket.__name__.removesuffix("_")), func._overloadname)
        elif func._schema.is_mutable and func.overloadpacket.__name__.endswith("_"):
            result = args[0]
        else:
            result = self._blank_result(func, args, kwargs)
        if func is aten.clone.default:
            self.originals[_storage(result)] = _storage(args[0])
        self._note(result, self.graph.call_function(func, *operands))
        return result

    def _refuse_reliance_on_layout(self, func: Any, args: tuple) -> None:
        """A trace has other strides than the eager run, so what is a view there may be a copy here."""
        if func is aten._unsafe_view.default and _storage(args[0]) in self.originals:
            self.reshaped |= {_storage(args[0]), self.originals[_storage(args[0])]}
        elif func._schema.is_mutable and isinstance(args[0], Tensor) and _storage(args[0]) in self.reshaped:
            raise CompileError("it writes in place to a tensor that it has reshaped")
        elif func.__name__.startswith("as_strided") and args[0].nbytes != args[0].untyped_storage().nbytes():
            raise CompileError("it calls as_strided on a part of a tensor")

    def node(self, tensor: Tensor) -> Node:
        """A tensor that is neither an input nor a result is a constant."""
        if tensor.is_complex():  # its conjugate shares its memory and strides, so the two would be confused
            raise CompileError("it computes with complex numbers")
        if _identity(tensor) not in self.nodes:
            if any(storage == _storage(tensor) for storage, *_ in self.nodes):
                raise CompileError("it makes a view of a tensor outside torch's operators")
            name = f"constant{len(self.constants)}"
            self.constants[name] = tensor.detach().clone()
            self._note(tensor, self.graph.create_node("get_attr", name))
        return self.nodes[_identity(tensor)]

    def _blank_result(self, func: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        call = func, torch.get_default_dtype(), repr(_map_tensors(_layout, (args, kwargs)))
        if call not in _shapes:
            on_meta = {"device": "meta"} if "device" in kwargs else {}
            _shapes[call] = func(*_map_tensors(_meta, args), **_map_tensors(_meta, kwargs) | on_meta)
        devices = [x.device for x in args if isinstance(x, Tensor) and x.dim()]
        device = kwargs.get("device") or (devices or [self.device])[0]
        return _map_tensors(lambda like: _blank(like, device), _shapes[call])

    def _note(self, result: Any, node: Node) -> None:
        node.meta["val"] = _map_tensors(_meta, result)
        if isinstance(result, Tensor):
            self.nodes[_identity(result)] = node
        elif isinstance(result, tuple | list):
            for index, item in enumerate(result):
                self._note(item, self.graph.call_function(operator.getitem, (node, index)))


class RefuseValues(TorchFunctionMode):
    """Refuses the calls that read a tensor's values, because tensors hold no values while they are recorded."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if func in (Tensor.numpy, Tensor.tolist, Tensor.__array__, Tensor.__dlpack__, Tensor.data_ptr):
            raise CompileError(READS_VALUES)
        return func(*args, **(kwargs or {}))


def _map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return map_aggregate(tree, lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf)


def _layout(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.stride(), tensor.dtype


def _identity(tensor: Tensor) -> tuple:
    """Autograd hands tensors back as new objects, so they are known by their memory."""
    return _storage(tensor), tensor.storage_offset(), _layout(tensor)


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _blank(like: Tensor, device: torch.device | str) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=device)


def _meta(tensor: Tensor) -> Tensor:
    return _blank(tensor, "meta")


def _mutates(module: GraphModule) -> bool:
    return any(hasattr(node.target, "_schema") and node.target._schema.is_mutable for node in module.graph.nodes)
