"""Whole runs on tables, arrays, texts and encoded images."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from own_tables import blobs, shops, waves, write_table
from PIL import Image
from tiny_models import save_bert, save_image_model

from meta_exp.config.compose import CONF, composer, resolve
from meta_exp.evaluation.intervals import mean_and_interval
from meta_exp.jobs.build import build_job

pytestmark = pytest.mark.slow
QUICK = ["logger=none", "figures=none", "engine=loop", "val_tasks=4", "test_tasks=12", "meta_batch_size=2"]
SHOPS = ["dataset=table", "dataset.path=shops.csv", "dataset.target=sales", "dataset.group=shop", "k_shot=5"]


def results_of(folder):
    return json.loads(Path(folder, "results.json").read_text())


def test_a_run_on_groups_is_scored_in_the_targets_units_against_a_paired_baseline(meta_train, tmp_path, capsys):
    columns = shops()
    write_table(tmp_path / "shops.csv", columns)
    assert meta_train(*SHOPS, *QUICK, "steps=1", "hydra.run.dir=run") == 0
    test, baseline = (results_of("run")[key] for key in ("test", "baseline"))
    assert 0.3 < test["per_step"][0] / columns["sales"].var() < 3  # An untrained network predicts about the mean.
    assert 50 < baseline["mean"] < 250 < baseline["pooled"]["mean"]  # The noise's variance is 100.
    differences = np.subtract(test["per_task"], baseline["per_task"])
    assert baseline["difference"] == mean_and_interval(differences, test["task_groups"]).as_json()
    assert test["ci95"] == mean_and_interval(test["per_task"], test["task_groups"]).ci95
    assert 0 < baseline["difference"]["mean"] < baseline["difference"]["ci95"]  # Five groups can't settle even this.
    assert baseline["verdict"] == "within noise" and "within noise of the baseline" in capsys.readouterr().out

    # Another file is all test groups, and is scaled as the training data was.
    other = shops(n_groups=4, seed=1)
    write_table(tmp_path / "other.csv", other | {"sales": other["sales"] + 1000})
    assert meta_train("stage=test", "checkpoint=run", "dataset.path=other.csv", "hydra.run.dir=other") == 0
    assert results_of("other")["baseline"]["pooled"]["mean"] == pytest.approx(1000**2, rel=0.2)
    assert meta_train("stage=test", "checkpoint=run", "dataset.ignore=size") == 2

    write_table(tmp_path / "renamed.csv", {name.replace("size", "age"): each for name, each in columns.items()})
    for path, code in (("shops.csv", 0), ("renamed.csv", 2)):
        assert meta_train(*SHOPS, *QUICK, "steps=0", "stage=train", "init_from=run", f"dataset.path={path}") == code
    assert "Only it had: size. Only this run has: age." in capsys.readouterr().err

    assert meta_train("resume=run", "steps=2") == 0
    training_row = columns["shop"].index(json.loads(Path("run/splits.json").read_text())["train"][0])
    columns["sales"][training_row] += 1
    write_table(tmp_path / "shops.csv", columns)
    assert meta_train("resume=run", "steps=3") == 2
    assert "has changed since" in capsys.readouterr().err


@pytest.mark.parametrize("data", ["classes", "series", "groups", "groups with classes"])
def test_every_method_that_suits_the_data_has_a_recipe_and_a_gradient(data, tmp_path):
    columns, (x, y) = shops(n_rows=40), waves(n_rows=12)
    np.savez(tmp_path / "waves.npz", x=x, y=y)
    path = write_table(tmp_path / "a.csv", blobs(n_rows=12) if data == "classes" else columns)
    words = {
        "classes": f"dataset=table dataset.path={path}",
        "series": f"dataset=arrays dataset.path={tmp_path}/waves.npz",
        "groups": f"dataset=table dataset.path={path} dataset.target=sales dataset.group=shop",
        "groups with classes": f"dataset=table dataset.path={path} dataset.target=colour dataset.group=shop n_way=3",
    }[data].split()
    classifiers = {
        "protonet",
        "proto_maml",
        "matching",
        "nearest_neighbor",
        "simpleshot",
        "logistic",
        "meta_baseline",
        "tim",
    }
    unsuited = {"oracle", "random"} | (classifiers if data == "groups" else set())
    with composer() as configs:
        for name in sorted({file.stem for file in (CONF / "algorithm").glob("*.yaml")} - unsuited):
            config = configs.compose([*words, f"algorithm={name}"])
            assert "table, arrays:" in (CONF / "recipe" / f"{name}.yaml").read_text(), name
            job = build_job(resolve(config))
            loss, _ = job.algorithm.meta_loss(job.data.training_batch(0).select(0))
            loss.backward()
            gradients = [weight.grad for weight in job.algorithm.parameters() if weight.grad is not None]
            assert 0 < torch.nn.utils.get_total_norm(gradients) < torch.inf, name


def test_step_0_on_features_is_the_frozen_encoder_and_can_be_selected(meta_train, tmp_path, capsys):
    random = np.random.default_rng(0)
    for row in range(15 * 6):
        (tmp_path / f"photos/{row // 6}").mkdir(parents=True, exist_ok=True)
        colour = np.random.default_rng(row // 6).integers(200, size=3) + random.integers(50, size=(8, 8, 3))
        Image.fromarray(colour.astype(np.uint8)).save(tmp_path / f"photos/{row // 6}/{row}.png")
    words = ["dataset=folder", "dataset.path=photos", f"encoder={save_image_model(tmp_path / 'model')}", *QUICK]
    assert meta_train(*words, "steps=2", "meta_lr=1e4", "hydra.run.dir=run") == 0
    results = results_of("run")
    assert results["val"]["step"] == 0 and results["test"]["mean"] > 0.5
    # This model's features all point nearly the same way, which the inner loop must withstand.
    assert results["test"]["mean"] > results["baseline"]["mean"] - 0.1
    assert meta_train(*words, "dataset.augment.flip=true") == 2
    assert "Leave dataset.augment out" in capsys.readouterr().err


def test_a_run_on_texts_finds_its_columns(meta_train, tmp_path, capsys):
    rows = [(f"{'abcdefghijklmno'[row // 6] * 3} {row}", f"intent {row // 6}") for row in range(90)]
    write_table(tmp_path / "texts.csv", dict(zip(["Utterance", "Team"], zip(*rows, strict=True), strict=True)))
    words = ["dataset=text", "dataset.path=texts.csv", f"encoder={save_bert(tmp_path / 'bert')}", *QUICK]
    assert meta_train(*words, "algorithm=protonet", "steps=0", "hydra.run.dir=run") == 0
    results = results_of("run")
    assert results["test"]["per_task"] == pytest.approx(results["baseline"]["per_task"])
    assert results["baseline"]["verdict"] == "within noise"
    assert meta_train(*words, "dataset.label=Intent") == 2
    assert '"Utterance", "Team"' in capsys.readouterr().err
