"""Times opening a folder of images, at first and from the cache, on generated files.

python benchmarks/folders.py 60000 600000
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from PIL import Image

from meta_exp import Shape, training_tasks
from meta_exp.data import Folder

IMAGES_PER_CLASS = 600


def write_images(root: Path, count: int) -> None:
    """Each class is hard links to one file, which keeps the disk small and the work the same."""
    for number in range(count // IMAGES_PER_CLASS):
        (root / str(number)).mkdir(parents=True)
        first = root / str(number) / "0.png"
        Image.fromarray(np.random.default_rng(number).integers(256, size=(32, 32, 3), dtype=np.uint8)).save(first)
        for copy in range(1, IMAGES_PER_CLASS):
            first.with_name(f"{copy}.png").hardlink_to(first)


def open_and_sample(root: Path) -> str:
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    training_tasks(Folder(str(root)), Shape(5, 1, 5), 1, seed=0, step=0)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{time.perf_counter() - started:.1f} s, {grown / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", type=int, nargs="+")
    counts = parser.parse_args().counts
    print("| images | first time | from the cache |\n|---|---|---|")
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["META_EXP_CACHE"] = f"{scratch}/cache"
            write_images(root := Path(scratch) / "images", count)
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
                print(f"| {count:,} | {' | '.join(process.map(open_and_sample, [root, root]))} |", flush=True)


if __name__ == "__main__":
    main()
