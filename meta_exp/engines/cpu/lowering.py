"""From a traced graph to a schedule.

An elementwise result stays a formula, and is computed inside the loops that read it, until storing it is cheaper.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx import GraphModule, map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from meta_exp.engines.cpu.convolution import STEPS
from meta_exp.engines.cpu.expressions import Access, Expression, Formula, memory_order, reads, shape_of, viewed
from meta_exp.engines.cpu.formulas import COSTLY, FILLS, Elementwise, formula_of
from meta_exp.engines.cpu.products import thin_product_step
from meta_exp.engines.cpu.schedule import Kernel, Schedule, TorchCall
from meta_exp.engines.trace.graphs import is_view

aten: Any = torch.ops.aten
Node = Any  # of torch.fx. The types of its arguments depend on its operator

MOST_READS = 24  # in one formula
MOST_TERMS_TO_UNROLL = 4
MOST_TERMS_IN_ONE_SUM = 2048  # longer sums go in two stages, which round less and can be shared among threads
SMALL_PRODUCT = 2**15  # With fewer multiplications than this, calling BLAS costs more than the arithmetic.


class Lowering:
    """Running `schedule` turns the contents of `inputs` into those of `output`."""

    def __init__(self, module: GraphModule) -> None:
        self.schedule = Schedule()
        self.inputs: list[Access] = []
        self.values: dict[Node, Any] = {}
        self.scalar = functools.cache(lambda value, dtype: Access.constant(torch.tensor(value, dtype=dtype)))
        self.rules = {node: self._rule(node) for node in module.graph.nodes if node.op == "call_function"}
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self.values[node] = Access.like(node.meta["val"])
                self.inputs.append(self.values[node])
            elif node.op == "get_attr":
                self.values[node] = Access.constant(getattr(module, node.target))
            elif node.op == "output":
                self.output = self.stored(node.all_input_nodes[0])
            elif not is_view(node):
                self.values[node] = (self.rules[node] or self._call_torch)(node)
                if isinstance(self.values[node], Formula) and self._is_worth_storing(node):
                    self.stored(node)

    def value(self, node: Node) -> Expression:
        if not is_view(node):
            return self.values[node]
        base, view = _as_view(node)
        if node.target is not aten.as_strided.default:
            try:
                return viewed(self.value(base), view)
            except RuntimeError:  # it merges axes that some operand keeps apart
                pass
        return self.stored(node)

    def stored(self, node: Node) -> Access:
        """The value in memory, with the strides that it had in the trace."""
        if is_view(node):
            base, view = _as_view(node)
            return self.stored(base).viewed(view)
        value, like = self.values[node], node.meta["val"]
        if not (isinstance(value, Access) and value.has_layout_of(like)):
            self.values[node] = Access.like(like)
            self._copy(self.values[node], value)
        return self.values[node]

    def _rule(self, node: Node) -> Callable[[Node], Any] | None:
        """How to compute the node inside loops, if that is possible."""
        if formula_of(node):
            return self._elementwise
        result, operation = node.meta.get("val"), getattr(node.target, "overloadpacket", None)
        if not (isinstance(result, Tensor) and result.dtype in (torch.float32, torch.float64) and result.numel()):
            return None
        if operation in FILLS:
            return self._fill
        if operation is aten.arange:
            return lambda node: Access.constant(node.target(*node.args, **node.kwargs))
        operands = [operand.meta["val"] for operand in node.all_input_nodes]
        if not all(isinstance(x, Tensor) and x.dtype == result.dtype and x.numel() for x in operands):
            return None
        if operation in (aten.mm, aten.bmm):
            is_small = math.prod(result.shape[-2:]) * operands[0].shape[-1] <= SMALL_PRODUCT
            return self._product if is_small or 1 in (*result.shape[-2:], operands[0].shape[-1]) else None
        if operation is aten.constant_pad_nd:
            return self._embed if min(node.args[1]) >= 0 and not any(node.args[2:]) else None
        return {
            aten.sum: self._reduce,
            aten.mean: self._reduce,
            aten.cat: self._join,
            aten.stack: self._join,
            aten.slice_backward: self._embed,
            aten.select_backward: self._embed,
        }.get(operation)

    def _is_worth_storing(self, node: Node) -> bool:
        value, size = self.values[node], node.meta["val"].numel()
        readers, operands = _readers(node), list(reads(value))
        if len(operands) > MOST_READS or not all(self.rules.get(reader) for reader in readers):
            return True
        if value.dtype == torch.bool:  # loops that mix bytes with floats vectorise badly
            return False
        if any(self.rules[reader] == self._product or reader.meta["val"].numel() > 4 * size for reader in readers):
            return True
        is_cheap = len({access for access in operands if access.n_distinct == size}) <= 1 and not _is_costly(value)
        return len(readers) > 1 and not is_cheap

    def _elementwise(self, node: Node) -> Expression:
        template, operands, number_type = cast(Elementwise, formula_of(node))
        result = node.meta["val"]
        values = [self.value(x) if isinstance(x, torch.fx.Node) else self.scalar(x, number_type) for x in operands]
        values = [x if shape_of(x) == result.shape else viewed(x, lambda t: t.expand(result.shape)) for x in values]
        if template == "{0}" and values[0].dtype == result.dtype:
            return values[0]
        return Formula(template, result.dtype, tuple(values))

    def _fill(self, node: Node) -> Expression:
        result, number = node.meta["val"], FILLS[node.target.overloadpacket](node.args)
        return self.scalar(number, result.dtype).viewed(lambda x: x.expand(result.shape))

    def _reduce(self, node: Node) -> Expression:
        source, axes = (*node.args, None)[:2]
        terms, result = self.value(source), node.meta["val"]
        shape = shape_of(terms)
        axes = [axis % len(shape) for axis in axes or range(len(shape))] if shape else []
        total = viewed(self._sum(terms, axes), lambda x: x.view(result.shape))
        if node.target.overloadpacket is aten.sum:
            return total
        count = self.scalar(math.prod(shape) // result.numel(), result.dtype).viewed(lambda x: x.expand(result.shape))
        return Formula("{0} / {1}", result.dtype, (total, count))

    def _product(self, node: Node) -> Expression:
        (left, right), result = node.args, node.meta["val"]
        shape = (*left.meta["val"].shape, result.shape[-1])
        factors = (
            viewed(self.value(left), lambda x: x.unsqueeze(-1).expand(shape)),
            viewed(self.value(right), lambda x: x.unsqueeze(-3).expand(shape)),
        )
        return viewed(self._sum(Formula("{0} * {1}", result.dtype, factors), [len(shape) - 2]), lambda x: x.squeeze(-2))

    def _sum(self, terms: Expression, axes: Sequence[int]) -> Expression:
        """The summed axes are kept, with size 1."""
        shape = shape_of(terms)
        count = math.prod(shape[axis] for axis in axes)
        if count <= MOST_TERMS_TO_UNROLL:
            choices = [[slice(i, i + 1) for i in range(n)] if a in axes else [slice(n)] for a, n in enumerate(shape)]
            each = tuple(viewed(terms, operator.itemgetter(index)) for index in product(*choices))
            return Formula(" + ".join(f"{{{i}}}" for i in range(count)), terms.dtype, each) if count > 1 else terms

        order = memory_order(max(reads(terms), key=lambda access: access.n_distinct))
        inner = [axis for axis in order[1:] if axis in axes]
        if count > MOST_TERMS_IN_ONE_SUM and inner and order[0] in axes:
            return self._sum(self._sum(terms, inner), order[:1])
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        layout = [axis for axis, size in enumerate(shape) if size == 1] + order
        total = Access.like(torch.empty_permuted(kept, layout, dtype=terms.dtype, device="meta"))
        self.schedule.assign(total.viewed(lambda x: x.expand(shape)), terms, order, is_sum=True)
        return total

    def _join(self, node: Node) -> Access:
        pieces, axis = node.args[0], (*node.args, 0)[1]
        whole, start = Access.like(node.meta["val"]), 0
        for piece in pieces:
            value = self.value(piece)
            if node.target is aten.stack.default:
                value = viewed(value, operator.methodcaller("unsqueeze", axis))
            length = shape_of(value)[axis]
            self._copy(whole.viewed(operator.methodcaller("narrow", axis, start, length)), value)
            start += length
        return whole

    def _embed(self, node: Node) -> Access:
        """Place a tensor inside a larger one that is otherwise zero."""
        value, whole = self.value(node.args[0]), Access.like(node.meta["val"])
        if node.target is aten.constant_pad_nd.default:
            starts = [*node.args[1][::2], *[0] * len(whole.shape)][: len(whole.shape)][::-1]
            index = tuple(slice(start, start + size) for start, size in zip(starts, shape_of(value), strict=True))
            part = whole.viewed(lambda x: x[index])
        else:
            view = aten.slice.Tensor if node.target is aten.slice_backward.default else aten.select.int
            part = whole.viewed(lambda x: view(x, *node.args[2:]))
        self.schedule.add(Kernel([], [whole], "zero", [whole.buffer.size * whole.dtype.itemsize]))
        self._copy(part, value)
        return whole

    def _copy(self, target: Access, value: Expression) -> None:
        self.schedule.assign(target, value, memory_order(target))

    def _call_torch(self, node: Node) -> Any:
        function: Any = node.target
        if function is operator.getitem:
            return self.values[node.all_input_nodes[0]][node.args[1]]
        args, kwargs = map_arg((node.args, node.kwargs), cast(Any, self.stored))
        results = tree_map_only(Tensor, Access.like, node.meta["val"])
        if function in STEPS:
            self.schedule.add(STEPS[function](results, *args))
        else:
            kernel = thin_product_step(results, *args) if function is aten.mm.default else None
            self.schedule.add(kernel or _torch_call(function, args, kwargs, results))
        return results


def _torch_call(function: Any, args: Any, kwargs: Any, results: Any) -> TorchCall:
    def accesses(tree: Any) -> list[Any]:
        return tree_leaves(tree, is_leaf=lambda x: isinstance(x, Access))

    def bind(tensor_of: Callable[[Access], Tensor]) -> Callable[[], object]:
        operands, options, outs = tree_map_only(
            Access, tensor_of, (args, kwargs, results), is_leaf=lambda x: isinstance(x, Access)
        )
        if function in (aten.mm.default, aten.bmm.default):
            return functools.partial(function.overloadpacket.out, *operands, **options, out=outs)

        def call() -> None:
            # These count from the start of their operand's storage, which here is the whole block of memory.
            own = [operands[0].clone(), *operands[1:]] if function.__name__.startswith("as_strided") else operands
            values = function(*own, **options)
            for out, value in [(outs, values)] if isinstance(outs, Tensor) else zip(outs, values, strict=True):
                if out is not None:
                    out.copy_(value)

        return call

    inputs, outputs = ([x for x in accesses(tree) if isinstance(x, Access)] for tree in ((args, kwargs), results))
    return TorchCall(inputs, outputs, bind)


def _as_view(node: Node) -> tuple[Node, Callable[[Tensor], Tensor]]:
    """The node that this one is a view of, and how."""
    source = node.all_input_nodes[0]
    if node.target is operator.getitem:
        base, split = _as_view(source)
        return base, lambda x: split(x)[node.args[1]]
    return source, lambda x: node.target(x, *node.args[1:], **node.kwargs)


def _readers(node: Node) -> list[Node]:
    return [reader for user in node.users for reader in (_readers(user) if is_view(user) else [user])]


def _is_costly(value: Expression) -> bool:
    return isinstance(value, Formula) and (value.template in COSTLY or any(map(_is_costly, value.operands)))
