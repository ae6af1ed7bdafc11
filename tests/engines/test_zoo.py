"""Each network of the zoo gets the right meta-gradient from each engine, or is refused by name."""

import copy
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import zoo
from torch.testing import assert_close
from toys import random_episodes

import meta_exp
from meta_exp.algorithms import MAML
from meta_exp.base.errors import UsageError
from meta_exp.engines.choose import Choice
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.engines.eager import Engine, VmapEngine

pytestmark = pytest.mark.slow
RATE = 0.25
# Part of the gradient is stopped on purpose in these, so plain finite differences aren't their truth.
STOP_GRADIENTS = ("padded embedding", "straight-through by detach", "under no_grad", "running average", "spectral norm")
RUNNABLE = zoo.EVERY_ENGINE | zoo.SOME_ENGINES | {name: make for name, (make, _) in zoo.ONLY_THE_LOOP.items()}


def build(name):
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    torch.set_default_dtype(torch.float64)
    try:
        return RUNNABLE[name]()
    finally:
        torch.set_default_dtype(torch.float32)


def gradient(engine, episodes):
    engine.meta_gradient(episodes, "batch")
    return {name: weight.grad for name, weight in engine.algorithm.learner.module.named_parameters()}


def loss_after_ordinary_sgd(network, episode):
    """No code of ours runs here."""
    F.cross_entropy(network(episode.support.x), episode.support.y).backward()
    torch.optim.SGD(network.parameters(), RATE).step()
    return F.cross_entropy(network(episode.query.x), episode.query.y).item()


def gradient_by_plain_autograd(network, episode):
    def loss(weights, examples):
        return F.cross_entropy(torch.func.functional_call(network, weights, examples.x), examples.y)

    start = dict(network.named_parameters())
    inner = torch.autograd.grad(loss(start, episode.support), [*start.values()], create_graph=True)
    loss({name: start[name] - RATE * step for name, step in zip(start, inner, strict=True)}, episode.query).backward()
    return {name: weight.grad for name, weight in start.items()}


@pytest.mark.parametrize("name", [name for name in RUNNABLE if name != "a generator in a closure"])
def test_the_loop_has_the_true_gradient_and_the_audit_agrees(name):
    episodes = random_episodes(1)
    found = gradient(Engine(MAML(build(name), RATE).double()), episodes)
    assert Choice(MAML(build(name), RATE), episodes, "batch").choose("loop").audit["finite_differences"] == "agree"
    if name in STOP_GRADIENTS:
        assert_close(found, gradient_by_plain_autograd(build(name), episodes.select(0)))
        return
    directions = {key: torch.randn_like(value) for key, value in found.items() if value is not None}
    losses = []
    for step in (1e-7, -1e-7):
        network = build(name)
        for key, direction in directions.items():
            network.get_parameter(key).data += step * direction
        losses.append(loss_after_ordinary_sgd(network, episodes.select(0)))
    slope = sum((found[key] * direction).sum().item() for key, direction in directions.items())
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-7, rel=1e-5)


@pytest.mark.parametrize("name", zoo.EVERY_ENGINE)
def test_every_engine_agrees_and_tracing_leaves_the_network_as_it_was(name):
    maml, episodes = MAML(build(name), RATE).double(), random_episodes(2)
    weights = [*maml.named_parameters(remove_duplicate=False)]
    before = copy.deepcopy(maml.state_dict())
    compiled = gradient(CompiledEngine(maml), episodes)
    assert all(maml.get_parameter(key) is weight for key, weight in weights)
    assert_close(maml.state_dict(), before, rtol=0, atol=0)
    expected = gradient(Engine(maml), episodes)
    assert_close(compiled, expected)
    assert_close(gradient(VmapEngine(maml), episodes), expected)

    support, query, _ = episodes.select(0)
    if name == "direct batch norm":  # a plain network has nowhere to keep the support set's statistics
        with pytest.raises(UsageError, match="calls it as a function"):
            meta_exp.adapt(maml, *support)
    else:
        with torch.no_grad():
            predicted = maml.eval().predict(maml.adapt(support), query.x, "support")
            assert_close(meta_exp.adapt(maml, *support)(query.x), predicted)


@pytest.mark.parametrize("name", sorted(zoo.SOME_ENGINES.keys() - {"dropout", "torch's noise"}))
def test_each_other_engine_is_right_or_refused_by_name(name):
    maml, episodes = MAML(build(name), RATE).double(), random_episodes(2)
    expected = gradient(Engine(maml), episodes)
    choice = Choice(maml, episodes, "batch")
    engine, reason, audit = choice.choose("auto")
    assert_close(gradient(engine, episodes), expected)
    assert all(f"not {rejected}, as " in reason for rejected in audit["rejected"])
    assert engine.name == "compile" or "compile" in audit["rejected"]
    try:
        assert_close(gradient(choice.choose("vmap").engine, episodes), expected)
    except UsageError as error:
        assert str(error).startswith("engine=vmap can't be used, as ")


@pytest.mark.parametrize("name", zoo.ONLY_THE_LOOP)
def test_state_that_a_recording_would_freeze_gets_the_loop(name):
    choice, cause = Choice(MAML(build(name), RATE), random_episodes(2), "batch"), zoo.ONLY_THE_LOOP[name][1]
    engine, reason, _ = choice.choose("auto")
    assert type(engine) is Engine
    assert cause in reason
    with pytest.raises(UsageError, match=f"engine=compile .*{cause}"):
        choice.choose("compile")


@pytest.mark.parametrize("name", zoo.REFUSED)
def test_what_no_engine_gets_right_is_refused_with_its_cause(name):
    make, cause = zoo.REFUSED[name]
    with pytest.raises(UsageError, match=cause):
        Choice(MAML(make().double(), RATE), random_episodes(2), "batch").choose("auto")


def test_a_deliberate_surrogate_gradient_trains_as_written_and_is_noted():
    network = zoo.Net(lambda net, h: zoo.ReversedGradient.apply(h)).double()
    audit = Choice(MAML(network, RATE), random_episodes(2), "batch").choose("loop").audit
    assert "own backward pass isn't the derivative of its output, for first.weight" in audit["finite_differences"]


def test_batch_norm_that_is_called_as_a_function_takes_the_supports_statistics_too():
    def middle(net, h):
        return F.batch_norm(h, net.mean, net.variance, training=net.training)

    maml = MAML(zoo.Net(middle, mean=torch.zeros(2), variance=torch.ones(2))).double()
    support, query, _ = random_episodes(1).select(0)
    adapted = maml.adapt(support)
    in_training = maml.predict(adapted, query.x)
    assert_close(maml.eval().predict(adapted, query.x), in_training)
    alone = torch.cat([maml.predict(adapted, x[None], "support") for x in query.x])
    assert_close(alone, maml.predict(adapted, query.x, "support"))
