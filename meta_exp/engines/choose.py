"""Turning the `engine` key into an engine."""

import torch

from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.errors import UsageError
from meta_exp.ranges import QueryNorm


def choose_engine(
    name: str,
    algorithm: Algorithm,
    example: Episode,
    query_norm: QueryNorm,
    steps: int,
    chunk_size: int | None,
) -> tuple[Engine, str]:
    """The engine for `steps` meta-batches like `example`, and the reason for it in a few words."""
    if name == "loop":
        return Engine(algorithm, chunk_size), "as asked"
    engine = VmapEngine(algorithm, chunk_size)
    try:
        engine.meta_gradient(example.select(slice(2)), query_norm)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        if name == "vmap":
            raise UsageError(f"engine: vmap can't batch this learner ({cause}). Use engine=loop.") from error
        return Engine(algorithm, chunk_size), f"vmap can't batch this learner: {cause}"
    return engine, "as asked" if name == "vmap" else "the learner batches over tasks"
