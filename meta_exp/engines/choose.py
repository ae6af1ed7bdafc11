"""Turning the `engine` key into an engine."""

import torch

from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.engines.compiled import CompiledEngine
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.toolchain import CompileError
from meta_exp.engines.workload import Workload
from meta_exp.errors import UsageError
from meta_exp.ranges import QueryNorm

SECONDS_WORTH_COMPILING = 150


def choose_engine(
    name: str,
    algorithm: Algorithm,
    example: Episode,
    query_norm: QueryNorm,
    steps: int,
    chunk_size: int | None,
) -> tuple[Engine, str]:
    """The engine for `steps` meta-batches like `example`, and the reason for it in a few words."""
    loop, vmap = Engine(algorithm, chunk_size), VmapEngine(algorithm, chunk_size)
    if name == "loop":
        return loop, "as asked"
    with Workload() as work:
        loop.meta_gradient(example.select(slice(1)), query_norm)
    obstacle = _obstacle(vmap, example.select(slice(2)), query_norm, RuntimeError)
    if name == "vmap":
        if obstacle:
            raise UsageError(f"engine: vmap can't batch this learner ({obstacle}). Use engine=loop.")
        return vmap, "as asked"

    on_cpu = example.task.device.type == "cpu"
    if obstacle:
        eager, reason = loop, f"vmap can't batch this learner: {obstacle}"
    elif on_cpu and not work.fits_cache:
        eager, reason = loop, "tasks are too large to gain from batching"
    else:
        eager, reason = vmap, "tasks batch well"
    if name == "auto" and not (on_cpu and steps * work.eager_seconds(example.n_tasks) > SECONDS_WORTH_COMPILING):
        return eager, f"{reason}; compiling wouldn't pay"

    compiled = CompiledEngine(eager if work.is_tiny or not on_cpu else loop, evaluator=eager)
    obstacle = _obstacle(compiled, example, query_norm, CompileError) if steps else None
    if obstacle and name == "compile":
        raise UsageError(f"engine=compile: {obstacle}. Use engine=auto.")
    if obstacle:
        return eager, f"{reason}; not compiled, as {obstacle}"
    return compiled, "as asked" if name == "compile" else "the run is long enough to repay compiling"


def _obstacle(engine: Engine, episodes: Episode, query_norm: QueryNorm, kind: type[Exception]) -> str | None:
    try:
        engine.meta_gradient(episodes, query_norm)
    except torch.OutOfMemoryError:
        raise
    except kind as error:
        return str(error).splitlines()[0]
    return None
