"""One run, as a user starts it."""

import json
import math
from pathlib import Path

import pytest
import scipy.stats
import torch
import toys
from toys import GLYPHS, read_results

from meta_exp.core.objective import BUILT_IN
from meta_exp.runs.folder import RunFolder
from meta_exp.training.evaluation import TaskScores, summarise

pytestmark = pytest.mark.slow
QUIET = "logger=none"
SINUSOID = [*toys.SINUSOID, "engine=loop", "algorithm.test_inner_steps=1"]


def test_a_run_learns_and_fills_its_folder(meta_train, capsys):
    assert (
        meta_train(*GLYPHS, QUIET, "learner.width=8", "steps=25", "val_every=10", "test_tasks=30", "figures=default")
        == 0
    )
    (folder,) = Path("outputs").glob("*/*")
    results = read_results(folder)
    test = results["test"]
    assert (results["format"], results["status"], results["engine"]) == (2, "finished", "vmap")
    assert test["per_step"][0] == pytest.approx(0.2, abs=0.05)
    assert test["mean"] == test["per_step"][-1] == pytest.approx(sum(test["per_task"]) / 30)
    assert test["mean"] > 0.4 < test["other_norm"]["mean"]
    assert [row["step"] for row in RunFolder(folder).read_metrics() if row["split"] == "val"] == [10, 20, 25]
    assert json.loads((folder / "splits.json").read_text()).keys() == {"train", "val", "test"}
    assert (folder / "figures/curves.png").read_bytes().startswith(b"\x89PNG")
    assert torch.load(folder / "checkpoints/last.ckpt", weights_only=True)["progress"]["step"] == 25
    output = capsys.readouterr().out
    assert str(folder) in output
    assert "\x1b" not in output


def test_the_meta_test_uses_the_best_checkpoint_and_can_be_repeated(meta_train):
    overshoot = ["optimizer=sgd", "meta_lr=0.4", "schedule=constant", "steps=3", "val_every=1"]
    assert meta_train(*SINUSOID, QUIET, *overshoot, "hydra.run.dir=run") == 0
    results = read_results("run")
    val = {row["step"]: row["score"] for row in RunFolder(Path("run")).read_metrics() if row["split"] == "val"}
    assert results["val"]["step"] == min(val, key=lambda step: val[step] or math.inf) < 3
    for name in ("best", "last"):
        assert meta_train("stage=test", f"checkpoint=run/checkpoints/{name}.ckpt", f"hydra.run.dir={name}") == 0
    assert read_results("best")["test"] == results["test"] != read_results("last")["test"]
    assert results["test"]["other_norm"] is None

    changes = ["shots=10shot", "algorithm.test_inner_steps=2", "dataset=sinusoid"]
    assert meta_train("stage=test", "checkpoint=run/checkpoints/best.ckpt", *changes, "hydra.run.dir=more") == 0
    assert (read_results("more")["k_shot"], len(read_results("more")["test"]["per_step"])) == (10, 3)


def test_a_meta_test_refuses_keys_that_it_would_ignore(meta_train, capsys):
    assert meta_train(*SINUSOID, QUIET, "algorithm=meta_sgd", "stage=train", "hydra.run.dir=run") == 0
    refusals = {"algorithm.inner_lr=1": "has learned that", "algorithm.inner_steps=7": "test_inner_steps"}
    for change, message in (refusals | {"dataset=navigation": "needs a new run"}).items():
        assert meta_train("stage=test", "checkpoint=run/checkpoints/best.ckpt", change) == 2
        assert message in capsys.readouterr().err


def test_episodes_are_shared_by_every_algorithm_seed_and_batch_size(meta_train):
    variants = ["algorithm=lstm", "seed=1"], ["algorithm=fomaml", "meta_batch_size=3"], ["k_shot=2"]
    for number, variant in enumerate(variants):
        assert (
            meta_train(
                *toys.TINY,
                QUIET,
                "steps=1",
                "learner=mlp",
                "learner.hidden=[2]",
                "engine=loop",
                *variant,
                f"hydra.run.dir=r{number}",
            )
            == 0
        )
    for split in ("val", "test"):
        first, second, other = (read_results(f"r{number}")[split]["episodes"] for number in range(3))
        assert first == second != other


def test_a_non_finite_loss_fails_the_run_and_keeps_the_best_checkpoint(meta_train, capsys):
    drawn = ["figures=default"]
    assert (
        meta_train(*SINUSOID, QUIET, "optimizer=sgd", "meta_lr=1e30", "val_every=1", *drawn, "hydra.run.dir=run") == 1
    )
    assert Path("run/figures/curves.png").exists()
    results = read_results("run")
    assert (results["status"], results["test"], results["val"]["step"]) == ("failed", None, 1)
    assert "isn't finite at meta-step 2" in capsys.readouterr().err
    weights = torch.load("run/checkpoints/best.ckpt", weights_only=True)["state_dict"]
    assert all(weight.isfinite().all() for weight in weights.values())


def test_running_out_of_memory_names_the_key_to_lower(meta_train):
    assert meta_train(*SINUSOID, QUIET, "dataset._target_=toys.Greedy", "hydra.run.dir=run") == 1
    assert "Lower chunk_size" in read_results("run")["error"]


def test_the_loop_takes_a_learner_that_vmap_cannot(meta_train, capsys):
    recurrent = [*toys.SINUSOID, QUIET, "learner._target_=toys.Recurrent", "steps=1", "algorithm.test_inner_steps=1"]
    assert meta_train(*recurrent, "hydra.run.dir=run") == 0
    assert read_results("run")["engine"] == "loop"
    assert meta_train(*recurrent, "engine=vmap") == 2
    assert "engine=loop" in capsys.readouterr().err

    test = ["stage=test", "checkpoint=run/checkpoints/best.ckpt"]
    assert meta_train(*test) == 2
    assert "would run toys.Recurrent" in capsys.readouterr().err
    assert meta_train(*test, "trust=true") == 0


def test_the_interval_is_students():
    scores = torch.rand(12, 1, 1)
    summary = summarise([TaskScores(scores, [])], BUILT_IN["mse"], "batch")
    low, high = scipy.stats.ttest_1samp(scores.flatten().double().numpy(), 0).confidence_interval()
    assert [summary["mean"] - summary["ci95"], summary["mean"] + summary["ci95"]] == pytest.approx([low, high])


@pytest.mark.parametrize(("metric", "mean", "per_task"), [("accuracy", 0.5, [1, 0]), ("mse", None, [1, None])])
def test_a_diverged_task_is_counted_and_not_dropped(metric, mean, per_task):
    summary = summarise([TaskScores(torch.tensor([[[1.0]], [[torch.nan]]]), [])], BUILT_IN[metric], "batch")
    assert (summary["mean"], summary["per_task"], summary["diverged"]) == (mean, per_task, 1)
