"""The steps of a program in their order, with neighbouring loops over the same elements fused into one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from meta_exp.engines.cpu.expressions import Access, Buffer, Expression, map_reads, reads

# How many steps back a loop is looked for. Results that are made much earlier than needed leave the cache.
FUSION_WINDOW = 12


class Assignment(NamedTuple):
    """`target = value`, or `target += value` for a sum, whose target has stride 0 along the summed axes."""

    target: Access
    value: Expression
    is_sum: bool


@dataclass
class Step:
    inputs: list[Access]
    outputs: list[Access]


@dataclass
class Loop(Step):
    assignments: list[Assignment]


@dataclass
class Kernel(Step):
    """A function of kernels.h. It takes the inputs, the outputs and `numbers`, and has `jobs` independent parts."""

    name: str
    numbers: Sequence[int]
    jobs: int = 1


@dataclass
class TorchCall(Step):
    """`bind(tensor_of)` is the call, for one copy of the program's memory."""

    bind: Callable[[Callable[[Access], Tensor]], Callable[[], object]]


class Schedule:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, step: Step) -> None:
        self.steps.append(step)

    def assign(self, target: Access, value: Expression, axes: Sequence[int], is_sum: bool = False) -> None:
        """Loop over `axes`, the outermost first."""
        assignment = Assignment(target.along(axes), map_reads(value, lambda access: access.along(axes)), is_sum)
        inputs = list(reads(assignment.value))
        loop = self._loop_to_join(assignment.target, inputs)
        if loop is None:
            self.add(loop := Loop([], [], []))
        loop.inputs += inputs
        loop.outputs.append(assignment.target)
        loop.assignments.append(assignment)

    def _loop_to_join(self, target: Access, inputs: list[Access]) -> Loop | None:
        for step in reversed(self.steps[-FUSION_WINDOW:]):
            written = {access.buffer for access in step.outputs}
            awaited = {access for access in inputs if access.buffer in written}
            if isinstance(step, Loop) and step.outputs[0].shape == target.shape:
                # Within a loop, only the element that has just been computed can be read.
                ready = {assignment.target for assignment in step.assignments if not assignment.is_sum}
                return step if awaited <= ready else None
            if awaited or target.buffer in written:
                break
        return None


def buffers_of(step: Step) -> list[Buffer]:
    return list(dict.fromkeys(access.buffer for access in step.inputs + step.outputs))
