"""The public modules under a stock Trainer, as a Lightning user drives them."""

import copy
import csv
import math
import sys
from functools import partial
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
from methods import CLASSIFIERS
from processes import in_new_process, run_script
from pytorch_lightning.callbacks import (
    BaseFinetuning,
    EarlyStopping,
    EMAWeightAveraging,
    GradientAccumulationScheduler,
    LearningRateMonitor,
    ModelCheckpoint,
    ModelPruning,
    StochasticWeightAveraging,
)
from pytorch_lightning.loggers import CSVLogger
from stock_trainer import SHAPE, sinusoids, trainer
from torch import nn
from torch.testing import assert_close
from toys import DropoutNet, Patterns, last_weights

import meta_exp
from meta_exp import Shape, UsageError
from meta_exp.algorithms import MAML, MAMLPlusPlus, ProtoNet
from meta_exp.core.episode import seed_for
from meta_exp.data import Sinusoid
from meta_exp.learners import MLP, Conv4
from meta_exp.rl import methods as rl
from meta_exp.rl.navigation import Navigation
from meta_exp.rl.policy import GaussianPolicy
from meta_exp.training import EpisodeDataModule, MetaLearner, Muon, PolicyMetaLearner
from meta_exp.training.trainer_options import refuse_unsupported

SGD = partial(torch.optim.SGD, lr=0.01)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def maml(network=lambda: MLP((1,), 1, [8]), **options):
    torch.manual_seed(0)
    return MetaLearner(MAML(network(), 0.01), **{"engine": "loop"} | options)


def plain_gradient(algorithm, step):
    """No Lightning and no engine."""
    episodes = meta_exp.training_tasks(Sinusoid(), SHAPE, 2, seed=0, step=step)
    loss = sum(algorithm.meta_loss(episodes.select(task))[0] for task in range(2)) / 2
    return torch.autograd.grad(loss, list(algorithm.parameters()))


@pytest.mark.filterwarnings("error", "ignore:.*LeafSpec", "ignore:.*(tensorboardX|srun)", "ignore::DeprecationWarning")
@pytest.mark.slow
def test_the_trainers_defaults_train_validate_test_and_save():
    module, data = maml(engine="auto", optimizer=partial(torch.optim.AdamW, lr=3e-3)), sinusoids()
    stock = pl.Trainer(max_steps=100)
    (before,) = stock.validate(module, data)
    stock.fit(module, data)
    (scores,) = stock.test(module, data, ckpt_path="best")
    assert stock.global_step == 100
    assert stock.validate(module, data)[0]["val/mse"] < before["val/mse"]
    errors = []
    for task in range(4):
        support, query, _ = meta_exp.evaluation_tasks(Sinusoid(), "test", SHAPE, range(4)).select(task)
        errors.append((meta_exp.adapt(module.algorithm, *support)(query.x) - query.y).square().mean().item())
    assert scores["test/mse"] == pytest.approx(sum(errors) / 4)

    loaded = MetaLearner.load_from_checkpoint(stock.checkpoint_callback.best_model_path, algorithm=maml().algorithm)
    assert trainer().test(loaded, data, verbose=False)[0]["test/mse"] == pytest.approx(scores["test/mse"])


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 6, "val_check_interval": 4},
        {"max_epochs": 3, "limit_train_batches": 2},
        {"max_steps": 6, "val_check_interval": 4, "check_val_every_n_epoch": None},
    ],
    ids=str,
)
def test_each_step_follows_the_plain_gradient_of_new_tasks(options):
    module = maml(optimizer=SGD)
    expected = copy.deepcopy(module.algorithm)
    for step in range(6):
        for weight, gradient in zip(expected.parameters(), plain_gradient(expected, step), strict=True):
            weight.data -= 0.01 * gradient
    trainer(**options).fit(module, sinusoids())
    assert_close(module.algorithm.state_dict(), expected.state_dict())


@pytest.mark.parametrize("by", ["norm", "value", "accumulating"])
def test_clipping_and_accumulation_have_their_effect(by):
    module = maml(optimizer=partial(torch.optim.SGD, lr=1.0))
    start = nn.utils.parameters_to_vector(module.parameters()).detach()
    first, second = (torch.cat([part.flatten() for part in plain_gradient(module.algorithm, step)]) for step in (0, 1))
    options, expected = {
        "norm": ({"gradient_clip_val": 0.1}, 0.1 * first / first.norm()),
        "value": ({"gradient_clip_val": 0.1, "gradient_clip_algorithm": "value"}, first.clamp(-0.1, 0.1)),
        "accumulating": ({"accumulate_grad_batches": 2}, (first + second) / 2),
    }[by]
    trainer(max_steps=1, **options).fit(module, sinusoids())
    assert not torch.allclose(expected, first)
    assert_close(start - nn.utils.parameters_to_vector(module.parameters()), expected)


@pytest.mark.parametrize(
    ("schedule", "warmup_steps", "rates"),
    [
        ("constant", 0, [1, 1, 1, 1]),
        ("linear", 0, [1, 0.75, 0.5, 0.25]),
        ("cosine", 0, [1, 0.853553, 0.5, 0.146447]),
        ("constant", 4, [0.25, 0.5, 0.75, 1]),
        ("cosine", 2, [0.5, 1, 1, 0.5]),
    ],
)
def test_a_logger_gets_each_schedules_rates_and_the_released_names(schedule, warmup_steps, rates):
    module = maml(optimizer=SGD, schedule=schedule, warmup_steps=warmup_steps)
    options = {"logger": CSVLogger(".", "", ""), "log_every_n_steps": 1, "callbacks": [LearningRateMonitor("step")]}
    trainer(max_steps=4, val_check_interval=2, **options).fit(module, sinusoids())
    with Path("metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    for name in ("lr-SGD", "train/meta_lr"):
        assert [float(row[name]) / 0.01 for row in rows if row[name]] == pytest.approx(rates, rel=1e-5)
    assert {"train/loss", "train/mse", "val/mse", "val/ci95", "val/inner_step_1"} <= rows[0].keys()


def test_early_stopping_and_the_optimisers_hooks():
    class Watcher(pl.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            expected = plain_gradient(module.algorithm, trainer.global_step)
            assert_close([weight.grad for weight in module.parameters()], list(expected))
            seen.append(trainer.global_step)

    seen, stopping = [], EarlyStopping("val/mse", min_delta=100, patience=2)
    trainer(max_steps=50, val_check_interval=2, callbacks=[stopping, Watcher()]).fit(maml(), sinusoids())
    assert seen == list(range(6))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["loop", "vmap", "compile"])
def test_a_resume_is_exact_from_every_kind_of_checkpoint(engine):
    def fit(path=None, callbacks=()):
        module = maml(DropoutNet, engine=engine, schedule="cosine")
        trainer(max_steps=7, val_check_interval=3, callbacks=list(callbacks)).fit(module, sinusoids(), ckpt_path=path)
        return module.state_dict()

    by_step = ModelCheckpoint("steps", "{step}", every_n_train_steps=1, save_top_k=-1)
    unbroken = fit(callbacks=[by_step, ModelCheckpoint("validated", "{step}", monitor="val/mse", save_top_k=-1)])
    for path in ("steps/step=3", "steps/step=4", "validated/step=3")[engine == "compile" :]:
        assert_close(fit(f"{path}.ckpt"), unbroken, rtol=0, atol=0)


@pytest.mark.parametrize("make", [partial(StochasticWeightAveraging, 0.01, 2), partial(EMAWeightAveraging, decay=0.7)])
def test_a_resume_with_averaged_weights_is_exact(make):
    def fit(path=None, *callbacks):
        stock = trainer(max_epochs=3, limit_train_batches=2, callbacks=[make(), *callbacks])
        stock.fit(module := maml(), sinusoids(val_tasks=1), ckpt_path=path)
        return module.state_dict()

    unbroken = fit(None, ModelCheckpoint("saved", "{step}", save_top_k=-1))
    assert_close(fit("saved/step=4.ckpt"), unbroken, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_algorithm_fits_and_tests_in_inference_mode(name):
    module = MetaLearner(CLASSIFIERS[name](MLP((1, 8, 8), 3, [4], norm=True)), engine="loop")
    data, before = EpisodeDataModule(Patterns(), Shape(3, 1, 2), 1, 0, 2, 2), copy.deepcopy(module.state_dict())
    stock = trainer(max_steps=2, val_check_interval=2)
    stock.fit(module, data)
    assert any(not torch.equal(before[key], weight) for key, weight in module.named_parameters())
    assert stock.test(module, data, verbose=False)[0]["test/diverged"] == 0
    assert module.summary["tasks"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("optimizer", "engine"), [("adamw", "compile"), ("muon", "vmap")])
def test_a_stock_trainer_gives_meta_trains_weights_bit_for_bit(optimizer, engine):
    words = "dataset=custom dataset._target_=toys.Patterns n_way=3 n_query=2 learner.width=2 steps=7 val_every=3"
    words += " log_every=2 val_tasks=2 meta_batch_size=2 meta_lr=0.01 schedule=cosine warmup_steps=2 grad_clip=0.5"
    words += f" optimizer={optimizer} engine={engine} stage=train figures=none logger=none hydra.run.dir=run"
    results = meta_exp.run([*words.split(), "algorithm.inner_lr=0.4", "train_n_query=2"])

    torch.manual_seed(seed_for("weights", 0))
    kind = {"adamw": torch.optim.AdamW, "muon": Muon}[optimizer]
    module = MetaLearner(MAML(Conv4((1, 8, 8), 3, width=2)), partial(kind, lr=0.01), engine, "cosine", warmup_steps=2)
    data = EpisodeDataModule(Patterns(), Shape(3, 1, 2), meta_batch_size=2, val_tasks=2)
    trainer(max_steps=7, val_check_interval=3, gradient_clip_val=0.5).fit(module, data)
    assert results["status"] == "finished"
    assert_close(module.algorithm.state_dict(), last_weights("run"), rtol=0, atol=0)


def test_the_data_modules_loader_by_itself_never_repeats_a_batch():
    ours, theirs = maml(), maml()
    trainer(max_steps=6).fit(ours, sinusoids())
    trainer(max_epochs=3, limit_train_batches=2).fit(theirs, sinusoids().train_dataloader())
    assert_close(theirs.state_dict(), ours.state_dict(), rtol=0, atol=0)


def test_a_layer_that_a_callback_unfreezes_is_audited_and_scheduled():
    class Unfreezing(BaseFinetuning):
        def freeze_before_training(self, module):
            self.freeze(module.algorithm.learner.module.linear1)

        def finetune_function(self, module, epoch, optimizer):
            if epoch == 1:
                assert module.audit["weights"] == 2
                self.unfreeze_and_add_param_group(module.algorithm.learner.module.linear1, optimizer, lr=1.0)

    module = maml(optimizer=SGD, schedule="linear")
    stock = trainer(max_steps=4, val_check_interval=2, callbacks=[Unfreezing()])
    stock.fit(module, sinusoids())
    assert module.audit["weights"] == 4
    assert [group["lr"] for group in stock.optimizers[0].param_groups] == [0, 0]


def test_the_users_own_loaders_of_episodes_work_too():
    batches = [meta_exp.training_tasks(Sinusoid(), SHAPE, 2, seed=0, step=step) for step in range(3)]
    loader = torch.utils.data.DataLoader(batches, batch_size=None, collate_fn=lambda episodes: episodes)
    ours, theirs, stock = maml(), maml(), trainer(max_epochs=1)
    trainer(max_steps=3).fit(ours, sinusoids())
    stock.fit(theirs, loader, loader)
    assert_close(theirs.state_dict(), ours.state_dict(), rtol=0, atol=0)
    assert math.isfinite(stock.callback_metrics["val/mse"])
    with pytest.raises(UsageError, match="must be an Episode"):
        trainer(max_steps=1).fit(maml(), torch.utils.data.DataLoader([torch.zeros(1)]))


@pytest.mark.parametrize(("precision", "dtype"), [("bf16-mixed", torch.bfloat16), ("64-true", torch.float64)])
def test_other_precisions_reach_the_network(precision, dtype):
    module, seen = maml(), []
    stock = trainer(max_steps=1, precision=precision)
    stock.fit(module, sinusoids())
    module.algorithm.learner.module.head.register_forward_hook(lambda *call: seen.append(call[2].dtype))
    stock.validate(module, sinusoids(), verbose=False)
    assert set(seen) == {dtype}
    assert module.audit["finite_differences"] == "agree"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"precision": "bf16-true"}, "precision='bf16-true'"),
        ({"overfit_batches": 1}, "overfit_batches"),
        ({"max_epochs": -1, "max_steps": -1}, "max_epochs=-1"),
        ({"callbacks": [GradientAccumulationScheduler({0: 2})]}, "callbacks=GradientAccumulationScheduler"),
        ({"callbacks": [ModelPruning("l1_unstructured")]}, "callbacks=ModelPruning"),
        ({"callbacks": [StochasticWeightAveraging(0.1)], "max_epochs": 1}, "callbacks=StochasticWeightAveraging"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(options, name):
    with pytest.raises(UsageError, match=rf"Trainer\({name}"):
        trainer(**{"max_steps": 1} | options).fit(MetaLearner(MAMLPlusPlus(MLP((1,), 1, norm=True))), sinusoids())


def test_batch_norm_is_never_shared_among_processes():
    with pytest.raises(UsageError, match="sync_batchnorm"):
        refuse_unsupported(trainer(strategy="ddp", devices=2, sync_batchnorm=True), MetaLearner.precisions, nn.ReLU())


def test_a_method_that_does_not_suit_the_data_is_refused():
    with pytest.raises(UsageError, match="ProtoNet can't learn the tasks of Sinusoid"):
        trainer(max_steps=1).fit(MetaLearner(ProtoNet(MLP((1,), 3), 3)), sinusoids())
    with pytest.raises(UsageError, match="Use PolicyMetaLearner"):
        trainer(max_steps=1).fit(maml(), EpisodeDataModule(Navigation(), SHAPE))


@pytest.mark.slow
def test_a_policy_trains_resumes_and_matches_meta_train():
    def fit(path=None):
        torch.manual_seed(seed_for("weights", 0))
        module = PolicyMetaLearner(rl.FOMAML(GaussianPolicy((2,), 4, [4]), 0.04, [1], discount=0.0), 0.03, "linear")
        data = EpisodeDataModule(Navigation(horizon=4), Shape(None, 3, 3), meta_batch_size=2, val_tasks=1, test_tasks=2)
        stock = trainer(max_steps=3, val_check_interval=2, callbacks=[ModelCheckpoint(".", "{step}", "val/return")])
        stock.fit(module, data, ckpt_path=path)
        return module.algorithm.state_dict(), stock.test(module, data, verbose=False)[0]["test/return"]

    words = "dataset=navigation algorithm=fomaml dataset.horizon=4 learner.hidden=[4] k_shot=3 train_n_query=3 steps=3"
    words += " meta_batch_size=2 val_tasks=1 test_tasks=2 algorithm.fisher_states=1000 algorithm.inner_lr_scales=[1]"
    words += " algorithm.test_inner_steps=1 algorithm.inner_lr=0.04 algorithm.discount=0 meta_lr=0.03 schedule=linear"
    results = meta_exp.run([*words.split(), "logger=none", "figures=none", "hydra.run.dir=run"])
    weights, score = fit()
    assert_close(weights, last_weights("run"), rtol=0, atol=0)
    assert score == pytest.approx(results["test"]["mean"])
    assert_close(fit("step=2.ckpt")[0], weights, rtol=0, atol=0)


DDP_SCRIPT = """
import sys, torch
from functools import partial
import pytorch_lightning as pl
from meta_exp import Shape
from meta_exp.algorithms import MAML
from meta_exp.data import Sinusoid
from meta_exp.learners import MLP
from meta_exp.training import EpisodeDataModule, MetaLearner

def run(**options):
    torch.manual_seed(0)
    network = MLP((1,), 1, [8])
    network.unused = torch.nn.Parameter(torch.ones(1))
    module = MetaLearner(MAML(network, 0.01), partial(torch.optim.SGD, lr=0.01), engine="loop")
    data = EpisodeDataModule(Sinusoid(), Shape(None, 5, 5), meta_batch_size=3, val_tasks=1, test_tasks=5)
    trainer = pl.Trainer(max_steps=3, val_check_interval=2, logger=False, enable_checkpointing=False, **options)
    trainer.fit(module, data)
    return module.state_dict(), trainer.test(module, data)

if __name__ == "__main__":
    shared = run(strategy=sys.argv[1], devices=2, accelerator="cpu")
    if torch.distributed.is_initialized():
        rank = torch.distributed.get_rank()
        torch.distributed.destroy_process_group()
        if rank:
            sys.exit()
    torch.save(shared, "shared.pt")
"""


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_lightnings_ddp_gives_one_processs_gradient_and_counts_each_task_once(strategy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("script.py").write_text(DDP_SCRIPT)
    in_new_process(run_script, "script.py", strategy)
    exec(DDP_SCRIPT, script := {"__name__": "script"})
    assert_close(torch.load("shared.pt", weights_only=True), script["run"]())
