"""Callbacks, loggers, optimisers, patience, warm starts and debugging, from the command line and from Python."""

import csv
import logging
import threading
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from toys import SINUSOID, TINY, last_weights, read_results

import meta_exp
from meta_exp.algorithms import MAML
from meta_exp.config.compose import composer, resolve
from meta_exp.config.settings import check_settings
from meta_exp.report import cli
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder

pytestmark = pytest.mark.slow
RUN = [*SINUSOID, "logger=none", "engine=loop", "algorithm.test_inner_steps=1", "learner.hidden=[8]"]
IMAGES = [*TINY, "dataset=custom", "dataset._target_=toys.Patterns", "n_way=3", "learner.width=2", "logger=none"]
IMAGES += ["engine=loop", "steps=2", "n_query=1", "train_n_query=1", "val_tasks=1", "test_tasks=2"]
FEW_STEPS = dict.fromkeys(("anil", "finetune"), ("algorithm.inner_steps=1", "algorithm.test_inner_steps=1"))


class Counting(pl.Callback):
    """Logs the sum of the steps that it has seen, which it keeps through a resume."""

    total = 0

    def on_train_batch_start(self, trainer, module, *_):
        self.total += trainer.global_step

    def on_validation_epoch_end(self, trainer, module):
        module.log("val/total", float(self.total))

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state):
        self.total = state["total"]


class Logging(MAML):
    def meta_loss(self, episode, query_norm="batch"):
        meta_exp.log_metric("amplitude", episode.task[0])
        return super().meta_loss(episode, query_norm)


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    import toys

    for kind in (Counting, Logging):
        monkeypatch.setattr(toys, kind.__name__, kind, raising=False)


def rows(folder, split):
    return [row for row in RunFolder(Path(folder)).read_metrics() if row["split"] == split]


def callback(name, target, **arguments):
    return [f"+callbacks.{name}.{key}={value}" for key, value in {"_target_": target, **arguments}.items()]


def test_callbacks_see_every_step_keep_their_state_and_change_no_weight(meta_train):
    run = [*RUN, "schedule=constant", "val_every=3", "log_every=3"]
    callbacks = callback("count", "toys.Counting") + callback("rate", "pytorch_lightning.callbacks.LearningRateMonitor")
    callbacks += callback("save", "pytorch_lightning.callbacks.ModelCheckpoint", save_last="true")
    assert meta_train(*run, "steps=7", "hydra.run.dir=plain") == 0
    assert meta_train(*run, *callbacks, "steps=4", "hydra.run.dir=run") == meta_train("resume=run", "steps=7") == 0
    assert_close(last_weights("run"), last_weights("plain"), rtol=0, atol=0)
    assert [(row["step"], row["metrics"]["total"]) for row in rows("run", "val")] == [(3, 3), (4, 6), (6, 15), (7, 21)]
    assert rows("run", "train")[0]["metrics"]["lr-Adam"] == pytest.approx(3e-3)
    assert list(Path("run/lightning").rglob("last.ckpt"))
    assert meta_train("stage=test", "checkpoint=run", "hydra.run.dir=again") == 0


@pytest.mark.parametrize(
    "stopping",
    [["patience=2"], callback("stop", "pytorch_lightning.callbacks.EarlyStopping", monitor="val/mse", patience=2)],
    ids=["patience", "callback"],
)
def test_a_run_that_stops_early_is_finished_and_tested(meta_train, stopping):
    assert meta_train(*RUN, *stopping, "meta_lr=1e-30", "steps=100", "hydra.run.dir=run") == 0
    results = read_results("run")
    assert (results["status"], results["steps_done"], results["test"]["tasks"]) == ("finished", 6, 6)
    assert meta_train("resume=run") == 0
    assert read_results("run")["steps_done"] == 6
    if "patience=2" in stopping:
        assert meta_train("resume=run", "patience=4") == 0
        assert read_results("run")["steps_done"] == 10


@pytest.mark.parametrize("engine", ["loop", "vmap", "compile"])
def test_a_methods_own_metric_reaches_the_rows_a_logger_and_the_report(meta_train, engine):
    logger = {"loop": "csv", "vmap": "tensorboard", "compile": "wandb"}[engine]
    words = [word for word in RUN if not word.startswith("logger")]
    assert (
        meta_train(
            *words, "algorithm._target_=toys.Logging", f"engine={engine}", f"logger={logger}", "hydra.run.dir=run"
        )
        == 0
    )
    shape = meta_exp.Shape(None, 10, 10)
    amplitudes = [meta_exp.training_tasks(meta_exp.data.Sinusoid(), shape, 2, 0, step).task[:, 0] for step in range(4)]
    expected = pytest.approx(torch.stack(amplitudes).view(2, 4).mean(dim=1).tolist())
    assert [row["metrics"]["amplitude"] for row in rows("run", "train")] == expected
    test_score = pytest.approx([read_results("run")["test"]["mean"]])
    if logger == "csv":
        with Path("run/csv/version_0/metrics.csv").open() as file:
            logged = list(csv.DictReader(file))
        assert [float(row["train/amplitude"]) for row in logged if row["train/amplitude"]] == expected
        assert [float(row["test/mse"]) for row in logged if row["test/mse"]] == test_score
        cli.main(["run"])
        assert "amplitude" in Path("report.html").read_text()
    elif logger == "tensorboard":
        events = EventAccumulator("run/tensorboard/version_0").Reload()
        assert [event.value for event in events.Scalars("train/amplitude")] == expected
        assert [event.step for event in events.Scalars("val/mse")] == [2, 4]
        assert [event.value for event in events.Scalars("test/mse")] == test_score
    else:
        assert b"train/amplitude" in next(Path("run/wandb").glob("offline-run-*/*.wandb")).read_bytes()


@pytest.mark.parametrize(
    ("words", "optimizer"),
    [
        ("optimizer=adamw weight_decay=3", lambda weights: torch.optim.AdamW(weights, 0.01, weight_decay=3)),
        ("optimizer=sgd weight_decay=3", lambda weights: torch.optim.SGD(weights, 0.01, weight_decay=3)),
        (
            "+optimizer._target_=torch.optim.RMSprop +optimizer.momentum=0.5",
            lambda weights: torch.optim.RMSprop(weights, 0.01, momentum=0.5),
        ),
    ],
)
def test_the_outer_update_is_torchs_own_with_clipping_in_every_step(meta_train, words, optimizer):
    run = [*RUN, "schedule=constant", "meta_lr=0.01", "grad_clip=0.1", "grad_clip_by=value"]
    assert meta_train(*run, "steps=0", "hydra.run.dir=start") == 0
    assert meta_train(*run, *words.split(), "hydra.run.dir=run") == 0
    method = meta_exp.load("start").algorithm.train()
    outer = optimizer(method.parameters())
    for step in range(4):
        episodes = meta_exp.training_tasks(meta_exp.data.Sinusoid(), meta_exp.Shape(None, 10, 10), 2, 0, step)
        outer.zero_grad()
        torch.vmap(method.meta_loss)(episodes)[0].mean().backward()
        torch.nn.utils.clip_grad_value_(method.parameters(), 0.1)
        outer.step()
    assert_close(last_weights("run"), method.state_dict())
    assert meta_train("stage=test", "checkpoint=run", "hydra.run.dir=again") == 0


@pytest.mark.parametrize("first", ["anil", "protonet", "finetune"])
def test_init_from_takes_the_learner_of_any_algorithm(meta_train, first):
    assert (
        meta_train(*IMAGES, f"algorithm={first}", *FEW_STEPS.get(first, ()), "stage=train", "hydra.run.dir=first") == 0
    )
    assert meta_train(*IMAGES, "init_from=first", "seed=1", "steps=0", "hydra.run.dir=run") == 0
    theirs, ours = Checkpoint.load(Path("first")).state_dict, last_weights("run")
    body = [name for name in ours if ".block" in name]
    assert_close([ours[name] for name in body], [theirs[name] for name in body], rtol=0, atol=0)
    head = ours["learner.module.head.weight"]
    assert torch.equal(head, theirs["head.weight"] if first == "anil" else torch.zeros_like(head))
    Path("first").rename("gone")
    assert meta_train("resume=run", "steps=1") == 0


def test_init_from_names_what_differs(meta_train, capsys):
    assert meta_train(*IMAGES, "steps=0", "stage=train", "hydra.run.dir=first") == 0
    assert meta_train(*IMAGES, "init_from=first", "learner.width=3") == 2
    assert "differs from this one in block1.conv.weight" in capsys.readouterr().err
    assert meta_train(*IMAGES, "init_from=first", "n_way=4", "steps=0") == 0
    assert "the head starts anew" in capsys.readouterr().out


def test_the_debug_presets(meta_train, caplog):
    assert meta_train("dataset=sinusoid", "debug=step", "hydra.run.dir=run") == 0
    results = read_results("run")
    assert (results["steps_done"], results["engine"], results["test"]["tasks"]) == (1, "loop", 2)
    logging.getLogger("pytorch_lightning").addHandler(caplog.handler)
    assert meta_train(*RUN, "debug=profiler") == 0
    logging.getLogger("pytorch_lightning").removeHandler(caplog.handler)
    assert "training_step" in caplog.text


def test_lightnings_warnings_show(meta_train):
    stopping = callback("stop", "pytorch_lightning.callbacks.ModelCheckpoint", dirpath="full")
    Path("full").mkdir()
    Path("full/file").touch()
    with pytest.warns(UserWarning, match="exists and is not empty"):
        assert meta_train(*RUN, *stopping) == 0


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("+trainer.max_steps=3", "Use steps"),
        ("+trainer.profilr=simple", "Did you mean trainer.profiler?"),
        ("+trainer.profiler=fancy", "trainer: "),
        ("+callbacks.mine._target_=torch.nn.ReLU", "must give a Callback"),
        ("+callbacks.mine.patience=3", "callbacks.mine._target_ must name"),
        ("+callbacks.mine._target_=toys.Counting device=ddp", "need a run of one process"),
        ("logger=custom logger._target_=torch.nn.ReLU", "must give a Logger"),
        ("logger=wandb +logger._target_=pytorch_lightning.loggers.CSVLogger", "Add logger=custom"),
        ("optimizer=lion", "'adam', 'adamw'"),
        ("+optimizer._target_=torch.optim.Rprop weight_decay=1", "weight_decay"),
        ("+optimizer._target_=torch.optim.Rprop +optimizer.lr=1", "as meta_lr"),
        ("warmup_steps=5", "longer than steps=4"),
        ("init_from=nowhere", "init_from: "),
        ("precision=tf32", "needs a CUDA GPU"),
        ("precision=bf16 engine=compile", "don't take precision=bf16"),
        ("engine=replay", "only CUDA GPUs"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(meta_train, capsys, words, expected):
    words = words.split()
    run = [word for word in RUN if not (word.startswith("logger") and words[0].startswith("logger"))]
    assert meta_train(*run, *words, "hydra.run.dir=run") == 2
    assert expected in capsys.readouterr().err
    assert not Path("run").exists()


def test_run_works_in_a_thread_beside_the_users_own_hydra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    returned = []
    with initialize_config_dir(str(tmp_path), version_base="1.3"):
        theirs = GlobalHydra.instance().hydra
        thread = threading.Thread(target=lambda: returned.append(meta_exp.run([*RUN, "hydra.run.dir=run"])))
        thread.start()
        thread.join()
        assert GlobalHydra.instance().hydra is theirs
    assert returned == [read_results("run")]
    for words, message in ((["stepz=1"], "Did you mean steps"), (["-m", "seed=0,1"], "makes one run")):
        with pytest.raises(meta_exp.UsageError, match=message):
            meta_exp.run(words)


def test_a_checkpoint_of_format_1_with_muon_and_adam_continues_exactly(meta_train):
    run = [*IMAGES, "optimizer=muon", "schedule=constant", "stage=train"]
    assert meta_train(*run, "steps=4", "hydra.run.dir=unbroken") == meta_train(*run, "hydra.run.dir=run") == 0
    stored = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    ((state, (kernels, others)),) = (each.values() for each in stored["optimizers"])
    first = len(kernels["params"])
    muon = {
        "state": {n: state[n] for n in kernels["params"]},
        "param_groups": [{"lr": kernels["lr"], "params": kernels["params"]}],
    }
    renumbered = others | {"params": [n - first for n in others["params"]], "decoupled_weight_decay": False}
    adam = {"state": {n - first: state[n] for n in others["params"]}, "param_groups": [renumbered]}
    progress = {
        key: stored["progress"][key] for key in ("step", "validated_step", "train_seconds", "metric_rows", "best")
    }
    stored = {key: stored[key] for key in ("config", "state_dict")} | {"sizes": {"input_shape": (1, 8, 8)}}
    stored |= {"format": 1, "optimizers": [muon, adam], "progress": progress | {"unlogged": None}}
    torch.save(stored, "run/checkpoints/last.ckpt")
    assert meta_train("resume=run", "steps=4") == 0
    assert_close(last_weights("run"), last_weights("unbroken"), rtol=0, atol=0)


def test_an_experiment_with_a_warm_up_can_score_weights_without_training():
    with composer() as configs:
        settings = check_settings(resolve(configs.compose(["experiment=cifar_fs_best", "steps=0"])))
    assert settings.warmup_steps > settings.steps == 0
