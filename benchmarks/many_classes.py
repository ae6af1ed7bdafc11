"""The CPU time of meta-predict on one thread, without its imports, as the number of classes grows.

python benchmarks/many_classes.py [CLASSES ...]

An untrained ProtoNet gets vectors of 64 numbers: 5 support examples of each class, or 2 to 8, and one query of each.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import meta_exp
from meta_exp.inference.job import predict
from meta_exp.inference.options import Options

FEATURES = 64


def save_classes(file: str, sizes: np.ndarray) -> None:
    means = np.random.default_rng(0).normal(size=(len(sizes), FEATURES))
    y = np.arange(len(sizes)).repeat(sizes)
    np.savez(file, x=means[y] + np.random.default_rng(len(y)).normal(size=(len(y), FEATURES)), y=y)


def seconds_for(sizes: np.ndarray) -> float:
    save_classes("support.npz", sizes)
    save_classes("query.npz", np.ones_like(sizes))
    start = time.process_time()
    predict(Options(checkpoint=Path("run"), support=Path("support.npz"), query=Path("query.npz"), device="cpu"))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("classes", type=int, nargs="*", default=[500, 1000, 2000, 4000])
    counts = parser.parse_args().classes
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        save_classes("train.npz", np.full(60, 20))
        keys = "dataset=arrays dataset.path=train.npz algorithm=protonet steps=0 stage=train val_tasks=20 logger=none"
        meta_exp.run([*keys.split(), "engine=loop", "figures=none", "hydra.run.dir=run"])
        torch.set_num_threads(1)
        seconds_for(np.full(2, 2))  # This imports what the command needs.
        times = [(n, seconds_for(np.full(n, 5)), seconds_for(2 + np.arange(n) % 7)) for n in counts]
        os.chdir(Path(folder).parent)
    print(f"{'classes':>8}{'equal':>10}{'unequal':>10}")
    for n, equal, unequal in times:
        print(f"{n:8,}{equal:8.1f} s{unequal:8.1f} s")


if __name__ == "__main__":
    main()
