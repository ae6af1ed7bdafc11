"""Runs rows of rows.yaml, and keeps each result in results/. An interrupted row continues where it stopped.

python benchmarks/reproduce.py sinusoid_maml omniglot_maml --machine "Apple M2"
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from results_page import RESULTS, Row, compose, read_rows, write_page

from meta_exp.base.files import write_json
from meta_exp.config.command import override
from meta_exp.evaluation.selection import flatten
from meta_exp.runs.folder import RunFolder

KEPT = ("status", "error", "metric", "seed", "steps_done", "engine", "hardware", "versions", "transductive", "findings")
LONG = ("per_task", "task_groups", "confusions")


def train(row: Row, seed: int, folder: RunFolder, data_dir: str, stage: str) -> dict[str, float]:
    """Returns the seconds that the run has taken from launch to result, over all its launches."""
    fresh = [*row.overrides, f"seed={seed}", override("data_dir", data_dir), override("hydra.run.dir", folder.path)]
    if folder.holds_run() and flatten(folder.read_config()) | {"stage": "all"} != compose(fresh):
        sys.exit(f"{folder.path} holds a run of another recipe. Move it away.")
    clock = folder.path.with_name(f"{folder.path.name}.seconds.json")
    spent = json.loads(clock.read_bytes()) if clock.exists() and folder.holds_run() else {"wall": 0, "processor": 0}
    if (
        folder.holds_run()
        and folder.read_results().status != "interrupted"
        and folder.read_config()["stage"] in (stage, "all")
    ):
        return spent
    arguments = [*([override("resume", folder.path)] if folder.holds_run() else fresh), f"stage={stage}"]
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "meta_exp.train", *arguments])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.kill(process.pid, signal.SIGTERM))
    _, _, usage = os.wait4(process.pid, 0)
    spent["wall"] += time.monotonic() - started
    spent["processor"] += usage.ru_utime + usage.ru_stime
    if folder.holds_run():
        write_json(clock, spent)
    if not folder.holds_run() or folder.read_results().status == "interrupted":
        sys.exit(f"{row.name} didn't finish.")
    return spent


def record(row: Row, folder: RunFolder, seconds: dict[str, float], machine: str) -> dict[str, Any]:
    results = folder.read_results().as_json()
    for finding in results["findings"]:  # Where the data lay says nothing to another reader.
        finding["message"] = finding["message"].replace(folder.read_config()["data_dir"], "data")
    scores = {split: results[split] for split in ("val", "test", "baseline")}
    return {
        "overrides": row.overrides,
        **{key: results[key] for key in KEPT},
        "machine": machine,
        "seconds": {clock: round(value) for clock, value in seconds.items()},
        **{split: score and {k: v for k, v in score.items() if k not in LONG} for split, score in scores.items()},
    }


def keep(new: dict[str, Any], file: Path) -> None:
    """A row keeps its first test score, because each further look at the test split would flatter it."""
    if file.exists() and json.loads(file.read_bytes())["test"]:
        print(f"{file} already has this row's score, and is left as it is.")
    else:
        write_json(file, new)


def main() -> None:
    rows = read_rows()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=rows, metavar="ROW", help=", ".join(rows))
    parser.add_argument("--machine", required=True, help="its processor or GPU, as the page is to name it")
    parser.add_argument("--data-dir", default="data")
    parser.add_argument("--runs", type=Path, default=Path("outputs/reproduce"), help="where the run folders go")
    parser.add_argument(
        "--stage", choices=("all", "train"), default="all", help="train stops before the meta-test, and records nothing"
    )
    arguments = parser.parse_args()
    for row in (rows[name] for name in arguments.rows):
        for seed in row.seeds:
            name = f"{row.name}-{seed}"
            folder = RunFolder(arguments.runs.resolve() / name)
            seconds = train(row, seed, folder, arguments.data_dir, arguments.stage)
            if arguments.stage == "all":
                keep(record(row, folder, seconds, arguments.machine), RESULTS / f"{name}.json")
    write_page()


if __name__ == "__main__":
    main()
