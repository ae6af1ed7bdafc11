"""The wall time of four equal trials under `parallel=auto`, as a share of their time under `parallel=1`.

Each figure is a whole `meta-train` command, with its start-up, the winner's meta-test, its figures and the report.
Run it on a quiet machine. Further words replace those of the sweep:

python benchmarks/parallel.py [steps=4000]
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from joblib import cpu_count

from meta_exp.runs.folder import RunFolder

SWEEP = ["-m", "dataset=sinusoid", "engine=vmap", "steps=4000", "val_every=1000", "meta_lr=1e-3,2e-3,3e-3,4e-3"]


def timed(*words: str) -> tuple[float, list]:
    """The command's seconds, and the results of its trials. Each trial has one thread."""
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "meta_exp.train", *SWEEP, *words, f"hydra.sweep.dir={folder}"]
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"OMP_NUM_THREADS": "1"})
        seconds = time.perf_counter() - began
        return seconds, [RunFolder(file.parent).read_results() for file in sorted(Path(folder).glob("*/results.json"))]


def main() -> None:
    words = ["logger=none", *sys.argv[1:]]
    timed(*words, "steps=2", "meta_lr=1e-3")  # It fills the caches, so that neither command pays for that.
    (alone, first), (together, second) = (timed(*words, f"parallel={parallel}") for parallel in (1, "auto"))
    print(f"Each trial trains for {fmean(each.train_seconds for each in first):.0f} s.")
    print(
        f"parallel=1: {alone:.1f} s. parallel=auto on {cpu_count()} cores: {together:.1f} s, or {together / alone:.3f}."
    )
    if [(each.val, each.test) for each in first] != [(each.val, each.test) for each in second]:
        sys.exit("The scores differ.")
    print("The scores are the same to the last bit.")


if __name__ == "__main__":
    main()
