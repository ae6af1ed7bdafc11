"""Times opening a folder of generated JPEG files, and the part of that which is the search for copies.

python benchmarks/folders.py 60000 600000
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

from meta_exp import Shape, training_tasks
from meta_exp.data import Folder

IMAGES_PER_CLASS, COPY_EVERY = 600, 100


def write_images(root: Path, count: int) -> None:
    """Smooth random pictures of 32 pixels. One in a hundred is the one before it, saved again at a lower quality."""
    random = np.random.default_rng(0)
    for number in range(count):
        if not (is_copy := number % COPY_EVERY == 1):
            image = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).resize((32, 32))
        (folder := root / str(number // IMAGES_PER_CLASS)).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{number}.jpg", quality=70 if is_copy else 90)


def open_and_sample(root: Path, cache: Path, finds_copies: bool) -> tuple[float, float, int]:
    """The seconds of processor time, the extra MiB of memory, and the number of copies that were found."""
    os.environ["META_EXP_CACHE"] = str(cache)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    with ExitStack() as patches:
        if not finds_copies:
            patches.enter_context(patch("meta_exp.data.images.preprocessing.hash_bytes", lambda data: 0))
            patches.enter_context(patch("meta_exp.data.images.store.unify_copies", lambda *given: given[2]))
            patches.enter_context(patch.object(Folder, "equal_by_chance", True))
        training_tasks(source := Folder(str(root)), Shape(5, 1, 5), 1, seed=0, step=0)
    seconds, grown = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return seconds, grown / 1024, len(source.images) - len(source.sampler.order)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("counts", type=int, nargs="+")
    counts = parser.parse_args().counts
    print("| images | first time | the search for copies adds | copies found | from the cache |\n" + "|---" * 5 + "|")
    for count in counts:
        with tempfile.TemporaryDirectory() as scratch:
            root, plain, cache = (Path(scratch, name) for name in ("images", "plain", "cache"))
            write_images(root, count)
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as process:
                without, first, again = process.map(
                    open_and_sample, [root] * 3, [plain, cache, cache], [False, True, True]
                )
        times = [f"{seconds:.1f} s, {memory:.0f} MiB" for seconds, memory, _ in (first, again)]
        found = f"{first[2]:,} of {len(range(1, count, COPY_EVERY)):,}"
        print(f"| {count:,} | {times[0]} | {first[0] / without[0] - 1:.0%} | {found} | {times[1]} |", flush=True)


if __name__ == "__main__":
    main()
