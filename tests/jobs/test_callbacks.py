"""A run with callbacks, stopped anywhere and resumed, is the unbroken one bit for bit."""

import json
from fractions import Fraction
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import BackboneFinetuning, BaseFinetuning
from toys import SINUSOID, last_weights, read_results

from meta_exp.jobs import stopping
from meta_exp.jobs.run import Manner, run
from meta_exp.runs.folder import RunFolder

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*exists and is not empty")]
RUN = [*SINUSOID, "logger=none", "engine=loop", "learner.hidden=[4]", "algorithm.test_inner_steps=1", "val_tasks=2"]
RUN += ["steps=10", "val_every=3", "meta_lr=0.02", "schedule=cosine", "validate_start=true"]
STOCK = "pytorch_lightning.callbacks"


def callback(target, name="tried", **arguments):
    return [f"+callbacks.{name}.{key}={value}" for key, value in {"_target_": target, **arguments}.items()]


class Diary(pl.Callback):
    """Keeps a list of its hooks through `on_save_checkpoint`, shakes the weights, and writes the list at the test."""

    def __init__(self):
        self.calls = []

    def note(self, trainer, hook):
        self.calls.append([hook, trainer.global_step, trainer.current_epoch])

    def on_train_epoch_start(self, trainer, module):
        self.note(trainer, "epoch")

    def on_train_batch_start(self, trainer, module, batch, index):
        self.note(trainer, index)
        for weight in module.parameters():
            weight.data += 1e-3 * torch.randn_like(weight)

    def on_validation_end(self, trainer, module):
        self.note(trainer, "validated")

    def on_train_epoch_end(self, trainer, module):
        self.note(trainer, "ended")

    def on_test_end(self, trainer, module):
        Path(trainer.default_root_dir).with_name("diary.json").write_text(json.dumps(self.calls))

    def on_save_checkpoint(self, trainer, module, checkpoint):
        checkpoint["diary"] = self.calls

    def on_load_checkpoint(self, trainer, module, checkpoint):
        self.calls = checkpoint.get("diary", [])


class Unfreezing(BaseFinetuning):
    def freeze_before_training(self, module):
        self.freeze(module.algorithm.learner.module.linear1)

    def finetune_function(self, module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(module.algorithm.learner.module.linear1, optimizer)


class Backbone(BackboneFinetuning):
    def setup(self, trainer, module, stage):
        vars(module)["backbone"] = module.algorithm.learner.module.linear1
        super().setup(trainer, module, stage)


class Stopper(pl.Callback):
    """Asks for a stop, as a signal does, at each moment that is left in `moments`."""

    moments = ()

    def ask(self, *moment):
        if moment in self.moments:
            self.moments.remove(moment)
            stopping.requested.set()

    def on_train_batch_start(self, trainer, *_):
        self.ask("train", trainer.global_step + 1)

    def on_validation_start(self, trainer, *_):
        self.ask("val", trainer.global_step)

    def on_test_start(self, *_):
        self.ask("test")


def outcome(folder):
    results, rows = read_results(folder), RunFolder(Path(folder)).read_metrics()
    weights = {name: weight.tolist() for name, weight in last_weights(folder).items()}
    files = sorted(file.name for file in Path(folder, "lightning").rglob("*.ckpt"))
    diary = [file.read_text() for file in Path(folder).glob("diary.json")]
    scores = [results[key] for key in ("status", "steps_done", "val", "test", "findings")]
    return scores, [row | {"seconds": 0} for row in rows], weights, files, diary


CALLBACKS = {
    "ema": callback(f"{STOCK}.EMAWeightAveraging", decay=0.7, update_starting_at_epoch=1),
    "mean, checkpoints and rates": callback(f"{STOCK}.WeightAveraging")
    + callback(f"{STOCK}.ModelCheckpoint", "save", monitor="val/mse", mode="max", save_top_k=2)
    + callback(f"{STOCK}.LearningRateMonitor", "rate"),
    "early stopping": callback(f"{STOCK}.EarlyStopping", monitor="val/mse", min_delta=1e3, patience=2),
    "finetuning": callback(f"{__name__}.Unfreezing"),
    "backbone": callback(f"{__name__}.Backbone", unfreeze_backbone_at_epoch=1),
    "own": callback(f"{__name__}.Diary"),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_stops_and_a_rung_change_nothing(meta_train, monkeypatch, name):
    words = [*RUN, *CALLBACKS[name], *callback(f"{__name__}.Stopper", "stop")]
    assert meta_train(*words, "hydra.run.dir=unbroken") == 0
    monkeypatch.setattr(Stopper, "moments", [("train", 1), ("train", 4), ("val", 6), ("test",)])
    assert meta_train(*words, "hydra.run.dir=run") == 130
    folder = RunFolder(Path("run").resolve())

    def resume(**manner):
        results = run(folder.read_config(), folder, "", manner=Manner(**manner))
        return results.status, results.steps_done

    last = 9 if name == "early stopping" else 10
    assert resume(pause_at=3) == ("paused", 3)
    assert [resume() for _ in range(4)] == [*(("interrupted", step) for step in (4, 6, last)), ("finished", last)]
    assert outcome("run") == outcome("unbroken")


def test_an_average_is_what_is_validated_and_tested(meta_train):
    assert meta_train(*RUN, *callback(f"{STOCK}.EMAWeightAveraging", decay=1.0), "hydra.run.dir=run") == 0
    scores = [row["score"] for row in RunFolder(Path("run")).read_metrics() if row["split"] == "val"]
    assert scores[0] != scores[1] == scores[-1]  # With this decay, the average stays at the first step's weights.


def test_a_time_limit_counts_the_time_before_a_stop_and_starts_anew_once_it_has_ended_the_run(meta_train, monkeypatch):
    monkeypatch.setattr(Stopper, "moments", [("train", 1)])
    words = [*RUN, *callback(f"{__name__}.Stopper"), "+trainer.max_time='00:01:00:00'", "hydra.run.dir=run"]
    assert meta_train(*words) == 130
    stored = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    stored["lightning"]["callbacks"]["Timer"]["time_elapsed"]["train"] = 3600 - 1e-9
    torch.save(stored, "run/checkpoints/last.ckpt")
    assert meta_train("resume=run") == 0
    assert read_results("run")["steps_done"] == 2
    assert meta_train("resume=run", "steps=4") == 0
    assert read_results("run")["steps_done"] == 4


def test_a_checkpoint_without_the_whole_state_is_a_lasting_finding(meta_train):
    assert meta_train(*RUN, *CALLBACKS["ema"], "steps=3", "stage=train", "hydra.run.dir=run") == 0
    stored = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    del stored["lightning"]
    torch.save(stored, "run/checkpoints/last.ckpt")
    with pytest.warns(UserWarning, match="not created with WeightAveraging"):
        assert meta_train("resume=run", "steps=4") == 0
    assert meta_train("resume=run", "stage=all") == 0
    assert [finding["kind"] for finding in read_results("run")["findings"]] == ["inexact_resume"]


class Exact(pl.Callback):
    def state_dict(self):
        return {"share": Fraction(1, 3)}


class Adding(pl.Callback):
    def on_save_checkpoint(self, trainer, module, checkpoint):
        checkpoint["share"] = Fraction(1, 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (callback(f"{__name__}.Exact"), "callbacks.tried: its state_dict can't be kept for a resume (fractions.Fr"),
        (callback(f"{STOCK}.StochasticWeightAveraging", swa_lrs=0.1), "Use WeightAveraging"),
        (callback(f"{STOCK}.ModelPruning", pruning_fn="l1_unstructured"), "ModelPruning"),
        (callback(f"{STOCK}.SpikeDetection"), "can't load its state"),
        (callback(f"{STOCK}.LearningRateFinder"), "Sweep meta_lr"),
    ],
)
def test_state_that_cannot_be_kept_is_refused_and_leaves_nothing(meta_train, capsys, words, message):
    assert meta_train(*RUN, *words, "hydra.run.dir=run") == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_what_a_hook_adds_is_refused_before_the_first_step(meta_train):
    assert meta_train(*RUN, *callback(f"{__name__}.Adding"), "hydra.run.dir=run") == 1
    assert "what on_save_checkpoint adds can't be kept" in read_results("run")["error"]
    assert [row["step"] for row in RunFolder(Path("run")).read_metrics()] == [0]
