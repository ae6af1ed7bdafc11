"""Nothing passes between queries under `support`, between tasks, or from evaluation into the model."""

import copy

import pytest
import torch
from torch import nn
from toys import random_episodes

from meta_exp.algorithms import MAML, LSTMMetaLearner
from meta_exp.core.learner import Learner
from meta_exp.engines.eager import Engine, VmapEngine


def network():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 3)).double()


@pytest.mark.parametrize(("query_norm", "independent"), [("support", True), ("batch", False)])
def test_only_batch_statistics_let_queries_affect_one_another(query_norm, independent):
    maml, (support, query, _) = MAML(network()).eval(), random_episodes(1).select(0)
    adapted = maml.adapt(support)
    alone = torch.cat([maml.predict(adapted, x[None], query_norm) for x in query.x])
    assert torch.allclose(alone, maml.predict(adapted, query.x, query_norm)) == independent


def test_support_statistics_are_those_that_batch_norm_would_keep():
    plain, (support, query, _) = network(), random_episodes(1).select(0)
    learner = Learner(copy.deepcopy(plain))
    features = plain[0](support.x).detach()
    plain[1].running_var, plain[1].running_mean = torch.var_mean(features, dim=(0, 2, 3), correction=0)
    torch.testing.assert_close(learner({}, query.x, statistics_of=support.x), plain.eval()(query.x))


@pytest.mark.parametrize("engine", [Engine, VmapEngine])
@pytest.mark.parametrize("method", [MAML, LSTMMetaLearner])
def test_evaluation_changes_nothing_and_tasks_stay_apart(engine, method):
    algorithm = method(nn.Sequential(nn.Linear(1, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)), inner_steps=2).double()
    before, episodes = copy.deepcopy(algorithm.state_dict()), random_episodes(3, regression=True)
    alone = engine(algorithm.eval()).scores(episodes.select(slice(2, 3)), ("batch", "support"))
    episodes.support.x[0] = torch.nan
    together = engine(algorithm).scores(episodes, ("batch", "support"))
    assert together[0, :, -1].isnan().all()
    torch.testing.assert_close(together[2:], alone)
    torch.testing.assert_close(algorithm.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in algorithm.parameters())
