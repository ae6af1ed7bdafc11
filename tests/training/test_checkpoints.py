"""A checkpoint from the user's own Trainer never loads into another algorithm without a word."""

import zipfile
from functools import partial
from pathlib import Path

import pytest
import torch
from methods import CLASSIFIERS
from stock_trainer import sinusoids, trainer
from torch.testing import assert_close

from meta_exp import Learner, UsageError
from meta_exp.algorithms import FOMAML, MAML
from meta_exp.core.algorithm import GradientBased
from meta_exp.learners import MLP
from meta_exp.rl import methods as rl
from meta_exp.rl.policy import GaussianPolicy
from meta_exp.rules.sgd import SGD
from meta_exp.training import MetaLearner, PolicyMetaLearner

network, policy = partial(MLP, (1,), 1, [4]), partial(GaussianPolicy, (2,), 4, [4])


class Own(MAML):
    def __init__(self, learner, scales=(1, 2), squash=torch.tanh, **options):
        super().__init__(learner, **options)


def saved(module, folder):
    stock = trainer()
    stock.strategy.connect(module)
    stock.save_checkpoint(folder / "own.ckpt")
    return folder / "own.ckpt"


@pytest.mark.parametrize(
    ("trained", "other", "message"),
    [
        (lambda: MAML(network(), 0.01), lambda: MAML(network()), "inner_lr=0.01, and this one has 0.4. Build"),
        (lambda: MAML(network()), lambda: FOMAML(network()), "class=MAML, and this one has FOMAML"),
        (lambda: MAML(Learner(network(), ["head"])), lambda: MAML(network()), r"learner.adapt_layers=\[head\]"),
        (lambda: Own(network(), [1, 3]), lambda: Own(network()), r"scales=\[1, 3\], and this one has \[1, 2\]"),
        (lambda: Own(network(), squash=torch.sin), lambda: Own(network()), "squash=.*sin"),
        (lambda: Own(network(), inner_steps=2), lambda: Own(network()), "inner_steps=2"),
        (
            lambda: GradientBased(network(), SGD(0.1), 1, None, True),
            lambda: GradientBased(network(), SGD(0.2), 1, None, True),
            "rule.lr=0.1",
        ),
        (lambda: rl.MAML(policy(), discount=0.5), lambda: rl.MAML(policy()), "discount=0.5"),
    ],
)
@pytest.mark.slow
def test_other_arguments_are_refused_unless_they_are_meant(tmp_path, caplog, trained, other, message):
    kind = PolicyMetaLearner if isinstance(trained(), rl.MAML) else MetaLearner
    module = kind(trained())
    load = partial(kind.load_from_checkpoint, saved(module, tmp_path), weights_only=True)
    assert_close(load(algorithm=trained()).state_dict(), module.state_dict())
    assert "The checkpoint" not in caplog.text
    with pytest.raises(UsageError, match=message):
        load(algorithm=other())
    assert_close(load(algorithm=other(), strict=False).state_dict(), module.state_dict())
    assert "The checkpoint's algorithm has" in caplog.text


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_every_method_loads_into_its_twin(tmp_path, name):
    module, twin = (MetaLearner(CLASSIFIERS[name](MLP((1, 8, 8), 3, [4], norm=True))) for _ in range(2))
    loaded = MetaLearner.load_from_checkpoint(saved(module, tmp_path), algorithm=twin.algorithm, weights_only=True)
    assert_close(loaded.state_dict(), module.state_dict())


def test_equal_values_in_another_form_are_the_same(tmp_path):
    path = saved(MetaLearner(Own(network(), [1.0, 2.0], inner_lr=1)), tmp_path)
    loaded = MetaLearner.load_from_checkpoint(path, algorithm=Own(network(), (1, 2), inner_lr=1.0))
    assert loaded.algorithm.rule.lr == 1


def test_a_trainer_neither_resumes_nor_tests_with_other_arguments(tmp_path):
    path = saved(MetaLearner(MAML(network(), 0.01)), tmp_path)
    for stage in ("fit", "test"):
        with pytest.raises(UsageError, match=r"inner_lr=0\.01"):
            getattr(trainer(max_steps=1), stage)(MetaLearner(MAML(network())), sinusoids(), ckpt_path=path)


def test_a_released_checkpoint_loads_and_says_that_it_cannot_be_checked(tmp_path, caplog):
    with zipfile.ZipFile(Path(__file__).parents[1] / "release/b446284/stored.zip") as archive:
        path = archive.extract("own-trainer.ckpt", tmp_path)
    method = MAML(MLP((1,), 1, hidden=[8, 8]), inner_lr=0.003)
    module = MetaLearner.load_from_checkpoint(path, algorithm=method, weights_only=True)
    assert_close(module.state_dict(), torch.load(path, weights_only=True)["state_dict"], rtol=0, atol=0)
    assert "doesn't record its algorithm's arguments" in caplog.text
    stock = trainer(max_steps=3)
    stock.fit(module, sinusoids(), ckpt_path=path)
    assert stock.global_step == 3
