"""The CPU time of a meta-step on episodes of varied size, beside that on fixed episodes of their mean size.

python benchmarks/protocols.py [--algorithms maml protonet] [--protocols any_way_any_shot meta_dataset] [OVERRIDES]
"""

import argparse
import time

import numpy as np
import torch

from meta_exp.config.compose import composer, resolve
from meta_exp.core.padding import Size, bucket_for, real_size, resized
from meta_exp.data.images.store import ImageStore
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.splits import split_classes
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.jobs.build import Job, build_job

FIXED_STEPS = 3  # They all cost the same.
WORDS = "dataset=custom dataset._target_=protocols.RandomImages +dataset.side=28 meta_batch_size=4 logger=none"


class RandomImages(ImageTasks):
    """Every split has enough classes and examples for the protocols' largest tasks."""

    def __init__(self, side: int) -> None:
        counts = {str(number): 120 for number in range(150)}
        pixels = torch.randint(256, (sum(counts.values()), 1, side, side), dtype=torch.uint8)
        super().__init__(ImageStore(pixels, counts), split_classes(counts, 50, 50))


def build(overrides: list[str]) -> Job:
    with composer() as configs:
        return build_job(resolve(configs.compose([*WORDS.split(), *overrides])))


def time_steps(job: Job, steps: int) -> tuple[float, float, int]:
    """The CPU seconds of a whole meta-step, the seconds of compiling, and the number of compiled programs."""
    engine, optimizer = CompiledEngine(job.algorithm.train()), torch.optim.Adam(job.algorithm.parameters())
    engine.buckets, started = job.data.buckets("train"), time.perf_counter()
    task = job.data.training_batch(0).select(slice(1))
    needed = {bucket_for(size, engine.buckets) for size in sizes_of(job, steps)[0]} if engine.buckets else ()
    for bucket in sorted(needed, reverse=True):
        all_buckets, engine.buckets = engine.buckets, [bucket]
        engine.meta_gradient(resized(task, bucket), "batch")
        engine.buckets = all_buckets
    engine.meta_gradient(task, "batch")
    compiling, started = time.perf_counter() - started, time.process_time()
    for step in range(steps):
        engine.meta_gradient(job.data.training_batch(step), "batch")
        optimizer.step()
    return (time.process_time() - started) / steps, compiling, len(engine.recordings)


def sizes_of(job: Job, steps: int) -> tuple[list[Size], list[int]]:
    """The size and the ways of each task in the first meta-steps."""
    sizes, ways = [], []
    for batch in map(job.data.training_batch, range(steps)):
        sizes += [real_size(batch.select(number)) for number in range(batch.n_tasks)]
        ways += (batch.task >= 0).sum(dim=1).tolist()
    return sizes, ways


def nearest_fixed(support: float, queries: float, ways: float) -> list[str]:
    """The shape with about these ways whose numbers of examples come closest."""
    shapes = [(n, max(1, round(support / n)), max(1, round(queries / n))) for n in range(int(ways) - 1, int(ways) + 3)]
    n, k, q = min(shapes, key=lambda shape: abs(shape[0] * shape[1] - support) + abs(shape[0] * shape[2] - queries))
    return [f"n_way={n}", f"k_shot={k}", f"n_query={q}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algorithms", nargs="+", default=["maml", "protonet"])
    parser.add_argument("--protocols", nargs="+", default=["any_way_any_shot", "meta_dataset"])
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    print(
        "| method | protocol | support, queries | fixed shape | varied, ms | fixed, ms | ratio | sizes | compiling, s |"
    )
    for algorithm in options.algorithms:
        for protocol in options.protocols:
            words = [f"algorithm={algorithm}", *options.overrides]
            varied = build([*words, f"protocol={protocol}"])
            sizes, ways = sizes_of(varied, options.steps)
            support, queries = np.mean(sizes, axis=0)
            shape = nearest_fixed(support, queries, float(np.mean(ways)))
            own, compiling, programs = time_steps(varied, options.steps)
            fixed, _, _ = time_steps(build([*words, *shape]), FIXED_STEPS)
            print(
                f"| {algorithm} | {protocol} | {support:.0f}, {queries:.0f} | {' '.join(shape)} | {1000 * own:.0f} | "
                f"{1000 * fixed:.0f} | {own / fixed:.2f} | {programs} | {compiling:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
