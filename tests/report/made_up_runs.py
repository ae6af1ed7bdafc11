"""Run folders in the format of docs/runs.md, with invented scores."""

import json
import zlib

import numpy as np
from PIL import Image
from scipy import stats

from meta_exp.base.files import write_json
from meta_exp.evaluation.selection import Run, group_into_cells
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import FORMAT

# A report refuses a config that lacks one of these, though no test looks at them.
OTHER_KEYS = {
    **{"n_query": 1, "train_n_way": 5, "train_k_shot": 1, "train_n_query": 1, "train_query_norm": "batch"},
    **{"meta_batch_size": 32, "optimizer": "adam", "schedule": "constant", "grad_clip": None, "grad_clip_by": "norm"},
    **{"adapt_layers": ["*"], "val_every": 200, "val_tasks": 100, "log_every": 10, "figures": "default"},
    **{"engine": "auto", "chunk_size": None, "recompute": False, "device.kind": "auto", "device.processes": 1},
    **{"logger": None, "checkpoint": None, "resume": None, "trust": False, "data_dir": "data"},
}


def evaluation(per_task, episodes="same", inner_steps=3):
    scores = np.array(per_task, dtype=float)
    finite = bool(np.isfinite(scores).all())
    mean = float(scores.mean()) if finite else None
    return {
        "mean": mean,
        "ci95": float(stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores)) if finite else None,
        "tasks": len(scores),
        "diverged": int(np.isnan(scores).sum()),
        "episodes": episodes,
        "per_step": [mean and mean * (1 - 0.8 * 0.1**step) for step in range(inner_steps)] + [mean],
        "other_norm": {"mean": mean and mean - 0.02, "ci95": 0.01},
        "per_task": list(per_task),
    }


def write_run(path, algorithm="maml", val=0.9, test=None, *, seed=0, steps=400, config=None, **results):
    """`test` is a list of scores by task, or an `evaluation`. `config` has dotted keys."""
    flat = {
        **OTHER_KEYS,
        **{"choices.algorithm": algorithm, "choices.dataset": "omniglot", "choices.learner": "conv4"},
        **{"algorithm.inner_lr": 0.4, "algorithm.inner_steps": 1, "algorithm.test_inner_steps": 3},
        **{"dataset.split": "characters", "dataset.rotate": True, "learner.width": 32},
        **{"n_way": 5, "k_shot": 1, "query_norm": "batch", "test_tasks": 600, "meta_lr": 0.003},
        **{"steps": steps, "seed": seed, "stage": "all", "compare": []},
        **(config or {}),
    }
    nested = {}
    for key, value in flat.items():
        group, _, name = key.rpartition(".")
        (nested.setdefault(group, {}) if group else nested)[name] = value
    folder = RunFolder(path)
    folder.write_config(nested)
    write_json(
        folder.results_file,
        {
            **{"format": FORMAT, "transductive": False, "higher_is_better": results.get("metric") != "mse"},
            **{"status": "finished", "error": None, "metric": "accuracy", "steps_done": steps},
            **{"train_seconds": steps / 10, "engine": "vmap", "hardware": "CPU", "command": "meta-train"},
            "val": None if val is None else evaluation([val - 0.01, val + 0.01]) | {"per_task": []},
            "test": evaluation(test) if isinstance(test, list) else test,
        }
        | results,
    )
    if flat["stage"] != "test":
        noise = np.random.default_rng(zlib.crc32(path.name.encode()))
        rows = []
        for step in range(10, results.get("steps_done", steps) + 1, 10):
            score = (val or 0.5) * (1 - 0.8 / (1 + 60 * step / steps)) + noise.normal(0, 0.005)
            row = {"step": step, "seconds": step / 10, "score": score}
            rows.append({"split": "train", **row, "loss": 2 * abs(1 - score), "meta_lr": 0.003})
            if step % 200 == 0:
                rows.append({"split": "val", **row, "ci95": 0.01, "per_step": [0.2, score, score, score]})
        folder.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Run.read(folder)


def add_row(run, split, step, score=0.5, **values):
    run.folder.append_metrics({"split": split, "step": step, "seconds": step / 10, "score": score, "loss": 1, **values})


def add_figure(run, name="gates", size=(30, 20)):
    run.folder.figures.mkdir(exist_ok=True)
    Image.new("RGB", size).save(run.folder.figures / f"{name}.png")


def write_sweep(root, steps=400):
    """Three methods, two rates and two seeds, at 1 and 5 shots. 0.4 wins, and one FOMAML run fails."""
    noise = np.random.default_rng(0)
    runs = []
    for k_shot in (1, 5):
        difficulty = noise.normal(0, 0.03, 100)
        for algorithm, level in {"fomaml": 0.8995, "maml": 0.9, "lstm": 0.8}.items():
            for inner_lr, seed in [(0.1, 0), (0.1, 1), (0.4, 0), (0.4, 1)]:
                score = level + k_shot / 100 + inner_lr / 10 - 0.04 + seed / 500
                wobble = noise.normal(0, 0.01, 100)
                test = (score + difficulty - difficulty.mean() + wobble - wobble.mean()).tolist()
                fails = (algorithm, inner_lr, seed, k_shot) == ("fomaml", 0.1, 1, 1)
                failure = {"status": "failed", "error": "Diverged at step 200", "diverged": True, "steps_done": 200}
                runs.append(
                    write_run(
                        root / str(len(runs)),
                        algorithm,
                        score,
                        evaluation(test, f"{k_shot}-shot") if inner_lr == 0.4 else None,
                        seed=seed,
                        steps=steps,
                        config={"k_shot": k_shot, "algorithm.inner_lr": inner_lr},
                        **(failure if fails else {}),
                    )
                )
    return group_into_cells(runs)


def write_large_sweep(root, n_runs=200, steps=60_000):
    """Each run is a setting of its own, so no two share a curve in the report.

    Their curves and figures are links to the first run's, which are quicker to make and no quicker to read.
    """
    noise = np.random.default_rng(0)
    first, runs = RunFolder(root / "0"), []
    for number in range(n_runs):
        run = write_run(
            root / str(number),
            ["maml", "fomaml", "lstm", "anil", "reptile"][number % 5],
            val=noise.uniform(0.8, 0.98),
            test=noise.uniform(0.8, 1, 600).tolist(),
            steps=steps,
            config={"k_shot": 1 + 4 * (number % 2), "meta_lr": 10 ** noise.uniform(-4, -2)},
            steps_done=0 if number else steps,
        )
        runs.append(run)
        folder = run.folder
        folder.figures.mkdir()
        if folder == first:  # noise doesn't compress, so ten winners' figures overflow their budget
            Image.fromarray(noise.integers(256, size=(600, 800, 3), dtype=np.uint8)).save(first.figures / "fits.png")
        else:
            folder.metrics_file.unlink()
            folder.metrics_file.hardlink_to(first.metrics_file)
            (folder.figures / "fits.png").hardlink_to(first.figures / "fits.png")
        (folder.figures / "gates.png").hardlink_to(first.figures / "fits.png")
    write_plan(root, runs)


def write_plan(root, runs, **more):
    """The part of a sweep.json that reports read."""
    trials = [
        {"name": r.folder.path.name, "folder": r.folder.path.name, "config": r.folder.read_config()} for r in runs
    ]
    write_json(root / "sweep.json", {"format": 2, "plans": [{"trials": trials} | more]})
