"""A run under a user's own Trainer, as `meta-report`, `meta-predict` and `stage=test` see it."""

from pathlib import Path

import pytest
import torch
from pictures import class_folders
from pytorch_lightning.callbacks import ModelCheckpoint
from stock_trainer import sinusoids, trainer
from torch import nn
from torch.testing import assert_close
from toys import SINUSOID, read_results

import meta_exp
from meta_exp import Shape, UsageError
from meta_exp.algorithms import MAML, SimpleShot
from meta_exp.data import Folder
from meta_exp.learners import MLP, Conv4
from meta_exp.report.collect import collect_runs
from meta_exp.runs.folder import RunFolder
from meta_exp.training import EpisodeDataModule, MetaLearner, RunFolderLogger

pytestmark = pytest.mark.slow


class Bent(nn.Sequential):
    def __init__(self, slope=0.01):
        super().__init__(nn.Linear(1, 4), nn.LeakyReLU(slope), nn.Linear(4, 1))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def maml(network=None):
    return MetaLearner(MAML(network or MLP((1,), 1, [4], activation="tanh"), 0.01), engine="loop")


def logged(path="mine", learner=None, **options):
    logger = RunFolderLogger(path, learner)
    return trainer(**{"logger": logger, "max_steps": 4, "val_check_interval": 2, "log_every_n_steps": 2} | options)


def test_the_run_is_reported_beside_meta_trains_and_tested_again_to_the_same_score(meta_train):
    module, data = maml(), sinusoids()
    stock = logged(callbacks=[ModelCheckpoint(monitor="step")])  # which keeps the earlier weights
    stock.fit(module, data)
    score = stock.test(module, data, ckpt_path="best", verbose=False)[0]["test/mse"]
    results, rows = read_results("mine"), RunFolder(Path("mine")).read_metrics()
    assert [(row["split"], row["step"]) for row in rows] == [("train", 2), ("val", 2), ("train", 4), ("val", 4)]
    assert (results["status"], results["steps_done"], results["test"]["mean"]) == ("finished", 4, pytest.approx(score))
    assert (results["val"]["step"], results["val"]["mean"]) == (2, rows[1]["score"])
    assert_close(meta_exp.load("mine").algorithm.state_dict(), module.algorithm.state_dict())

    assert meta_train("stage=test", "checkpoint=mine", "hydra.run.dir=again") == 0
    assert read_results("again")["test"]["per_task"] == results["test"]["per_task"]
    sizes = ["n_query=5", "val_tasks=3", "test_tasks=4", "engine=loop", "logger=none", "hydra.run.dir=theirs"]
    assert meta_train(*SINUSOID, *sizes) == 0
    (mine, theirs), omissions = collect_runs([Path("mine"), Path("theirs")])
    assert (mine.cell_key, omissions) == (theirs.cell_key, [])
    assert meta_train("resume=mine") == 2
    with pytest.raises(UsageError, match="RunFolderLogger"):
        meta_exp.load(stock.checkpoint_callback.best_model_path)


def test_a_prediction_reads_images_as_the_run_did():
    class_folders(Path("images"), 9, 3)
    source = Folder("images", image_size=16, val_classes=3, test_classes=3)
    module = MetaLearner(SimpleShot(Conv4(source.input_shape, 3, width=2), 3, n_train_classes=3), engine="loop")
    logged(max_steps=3).fit(module, EpisodeDataModule(source, Shape(3, 1, 1), 1, val_tasks=2))
    module.algorithm.survey(module._inputs_to_survey())  # The last step wasn't validated, and its mean must be kept.
    assert module.algorithm.mean.any()
    assert_close(meta_exp.load("mine").algorithm.mean, module.algorithm.mean)
    classifier = meta_exp.load("mine").adapt("images")
    assert (len(classifier.classes), len(list(classifier.predict("images")))) == (9, 27)


def test_a_network_that_would_be_built_otherwise_is_not_used_for_prediction(caplog):
    logged("unknown", max_steps=2).fit(maml(Bent(0.5)), sinusoids())
    assert "meta-predict won't read" in caplog.text
    with pytest.raises(UsageError, match="gives other answers"):
        meta_exp.load("unknown", trust=True)
    logged("known", {"_target_": f"{__name__}.Bent", "slope": 0.5}, max_steps=2).fit(maml(Bent(0.5)), sinusoids())
    assert meta_exp.load("known", trust=True).algorithm.learner.module[1].negative_slope == 0.5


def test_a_folder_is_only_ever_continued_by_its_own_run():
    first = logged(max_steps=2, callbacks=[ModelCheckpoint()])
    first.fit(maml(), sinusoids())
    before, saved = read_results("mine"), first.checkpoint_callback.best_model_path
    for options, data, cause in [
        ({}, {}, "Name another folder, or continue"),
        ({"ckpt_path": saved}, {"seed": 1}, "seed"),
    ]:
        with pytest.raises(UsageError, match=cause):
            logged().fit(maml(), sinusoids(**data), **options)
    assert read_results("mine") == before
    logged().fit(maml(), sinusoids(), ckpt_path=saved)
    assert [row["step"] for row in RunFolder(Path("mine")).read_metrics()] == [2, 2, 4, 4]


def test_an_error_is_recorded():
    module = maml()
    module.on_train_batch_end = lambda *_: torch.ones(2).item()
    with pytest.raises(RuntimeError):
        logged().fit(module, sinusoids())
    assert (read_results("mine")["status"], "2 elements" in read_results("mine")["error"]) == ("failed", True)
