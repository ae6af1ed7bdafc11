"""Torch's elementwise operations in C++. NaN passes through each as it does in torch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

aten = torch.ops.aten

_SLOW: dict[Any, str] = {
    aten.div: "{0} / {1}",
    aten.reciprocal: "1 / {0}",
    aten.sqrt: "root({0})",
    aten.rsqrt: "1 / root({0})",
    aten.sigmoid: "logistic({0})",
    aten.tanh: "hyperbolic_tangent({0})",
}
_TEMPLATES: dict[Any, str] = _SLOW | {
    aten.clone: "{0}",
    aten._to_copy: "{0}",
    aten.add: "{0} + {1}",
    aten.sub: "{0} - {1}",
    aten.rsub: "{1} - {0}",
    aten.mul: "{0} * {1}",
    aten.neg: "-{0}",
    aten.abs: "{0} < 0 ? -{0} : {0}",
    aten.maximum: "choose(({0} > {1}) | ({0} != {0}), {0}, {1})",
    aten.minimum: "choose(({0} < {1}) | ({0} != {0}), {0}, {1})",
    aten.relu: "{0} < 0 ? 0 : {0}",
    aten.threshold_backward: "{1} <= {2} ? 0 : {0}",
    aten.sigmoid_backward: "{0} * (1 - {1}) * {1}",
    aten.tanh_backward: "{0} * (1 - {1} * {1})",
    aten.where: "choose({0}, {1}, {2})",
    aten.masked_fill: "choose({1}, {2}, {0})",
    aten.eq: "{0} == {1}",
    aten.ne: "{0} != {1}",
    aten.lt: "{0} < {1}",
    aten.le: "{0} <= {1}",
    aten.gt: "{0} > {1}",
    aten.ge: "{0} >= {1}",
    aten.isnan: "{0} != {0}",
    aten.bitwise_and: "{0} & {1}",
    aten.bitwise_or: "{0} | {1}",
}
_POWERS = {1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}"}
_ABOUT_STORAGE = {"memory_format", "dtype", "layout", "device", "pin_memory"}  # the result shows these options

COSTLY = set(_SLOW.values())

# The number that fills the result, from the arguments.
FILLS: dict[Any, Callable[[tuple], float]] = {
    **dict.fromkeys([aten.zeros, aten.zeros_like, aten.new_zeros, aten.empty, aten.empty_like], lambda args: 0),
    **dict.fromkeys([aten.ones, aten.ones_like, aten.new_ones], lambda args: 1),
    **dict.fromkeys([aten.full, aten.full_like, aten.new_full, aten.scalar_tensor], lambda args: args[-1]),
}


class Elementwise(NamedTuple):
    template: str
    operands: tuple[Any, ...]  # nodes and numbers
    number_type: torch.dtype


def formula_of(node: Node) -> Elementwise | None:
    """None unless the operation is known, has no unusual option, and mixes only booleans and one type of float."""
    operation, operands = getattr(node.target, "overloadpacket", None), node.args
    template = _TEMPLATES.get(operation)
    if operation is aten.pow and not isinstance(operands[1], Node):
        template, operands = _POWERS.get(operands[1]), operands[:1]  # type: ignore[arg-type]
    if template is None or node.kwargs.keys() - _ABOUT_STORAGE or f"{{{len(operands) - 1}}}" not in template:
        return None
    tensors: list[Tensor] = [x.meta["val"] for x in (node, *node.all_input_nodes)]
    floats = {tensor.dtype for tensor in tensors} - {torch.bool}
    if floats in ({torch.float32}, {torch.float64}) or not (floats or set(operands) - set(node.all_input_nodes)):
        return Elementwise(template, operands, floats.pop() if floats else torch.bool)
    return None
