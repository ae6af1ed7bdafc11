"""A start that depends on the support set, and inner steps under inference mode."""

import copy

import pytest
import torch
from methods import CLASSIFIERS, build, outcome, three_way_episodes
from own_tasks import PrototypeStart
from torch import nn
from torch.testing import assert_close
from toys import Recurrent, random_episodes

from meta_exp.algorithms import MAML, ProtoNet
from meta_exp.engines.choose import Choice
from meta_exp.engines.eager import Engine


def network():
    return nn.Sequential(nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.Tanh()), nn.Linear(4, 3)).double()


def test_a_head_that_starts_from_prototypes_is_protonet_and_has_the_true_meta_gradient():
    method, episodes = PrototypeStart(network(), 0.3, inner_steps=2), random_episodes(1)
    episode, protonet = episodes.select(0), ProtoNet(copy.deepcopy(method.learner.module), 3)
    first = method.predict(next(method.iterates(episode.support)), episode.query.x)
    assert_close(first.softmax(dim=1), protonet.meta_loss(episode)[1].softmax(dim=1))

    Engine(method).meta_gradient(episodes, "batch")
    for weight in method.learner.module[0].parameters():
        direction, start, losses = torch.randn_like(weight), weight.data, []
        for step in (1e-6, -1e-6):
            weight.data = start + step * direction
            losses.append(method.meta_loss(episode)[0].detach())
        weight.data = start
        assert_close((weight.grad * direction).sum(), (losses[0] - losses[1]) / 2e-6, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("engine", "recompute"), [("vmap", False), ("compile", False), ("compile", True)])
def test_such_a_start_passes_the_audit_on_every_engine(engine, recompute):
    method, episodes = PrototypeStart(network(), 0.3, inner_steps=2), random_episodes(2)
    method.learner.module[1].requires_grad_(False)  # the prototypes replace the head, so it gets no gradient
    chosen = Choice(method, episodes, "batch", recompute=recompute).choose(engine)
    assert chosen.audit["finite_differences"] == "agree"
    assert_close(outcome(chosen.engine, episodes), outcome(Engine(method), episodes))


@pytest.mark.parametrize("name", [*CLASSIFIERS, "recurrent"])
def test_inference_mode_changes_no_result(name):
    method = build(name) if name in CLASSIFIERS else MAML(Recurrent(), 0.1).double()
    episodes = three_way_episodes() if name in CLASSIFIERS else random_episodes(regression=True)
    expected = method.meta_loss(episodes.select(0))
    with torch.inference_mode():
        episodes = episodes.map(torch.clone)
        assert_close(method.meta_loss(episodes.select(0)), expected)
        if name in CLASSIFIERS:
            assert_close(torch.vmap(method.meta_loss)(episodes)[1][0], expected[1])
