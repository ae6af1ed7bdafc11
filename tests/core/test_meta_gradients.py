"""Meta-gradients against finite differences, closed forms and definitions, in float64."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import random_episodes

from meta_exp.algorithms import FOMAML, MAML, LSTMMetaLearner
from meta_exp.core import inner_loop
from meta_exp.core.episode import Episode, Examples
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.learners import MLP, Conv4
from meta_exp.rules.coordinates import log_and_sign

ENGINES = [Engine, VmapEngine]


def conv4():
    network = Conv4((1, 8, 8), 3, width=3, head_init="xavier")
    for weight in network.parameters():  # away from scale 1 and shift 0, where mistakes cancel
        weight.data += 0.1 * torch.randn_like(weight)
    return network


def meta_gradient(algorithm, episodes, engine=Engine, query_norm="batch"):
    engine(algorithm).meta_gradient(episodes, query_norm)
    return {name: weight.grad.clone() for name, weight in algorithm.named_parameters() if weight.grad is not None}


def assert_matches_differences(algorithm, gradient, loss):
    """A central difference along a random direction, for each parameter tensor."""
    for name, weight in algorithm.named_parameters():
        direction, start, losses = torch.randn_like(weight), weight.detach().clone(), []
        for sign in (1, -1):
            weight.data = start + sign * 1e-7 * direction
            with torch.no_grad():
                losses.append(loss())
        weight.data = start
        expected = (losses[0] - losses[1]).item() / 2e-7
        assert (gradient[name] * direction).sum().item() == pytest.approx(expected, rel=1e-4, abs=1e-7), name


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("query_norm", ["batch", "support"])
def test_maml_matches_finite_differences_through_conv4(engine, query_norm):
    maml, episodes = MAML(conv4(), 0.1, inner_steps=2, learn_inner_lr=True).double(), random_episodes(1)
    gradient = meta_gradient(maml, episodes, engine, query_norm)
    assert "rule.lr" in gradient
    assert_matches_differences(maml, gradient, lambda: maml.meta_loss(episodes.select(0), query_norm)[0])


def test_maml_matches_the_closed_form_on_a_line():
    model, alpha = nn.Linear(1, 1, bias=False).double(), 0.125
    theta = model.weight.item()
    one = torch.ones(1, 1, 1, dtype=torch.float64)
    episodes = Episode(Examples(one, 2 * one), Examples(one, 3 * one), one)
    shrink = (1 - 2 * alpha) ** 3  # each step takes θ − 2 to (1 − 2α)(θ − 2)
    query_gradient = 2 * (2 + shrink * (theta - 2) - 3)
    for method, expected in ((MAML, shrink * query_gradient), (FOMAML, query_gradient)):
        (gradient,) = meta_gradient(method(model, alpha, inner_steps=3).double(), episodes).values()
        assert gradient.item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("engine", ENGINES)
def test_fomaml_is_the_query_gradient_after_ordinary_sgd(engine):
    network, episodes = conv4().double(), random_episodes(2)
    expected = [torch.zeros_like(weight) for weight in network.parameters()]
    for task in range(2):
        support, query, _ = episodes.select(task)
        adapted = copy.deepcopy(network)
        sgd = torch.optim.SGD(adapted.parameters(), lr=0.125)
        for _ in range(3):
            F.cross_entropy(adapted(support.x), support.y).backward()
            sgd.step()
            sgd.zero_grad()
        F.cross_entropy(adapted(query.x), query.y).backward()
        expected = [total + weight.grad / 2 for total, weight in zip(expected, adapted.parameters(), strict=True)]
    gradient = meta_gradient(FOMAML(network, 0.125, inner_steps=3).double(), episodes, engine)
    torch.testing.assert_close(list(gradient.values()), expected)


def lively_lstm(network, **options):
    lstm = LSTMMetaLearner(network, inner_steps=3, **options).double()
    for weight in lstm.rule.parameters():  # at their start the gates barely depend on their inputs
        weight.data += 0.3 * torch.randn_like(weight)
    return lstm


@pytest.mark.parametrize("layers", [1, 2])
def test_lstm_matches_finite_differences_with_its_inputs_held_fixed(layers, monkeypatch):
    lstm, episodes = lively_lstm(conv4(), layers=layers), random_episodes(1)
    inputs = []
    hook = lstm.rule.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[1:3]))
    gradient = meta_gradient(lstm, episodes)
    hook.remove()

    def loss():
        replay = iter(inputs)
        monkeypatch.setattr(inner_loop, "gradient_and_loss", lambda *_: next(replay))
        return lstm.meta_loss(episodes.select(0))[0]

    assert_matches_differences(lstm, gradient, loss)


def test_lstm_with_second_derivatives_matches_plain_finite_differences():
    lstm, episodes = lively_lstm(MLP((1,), 1, [4]), second_order=True), random_episodes(1, regression=True)
    assert_matches_differences(lstm, meta_gradient(lstm, episodes), lambda: lstm.meta_loss(episodes.select(0))[0])


@pytest.mark.parametrize("layers", [1, 2])
def test_lstm_with_an_open_forget_gate_and_a_constant_input_gate_is_sgd(layers):
    network, support = conv4().double(), random_episodes(1).select(0).support
    lstm = LSTMMetaLearner(copy.deepcopy(network), inner_steps=4, layers=layers).double()
    for gate, bias in ((lstm.rule.input_gate, math.log(0.2 / 0.8)), (lstm.rule.forget_gate, 100.0)):
        nn.init.zeros_(gate.weight)
        nn.init.constant_(gate.bias, bias)
    sgd = torch.optim.SGD(network.parameters(), lr=0.2)
    for _ in range(4):
        sgd.zero_grad()
        F.cross_entropy(network(support.x), support.y).backward()
        sgd.step()
    torch.testing.assert_close(lstm.adapt(support).params, dict(network.named_parameters()))


def test_the_lstm_starts_as_slow_sgd_and_its_size_ignores_the_learners():
    small, large = (LSTMMetaLearner(MLP((1,), 1, [width])).rule for width in (2, 200))
    assert [weight.shape for weight in small.parameters()] == [weight.shape for weight in large.parameters()]
    assert -5 <= small.input_gate.bias <= -4
    assert 4 <= small.forget_gate.bias <= 5


def test_preprocessing_follows_both_cases_of_its_definition():
    values = [0.0, 1e-6, -2e-5, 1e-3, -7.0]
    expected = [
        (math.log(abs(x)) / 10, math.copysign(1, x)) if abs(x) >= math.exp(-10) else (-1, math.exp(10) * x)
        for x in values
    ]
    torch.testing.assert_close(log_and_sign(torch.tensor(values)).T, torch.tensor(expected))


def other_norms():
    layers = nn.Conv2d(1, 4, 3), nn.InstanceNorm2d(4, affine=True), nn.Tanh(), nn.GroupNorm(2, 4), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(144, 6), nn.LayerNorm(6), nn.BatchNorm1d(6), nn.Linear(6, 3))


@pytest.mark.parametrize("method", [MAML, FOMAML, LSTMMetaLearner])
@pytest.mark.parametrize("network", [conv4, other_norms, lambda: MLP((1,), 1, [5, 5])], ids=["conv4", "norms", "mlp"])
def test_vmap_matches_the_loop(method, network):
    algorithm = method(network(), inner_steps=2).double()
    episodes = random_episodes(3, regression=isinstance(algorithm.learner.module, MLP))
    torch.testing.assert_close(meta_gradient(algorithm, episodes, VmapEngine), meta_gradient(algorithm, episodes))
    scores = [engine(algorithm.eval()).scores(episodes, ("batch", "support")) for engine in ENGINES]
    torch.testing.assert_close(*scores)
