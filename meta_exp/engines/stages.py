"""Cutting a traced graph at its inner steps.

Most steps come out as the same stage, which is compiled once, so compile time doesn't grow with their number.
The cuts also say what to recompute: whatever one step leaves for the backward pass and not for the next step.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node, map_arg

from meta_exp.engines.tracing import END_OF_STEP

Runner = Callable[[list[Tensor]], Sequence[Tensor]]

# Each stage costs seconds to compile, whatever its size, and the first and last steps are unlike the others.
FEWEST_STEPS_TO_CUT = 3


class Stage:
    """Computes `outputs` from `inputs` by way of `members`. All are nodes of the whole graph."""

    def __init__(self, members: list[Node], outputs: list[Node]) -> None:
        inside = set(members)
        self.members, self.outputs = members, outputs
        self.inputs = list({n: None for member in members for n in member.all_input_nodes if n not in inside})

    @cached_property
    def graph(self) -> Graph:
        """Nodes are named by position, so that equal stages read the same."""
        graph = Graph()
        copies = {node: graph.placeholder(f"x{i}") for i, node in enumerate(self.inputs)}
        for i, node in enumerate(self.members):
            args, kwargs = map_arg((node.args, node.kwargs), copies.__getitem__)
            copies[node] = graph.create_node(node.op, node.target, args, kwargs, name=f"y{i}")
        graph.output(tuple(copies[node] for node in self.outputs))
        return graph

    @cached_property
    def description(self) -> str:
        """Everything that compiled code depends on."""
        layouts = [(x.shape, x.stride(), x.dtype, x.device) for x in self._values()]
        return f"{layouts}\n{self.graph.python_code('self').src}"

    def module(self) -> GraphModule:
        return GraphModule({}, self.graph)

    def example_inputs(self) -> tuple[Tensor, ...]:
        return tuple(_blank(x) for x in self._values())

    def _values(self) -> list[Tensor]:
        return [node.meta["val"] for node in self.inputs]


class Program:
    """A traced function, as stages that run one after another."""

    def __init__(self, traced: GraphModule, recompute: bool = False) -> None:
        nodes = list(traced.graph.nodes)
        self.arguments = [node for node in nodes if node.op == "placeholder"]
        self.constants = {node: getattr(traced, str(node.target)) for node in nodes if node.op == "get_attr"}
        self.result = nodes[-1].all_input_nodes[0]
        self.stages = _cut(nodes, self.result, recompute)
        self.is_random = any(_is_random(node) for stage in self.stages for node in stage.members)
        self.distinct_stages = {stage.description: stage for stage in self.stages}

    def build(self, make_runner: Callable[[Stage], Runner]) -> Callable[[Sequence[Tensor]], Tensor]:
        runners = {description: make_runner(stage) for description, stage in self.distinct_stages.items()}
        last_reader = {node: stage for stage in self.stages for node in stage.inputs}
        plan = [
            (stage, runners[stage.description], [node for node in stage.inputs if last_reader[node] is stage])
            for stage in self.stages
        ]

        def run(arguments: Sequence[Tensor]) -> Tensor:
            values = dict(zip(self.arguments, arguments, strict=True)) | self.constants
            for stage, runner, spent in plan:
                values.update(zip(stage.outputs, runner([values[n] for n in stage.inputs]), strict=True))
                for node in spent:
                    del values[node]
            return values[self.result]

        return run


def _cut(nodes: list[Node], result: Node, recompute: bool) -> list[Stage]:
    steps = sum(node.target is END_OF_STEP and node.args == (True,) for node in nodes)
    position = {node: i for i, node in enumerate(nodes)}
    home: dict[Node, int] = {}
    last = 0
    for node in nodes:
        if node.target is END_OF_STEP:
            last += recompute or steps >= FEWEST_STEPS_TO_CUT
        elif node.op == "call_function":
            home[node] = last

    def is_carried(node: Node, step: int) -> bool:
        return any(is_carried(n, step) if _is_free(n) else home.get(n) == step + 1 for n in node.users)

    def is_computed_in(stage: int, node: Node) -> bool:
        if node not in home:
            return False
        if home[node] == stage or _is_free(node):
            return True
        return recompute and home[node] < steps and not _is_random(node) and not is_carried(node, home[node])

    # From the end backwards, each stage computes what later ones have asked of it. Dead code is never asked for.
    wanted: list[set[Node]] = [set() for _ in range(last)] + [{result}]
    stages = []
    for number in range(last, -1, -1):
        members, pending = set(wanted[number]), list(wanted[number])
        while pending:
            for node in set(pending.pop().all_input_nodes) - members:
                if is_computed_in(number, node):
                    members.add(node)
                    pending.append(node)
                elif node in home:
                    wanted[home[node]].add(node)
        if members:
            stages.append(Stage(*(sorted(group, key=position.__getitem__) for group in (members, wanted[number]))))
    return stages[::-1]


def _source(node: Node) -> Node:
    """The operation behind one of several results."""
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(_source(node).target, "tags", ())


def _is_free(node: Node) -> bool:
    """Views and constants are made again wherever they are read, so only whole tensors pass between stages."""
    is_view = getattr(_source(node).target, "is_view", False)
    return is_view or not (node.all_input_nodes or _is_random(node))


def _blank(like: Tensor) -> Tensor:
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
