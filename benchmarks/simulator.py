"""Times a meta-step of reinforcement learning beside the bare simulator, for as many steps on as many processes.

python benchmarks/simulator.py cheetah_dir ant_dir
"""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

from meta_exp.config.compose import composer, resolve
from meta_exp.jobs.build import build_job
from meta_exp.rl.meta_step import MetaObjective

META_STEPS = 3


def bare_seconds(make_env: Callable[[], Any], steps: int, horizon: int, deviation: float) -> float:
    """Gymnasium's own environment, under the actions of an untrained policy."""
    env = make_env().unwrapped
    actions = np.random.default_rng(0).normal(0, deviation, (steps, *env.action_space.shape)).clip(-1, 1)
    started, left = time.perf_counter(), 0
    for action in actions:
        if not left:
            env.reset()
            left = horizon
        left = 0 if env.step(action)[2] else left - 1
    return time.perf_counter() - started


def measure(dataset: str) -> str:
    with composer() as configs:
        config = resolve(configs.compose([f"dataset={dataset}"]))
    job = build_job(config)
    family, method, lengths, times = job.source, job.algorithm, [], []
    explore = method.explore

    def counting(*arguments: Any) -> Any:
        attempts = list(explore(*arguments))
        lengths.append(sum(int(attempt.trajectories.lengths.sum()) for step in attempts for attempt in step))
        return attempts

    method.explore = counting
    for step in range(1 + META_STEPS):  # the first starts the workers
        started = time.perf_counter()
        attempts = job.module.explore(job.data.training_batch(step))
        MetaObjective(method, attempts).improve(config["meta_lr"])
        times.append(time.perf_counter() - started)
    family.close()
    steps, n = round(statistics.fmean(lengths[1:])), family.processes
    with ProcessPoolExecutor(n, get_context("spawn")) as pool:
        share = family.make_env, steps // n, family.horizon, config["learner"]["initial_std"]
        bare = max(job.result() for job in [pool.submit(bare_seconds, *share) for _ in range(n)])
    return f"| `{dataset}` | {steps:,} | {statistics.fmean(times[1:]):.2f} | {bare:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", choices=["cheetah_dir", "cheetah_vel", "ant_dir", "ant_vel"])
    datasets = parser.parse_args().datasets
    print("| `dataset` | simulator steps | meta-step, s | bare simulator, s |\n|---|---|---|---|")
    for dataset in datasets:
        print(measure(dataset), flush=True)


if __name__ == "__main__":
    main()
