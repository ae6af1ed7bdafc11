"""`meta_exp.adapt` follows the objective of its argument, its algorithm or its checkpoint, and takes pytrees."""

import copy

import pytest
import torch
import torch.nn.functional as F
from own_tasks import Huber, Reader, Sentences
from torch.testing import assert_close
from toys import SINUSOID

import meta_exp
from meta_exp import Classification, Regression, Shape, UsageError
from meta_exp.algorithms import MAML, ProtoNet
from meta_exp.learners import MLP


def after_one_step(network, loss, lr=0.1):
    network = copy.deepcopy(network)
    loss(network).backward()
    torch.optim.SGD(network.parameters(), lr).step()
    return network.state_dict()


def test_integer_targets_regress_unless_the_objective_has_classes():
    network, x, y = MLP((1,), 1, [4]), torch.randn(3, 1), torch.tensor([2, 0, 1])
    maml = MAML(network, 0.1)
    expected = after_one_step(network, lambda f: F.mse_loss(f(x)[:, 0], y.float()))
    assert_close(meta_exp.adapt(maml, x.tolist(), y.tolist()).state_dict(), expected)
    assert meta_exp.adapt(maml, x, y, objective=Classification())(x).shape == (3, 3)
    with pytest.raises(UsageError, match="Pass objective="):
        meta_exp.adapt(maml, x, y % 2)
    maml.objective = Regression()
    assert meta_exp.adapt(maml, x, y % 2)(x).shape == (3, 1)
    with pytest.raises(UsageError, match="can't do regression"):
        meta_exp.adapt(ProtoNet(network, 3), x, y, Regression())


@pytest.mark.parametrize("tagged", [False, True])
def test_ids_and_masks_adapt_by_sgd_under_inference_mode(tagged):
    network = Reader(3, tagged)
    x, y = meta_exp.evaluation_tasks(Sentences(tagged), "val", Shape(3, 2, 1), range(1)).select(0).support
    expected = after_one_step(network, lambda f: F.cross_entropy(f(x).flatten(0, -2), y.flatten()))
    with torch.inference_mode():
        adapted = meta_exp.adapt(MAML(network, 0.1), {key: value.tolist() for key, value in x.items()}, y)
    assert_close(adapted.state_dict(), expected)
    with pytest.raises(UsageError, match="don't fit outputs" if tagged else "no gap"):
        meta_exp.adapt(MAML(network), x, y + 1)
    if not tagged:
        assert meta_exp.adapt(ProtoNet(network, 3), x, y % 2)(x).shape == (6, 2)


@pytest.mark.slow
def test_a_checkpoint_remembers_its_objective_and_an_older_one_implies_it(meta_train):
    own = ["dataset._target_=own_tasks.RobustSinusoid", "algorithm.inner_lr=0.1", "algorithm.test_inner_steps=1"]
    assert meta_train(*SINUSOID, *own, "logger=none", "hydra.run.dir=run") == 0
    x, y, untrusted = torch.randn(3, 1), torch.tensor([[2], [0], [1]]), meta_exp.load("run").algorithm
    network = untrusted.learner.module
    expected = after_one_step(network, lambda f: F.huber_loss(f(x), y.float(), delta=0.5))
    assert_close(meta_exp.adapt(meta_exp.load("run", trust=True).algorithm, x, y).state_dict(), expected)
    assert_close(meta_exp.adapt(untrusted, x, y, Huber(0.5)).state_dict(), expected)
    with pytest.raises(UsageError, match="trust=true"):
        meta_exp.adapt(untrusted, x, y)

    stored = torch.load("run/checkpoints/best.ckpt", weights_only=True)
    stored["description"]["objective"] = None
    torch.save(stored, "older.ckpt")
    expected = after_one_step(network, lambda f: F.mse_loss(f(x), (y % 2).float()))
    assert_close(meta_exp.adapt(meta_exp.load("older.ckpt").algorithm, x, y % 2).state_dict(), expected)
