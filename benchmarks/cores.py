"""How a recipe's meta-step gains from cores: as timed on this machine, and as its serial share allows on larger ones.

python benchmarks/cores.py experiment=mini_imagenet_fast data_dir=data
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import torch
from speed import our_step

from meta_exp.config.compose import composer, resolve
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.engines.cpu.program import Call, Program, run_tables
from meta_exp.jobs.build import build_job

ROUNDS, STEPS = 5, 10


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def serial_share(step: Callable[[int], None]) -> tuple[float, Program]:
    """The share of a step that is spent outside compiled code, and the program that the step runs."""
    inside: dict[Program, float] = {}

    def timed(program: Program, tables: list) -> None:
        inside[program] = inside.get(program, 0) + seconds(partial(run_tables, program, tables))

    with patch("meta_exp.engines.cpu.program.run_tables", timed):
        whole = sum(seconds(partial(step, number)) for number in range(STEPS))
    ((program, compiled),) = inside.items()
    return 1 - compiled / whole, program


def calls_of(engine: CompiledEngine, program: Program) -> list[tuple[float, int]]:
    """The time of each call of one task's program on one thread, and the number of parts that threads could share.

    A call of torch has none, as the tasks make it one after another.
    """
    instance = engine.workspaces[0].instance_of(program)
    actions = [
        partial(run_tables, program, [instance.table_of([call])])
        if isinstance(call, Call)
        else call.bind(instance._tensor)
        for call in program.calls
    ]
    rounds = [[seconds(action) for action in actions] for _ in range(STEPS)]
    parts = [call.jobs if isinstance(call, Call) else 0 for call in program.calls]
    return list(zip(map(statistics.median, zip(*rounds, strict=True)), parts, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("overrides", nargs="+", help="as for meta-train")
    with composer() as configs:
        job = build_job(resolve(configs.compose([*parser.parse_args().overrides, "engine=compile", "logger=none"])))
    step, n_tasks = our_step(job), job.settings.meta_batch_size
    times: dict[int, list[float]] = {1: [], os.cpu_count() or 1: []}
    for _ in range(ROUNDS):  # They take turns, so that a busy neighbour slows both alike.
        for cores, own in times.items():
            torch.set_num_threads(cores)
            own += [seconds(lambda number=number: step(number)) for number in range(STEPS + 1)][1:]
    alone = statistics.median(times[1])
    for cores, own in times.items():
        print(
            f"{cores} cores, timed: {1000 * statistics.median(own):.1f} ms, {alone / statistics.median(own):.2f} times"
        )

    torch.set_num_threads(1)
    step(0)
    serial, program = serial_share(step)
    shared = [(spent, n_tasks * parts) for spent, parts in calls_of(job.module.engine, program) if parts]
    print(f"Sampling, the optimiser and all other calls of torch, counted as serial: {serial:.0%}")
    for cores in (2, 16):
        # A call that is timed alone takes longer than it does in a step, so these times serve only as weights.
        left = statistics.fmean([math.ceil(parts / cores) / parts for _, parts in shared], [each for each, _ in shared])
        print(f"{cores} cores, counted: {1 / (serial + (1 - serial) * left):.2f} times")


if __name__ == "__main__":
    main()
