"""Running a schedule: one library of its functions, and for each task in progress one block of memory."""

import ctypes
import math
import mmap
from bisect import insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule

from meta_exp.engines.cpu.expressions import Access, Buffer
from meta_exp.engines.cpu.lowering import Lowering
from meta_exp.engines.cpu.schedule import Kernel, Loop, Step, TorchCall, buffers_of
from meta_exp.engines.cpu.source import LoopSource
from meta_exp.engines.cpu.toolchain import load_library

CACHE_LINE = 64


class Call(NamedTuple):
    """`function` is the text of a generated one, or the name of one in kernels.h."""

    function: str
    operands: list[Access | int]
    jobs: int


class Program:
    def __init__(self, module: GraphModule) -> None:
        lowering = Lowering(module)
        self.inputs, self.output, steps = lowering.inputs, lowering.output, lowering.schedule.steps
        last_use = {buffer: number for number, step in enumerate(steps) for buffer in buffers_of(step)}
        last_use |= {access.buffer: len(steps) for access in (*self.inputs, self.output)}

        self.calls: list[Call | TorchCall] = []
        self.memory = Memory()
        self.memory.reserve([access.buffer for access in self.inputs])
        for number, step in enumerate(steps):
            later = {buffer for buffer in buffers_of(step) if last_use[buffer] > number}
            for call in _calls(step, later):
                self.calls.append(call)
                accesses = call.operands if isinstance(call, Call) else call.outputs
                self.memory.reserve([access.buffer for access in accesses if isinstance(access, Access)])
            self.memory.release(set(buffers_of(step)) - later)

        arities = {call.function: len(call.operands) for call in self.calls if isinstance(call, Call)}
        self.library = load_library("\n".join(_export(i, *entry) for i, entry in enumerate(sorted(arities.items()))))
        self.functions = {function: _address(self.library[f"call{i}"]) for i, function in enumerate(sorted(arities))}


class Instance:
    """A program in a block of memory. Fill `inputs`, call `run_side_by_side`, and read `output`."""

    def __init__(self, program: Program, block: Tensor) -> None:
        self.program, self.block = program, block
        self.inputs, self.output = [self._tensor(access) for access in program.inputs], self._tensor(program.output)
        self.tables: list[ctypes.Array] = []
        self.actions: list[ctypes.Array | Callable[[], object]] = []  # a table of native calls, or one call of torch
        for is_native, calls in groupby(program.calls, lambda call: isinstance(call, Call)):
            if is_native:
                self.actions.append(self.table_of(list(calls)))  # type: ignore[arg-type]
            else:
                self.actions += [call.bind(self._tensor) for call in calls]  # type: ignore[union-attr]

    def table_of(self, calls: Sequence[Call]) -> ctypes.Array:
        rows = []
        for function, operands, jobs in calls:
            table = self._table([self._pointer(x) if isinstance(x, Access) else x for x in operands])
            rows += [self.program.functions[function], ctypes.addressof(table), jobs]
        return self._table(rows)

    def _table(self, numbers: list[int]) -> ctypes.Array:
        self.tables.append((ctypes.c_int64 * len(numbers))(*numbers))
        return self.tables[-1]

    def _pointer(self, access: Access) -> int:
        return self._flat(access.buffer).data_ptr() + access.offset * access.dtype.itemsize

    def _tensor(self, access: Access) -> Tensor:
        return self._flat(access.buffer)[access.offset :].as_strided(access.shape, access.strides)

    def _flat(self, buffer: Buffer) -> Tensor:
        if buffer.constant is not None:
            return buffer.constant
        start = self.program.memory.starts[buffer]
        return self.block[start : start + buffer.size * buffer.dtype.itemsize].view(buffer.dtype)


def run_side_by_side(program: Program, instances: Sequence[Instance]) -> None:
    for actions in zip(*(instance.actions for instance in instances), strict=True):
        if isinstance(actions[0], ctypes.Array):
            run_tables(program, actions)
        else:
            for action in actions:
                action()


def run_tables(program: Program, tables: Sequence[ctypes.Array]) -> None:
    sizes = map(ctypes.c_int64, (len(tables), len(tables[0]) // len(Call._fields), torch.get_num_threads()))
    program.library.run((ctypes.c_void_p * len(tables))(*map(ctypes.addressof, tables)), *sizes, _parallel_for())


@cache
def _parallel_for() -> object:
    return ctypes.CDLL(torch._C.__file__).torch_parallel_for


class Workspace:
    """The memory of one task in progress. All programs share it, so it is as large as the largest needs."""

    def __init__(self) -> None:
        self.block, self.instances = torch.empty(0), dict[Program, Instance]()

    def instance_of(self, program: Program) -> Instance:
        if program.memory.size > len(self.block):
            self.block, self.instances = _allocate(program.memory.size), {}
        if program not in self.instances:
            self.instances[program] = Instance(program, self.block)
        return self.instances[program]


class Memory:
    """Gives each buffer the lowest place that is free, which is also the likeliest to be in the cache."""

    def __init__(self) -> None:
        self.starts: dict[Buffer, int] = {}
        self.size = 0
        self.taken: list[tuple[int, int]] = []

    def reserve(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            if buffer.constant is None and buffer not in self.starts:
                start, length = 0, _length(buffer)
                for begin, end in self.taken:
                    if start + length <= begin:
                        break
                    start = end
                self.starts[buffer], self.size = start, max(self.size, start + length)
                insort(self.taken, (start, start + length))

    def release(self, buffers: set[Buffer]) -> None:
        for buffer in buffers & self.starts.keys():
            self.taken.remove((self.starts[buffer], self.starts[buffer] + _length(buffer)))


def _allocate(size: int) -> Tensor:
    """Asks for huge pages, as walking large maps a small page at a time is slow, above all in a virtual machine."""
    block = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Only Linux has them, and it may have them switched off.
        block.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(block, dtype=torch.uint8)


def _length(buffer: Buffer) -> int:
    return CACHE_LINE * max(1, math.ceil(buffer.size * buffer.dtype.itemsize / CACHE_LINE))


def _calls(step: Step, needed_later: set[Buffer]) -> Iterator[Call | TorchCall]:
    if isinstance(step, Loop):
        for target in (assignment.target for assignment in step.assignments if assignment.is_sum):
            yield Call("zero", [target, target.buffer.size * target.dtype.itemsize], 1)
        source = LoopSource(step, needed_later)
        yield Call(source.text, list(source.pointers.values()), source.jobs)
    elif isinstance(step, Kernel):
        yield Call(step.name, [*step.inputs, *step.outputs, *step.numbers], step.jobs)
    elif isinstance(step, TorchCall):
        yield step


def _export(number: int, function: str, arity: int) -> str:
    is_generated = function.startswith("(")
    name = f"loop{number}" if is_generated else function
    operands = "".join(f", Operand{{operands[{i}]}}" for i in range(arity))
    return (f"static void {name}{function}\n" if is_generated else "") + (
        f'extern "C" void call{number}(int64_t begin, int64_t end, void** operands) {{ {name}(begin, end{operands}); }}'
    )


def _address(function: ctypes._CFuncPtr) -> int:  # type: ignore[name-defined]
    return ctypes.cast(function, ctypes.c_void_p).value or 0
