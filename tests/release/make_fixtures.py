"""Makes the fixtures in b6ccb6e/ with the first release, so that the tests beside it hold us to that release.

    git worktree add /tmp/first-release b6ccb6e
    PYTHONPATH=/tmp/first-release python tests/release/make_fixtures.py

Don't run it with a later version: the fixtures stand for what users have on their disks.
"""

import csv
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

HERE = Path(__file__).resolve().parent / "b6ccb6e"
WORK = Path("/tmp/fixtures")  # Runs store absolute paths, so they are made in a place that says nothing.

BRIEF = "steps=4 val_every=2 val_tasks=4 test_tasks=6 meta_batch_size=2 log_every=2 figures=none logger=none"
PHOTOS = f"dataset=folder dataset.path=photos learner.width=4 n_query=2 train_n_query=2 {BRIEF}"
SINUSOID = f"dataset=sinusoid learner.hidden=[8,8] n_query=10 {BRIEF}"
RUNS = {
    "maml": f"algorithm=maml {PHOTOS}",
    "lstm": f"algorithm=lstm algorithm.inner_steps=2 {PHOTOS}",
    "matching": f"algorithm=matching algorithm.full_context=true {PHOTOS}",
}
SWEEP = f"-m {SINUSOID} algorithm.inner_lr=0.001,0.004 seed=0,1 hydra.sweep.dir=sweep"
SEARCH = f"{SINUSOID} experiment=optuna hydra.sweeper.n_trials=3 hydra.sweeper.sampler.seed=0 hydra.sweep.dir=search"
SEARCH += " algorithm.inner_lr=interval(0.001,0.004)"

# meta-train, which gets SIGTERM during the third meta-step of the n-th run that it starts.
INTERRUPTED = """
import os, pathlib, signal, sys
from meta_exp import train
from meta_exp.training import stopping, supervised

command, folder, n = os.getpid(), pathlib.Path(sys.argv.pop(1)), int(sys.argv.pop(1))
meta_step = supervised.SupervisedModule.meta_step

def signalling(module, step):
    if step == 2 and len(list(folder.rglob("config.yaml"))) == n:
        os.kill(command, signal.SIGTERM)
        stopping.requested.wait()
    return meta_step(module, step)

supervised.SupervisedModule.meta_step = signalling
train.main()
"""


def write_images(root, classes, each):
    """Each class is a pattern with noise. The pixels come from hashes, so no library's version can change them."""

    def noise(name):
        return np.frombuffer(hashlib.shake_128(name.encode()).digest(16 * 16 * 3), np.uint8).reshape(16, 16, 3)

    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(each):
            pixels = noise(name) // 4 * 3 + noise(f"{root.name} {name} {number}") // 4
            Image.fromarray(pixels).save(root / name / f"{number}.png")


def write_inputs():
    write_images(Path("photos"), [f"class{number:02}" for number in range(15)], each=4)
    for folder in ("support", "query"):
        write_images(Path(folder), ["ant", "bee", "cat"], each=2)


def outcome(folder):
    """What a run computed, without its timings."""
    results = json.loads(Path(folder, "results.json").read_text())
    metrics = Path(folder, "metrics.jsonl")
    rows = map(json.loads, metrics.read_text().splitlines() if metrics.exists() else [])
    losses = [row["loss"] for row in rows if row["split"] == "train"]
    return {key: results[key] for key in ("status", "steps_done", "val", "test")} | {"losses": losses}


def outcomes(sweep):
    return {file.parent.name: outcome(file.parent) for file in sorted(Path(sweep).glob("*/results.json"))}


def read_table(file):
    with Path(file).open(encoding="utf-8-sig", newline="") as text:
        return list(csv.DictReader(text))


def python(*arguments, code=0):
    environment = os.environ | {"META_EXP_CACHE": str(WORK / "cache"), "OMP_NUM_THREADS": "1"}
    assert subprocess.run([sys.executable, *arguments], env=environment).returncode == code


def meta_train(command):
    python("-m", "meta_exp.train", *command.split())


def main():
    WORK.mkdir()
    os.chdir(WORK)
    write_inputs()
    for name, command in RUNS.items():
        meta_train(f"{command} hydra.run.dir={name}")
    python("-c", INTERRUPTED, "interrupted", "1", *SINUSOID.split(), "hydra.run.dir=interrupted", code=130)
    python("-c", INTERRUPTED, "sweep", "3", *SWEEP.split(), code=130)
    python("-c", INTERRUPTED, "search", "2", *SEARCH.split(), code=130)
    folders = [*RUNS, "interrupted", "sweep", "search"]
    for folder in folders:
        shutil.copytree(folder, Path("stored", folder), ignore=shutil.ignore_patterns(".lock", "multirun.yaml"))
    shutil.make_archive(str(HERE / "stored"), "zip", "stored")

    python("-m", "meta_exp.report.cli", *RUNS, "interrupted", "sweep", "--markdown", "report.md")
    expected = {"report": Path("report.md").read_text(encoding="utf-8")}
    for name in RUNS:
        python("-m", "meta_exp.predict", f"checkpoint={name}", "support=support", "query=query")
        meta_train(f"stage=test checkpoint={name} k_shot=2 hydra.run.dir={name}-tested")
        meta_train(f"resume={name} steps=6")
        tested, predicted = outcome(f"{name}-tested"), read_table("predictions.csv")
        expected[name] = {"predicted": predicted, "tested": tested, "resumed": outcome(name)}
    for name in ("interrupted", "sweep", "search"):
        meta_train(f"resume={name}")
    expected |= {"interrupted": outcome("interrupted"), "sweep": outcomes("sweep"), "search": outcomes("search")}
    expected["summary"] = read_table("sweep/summary.csv")
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
