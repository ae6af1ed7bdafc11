"""Every engine gives the loop's meta-gradient and scores, in float64."""

from contextlib import nullcontext

import pytest
import torch
from methods import CLASSIFIERS, build, outcome, three_way_episodes
from torch import nn
from torch.testing import assert_close
from toys import random_episodes

from meta_exp.algorithms import MAML, LSTMMetaLearner
from meta_exp.engines.cpu import convolution, toolchain
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.engines.cpu.program import Program, Workspace, run_side_by_side
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.trace import patches
from meta_exp.engines.trace.engine import TracedEngine
from meta_exp.engines.trace.layers import FastLayers
from meta_exp.engines.trace.recorder import CompileError, trace
from meta_exp.learners import MLP, Conv4, PhotoConv, ResNet12

pytestmark = pytest.mark.slow


class PatchEngine(TracedEngine):
    """The graph that a GPU compiles, run as it is."""

    def layers(self):
        return FastLayers(patches)


class Assorted(nn.Module):
    """A user's network, with options that the fast layers cover and others that they leave to torch."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 4, (3, 5), padding="same"),
            nn.GroupNorm(2, 4),
            nn.ReLU(inplace=True),
            nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2),
            nn.MaxPool2d(2),
            nn.Conv2d(4, 35, 2, stride=3, padding=1),
            nn.BatchNorm2d(35),
            nn.GELU(),
        )
        self.norm, self.attention = nn.LayerNorm(35), nn.MultiheadAttention(35, 5, batch_first=True)
        self.head = nn.Linear(4 * 35, 3)

    def forward(self, x):
        tokens = self.norm(self.body(x).view(len(x), 35, -1).transpose(1, 2))
        tokens = tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0]
        return self.head(tokens.tanh().flatten(1))


class Writing(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.conv, self.head, self.write = nn.Conv2d(1, 4, 3, stride=3), nn.Linear(36, 3), write

    def forward(self, x):
        features = self.conv(x)
        self.write(features)
        return self.head(features.tanh().flatten(1))


def one_block():
    """A quarter of conv4, for the tests that are about methods and not about layers."""
    first, *_, flatten, _ = Conv4((1, 8, 8), 3, width=3)
    return nn.Sequential(first, flatten, nn.Linear(48, 3))


def gradient(engine, episodes):
    """Where evaluation would only compile a program that another test has checked."""
    return engine.meta_gradient(episodes, "batch"), [weight.grad for weight in engine.algorithm.parameters()]


LEARNERS = {
    "writes_a_slice": lambda: Writing(lambda features: features[:, 1:3].mul_(2)),
    "strided": lambda: Conv4((1, 9, 9), 3, width=5, downsample="stride", head_init="normal", norm_scale=False),
    "odd_pooling": lambda: Conv4((1, 9, 9), 3, width=2, head_init="xavier"),
    "resnet": lambda: ResNet12((1, 9, 9), 3, widths=(3,)),
    "assorted": Assorted,
}
VARIANTS = {
    "chunked": lambda method: VmapEngine(method, chunk_size=2),
    "patches": lambda method: PatchEngine(VmapEngine(method, chunk_size=2)),
    "recomputed_loop": lambda method: TracedEngine(Engine(method), recompute=True),
    "recomputed_vmap": lambda method: TracedEngine(VmapEngine(method), recompute=True),
    "recomputed_compile": lambda method: CompiledEngine(method, recompute=True),
}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_method_compiles(name):
    method, episodes = build(name, one_block()), three_way_episodes()
    assert_close(outcome(CompiledEngine(method), episodes), outcome(Engine(method), episodes))


@pytest.mark.parametrize("name", LEARNERS)
def test_each_learner_compiles(name):
    method, episodes = build("maml", LEARNERS[name]()), random_episodes(3, size=9)
    method.inner_steps = method.test_inner_steps = 1
    expected = outcome(Engine(method), episodes, "support")
    assert_close(outcome(VARIANTS["patches"](method), episodes, "support"), expected)
    torch.set_num_threads(2)  # Two tasks then run side by side, and both threads share the third.
    assert_close(outcome(CompiledEngine(method), episodes, "support"), expected)


def test_optimised_convolutions_norms_and_pooling(optimised):
    network = nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(3, 3, 2, 2))
    method, episodes = MAML(nn.Sequential(network, nn.Flatten())).double(), random_episodes()
    assert_close(gradient(CompiledEngine(method), episodes), gradient(Engine(method), episodes))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
def test_convolutions_by_tiles_and_their_derivatives_are_torchs(dtype, tolerance):
    """The maps end inside a tile, the tiles end inside a batch and fill two parts, and the channels need filling."""
    width = 64 - toolchain.vector_bytes() // 4
    shapes = (23, 32, 11, 14), (width, 32, 3, 3), (23, width, 11, 14)
    tensors = [torch.randn(shape, dtype=dtype) for shape in shapes]
    image, weight, gradient = (tensor.requires_grad_() for tensor in tensors)

    def maps(layers):
        with layers:
            output = torch.conv2d(image, weight, padding=1)
        return [each.flatten() for each in (output, *torch.autograd.grad(output, [image, weight], gradient))]

    module = trace(lambda: torch.cat(maps(FastLayers(convolution))), tensors)
    assert sum("_tiles" in str(node.target) for node in module.graph.nodes) == 3
    instance, expected = Workspace().instance_of(Program(module)), maps(nullcontext())
    for place, tensor in zip(instance.inputs, tensors, strict=True):
        place.copy_(tensor.detach())
    torch.set_num_threads(2)
    run_side_by_side(instance.program, [instance])
    for found, each in zip(instance.output.split(list(map(len, expected))), expected, strict=True):
        assert (found - each).norm() < tolerance * each.norm()


@pytest.mark.parametrize("threads", [2, 5])
def test_threads_that_share_several_tasks_give_the_loops_gradient(threads):
    """Five threads divide the jobs of three tasks, so some have the end of one task and the start of the next."""
    network = PhotoConv((1, 32, 32), 3, widths=(16, 32, 4))
    nn.init.normal_(network.head.weight)
    method, episodes = MAML(network).double(), random_episodes(3, size=32)
    expected = gradient(Engine(method), episodes)
    torch.set_num_threads(threads)
    assert_close(gradient(CompiledEngine(method), episodes), expected)


def test_a_write_that_the_trace_would_lose_is_refused():
    method = build("maml", Writing(lambda features: features.view(len(features), -1).mul_(2)))
    with pytest.raises(CompileError, match="writes in place"):
        CompiledEngine(method).meta_gradient(random_episodes(size=9), "batch")


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["maml", "lstm"])
def test_chunking_and_recomputing_leave_the_gradient_unchanged(name, variant):
    method, episodes = build(name, one_block()), random_episodes(3)
    result = gradient if variant == "recomputed_compile" else outcome
    assert_close(result(VARIANTS[variant](method), episodes), result(Engine(method), episodes))


def test_float32_regression_with_its_own_exponential(optimised):
    method, episodes = (
        LSTMMetaLearner(MLP((1,), 1), inner_steps=2),
        random_episodes(regression=True).map(torch.Tensor.float),
    )
    assert_close(gradient(CompiledEngine(method), episodes), gradient(Engine(method), episodes), rtol=1e-3, atol=1e-5)


def test_a_batch_of_tiny_tasks_compiles_as_one_program():
    method, episodes = MAML(MLP((1,), 1, norm=True), 0.01, 2).double(), random_episodes(3, regression=True)
    assert_close(outcome(CompiledEngine(method, 2, batched=True), episodes), outcome(Engine(method), episodes))


def test_a_rule_over_thousands_of_weights_is_shared_among_threads(optimised):
    method = LSTMMetaLearner(MLP((1,), 1, hidden=(53, 47)), inner_steps=2, hidden_size=8, bias_init=False).double()
    episodes = random_episodes(1, regression=True)
    expected = gradient(Engine(method), episodes)
    torch.set_num_threads(2)
    assert_close(gradient(CompiledEngine(method), episodes), expected)


def test_compiled_code_follows_new_weights_rates_and_phases():
    method, episodes = build("maml_pp", one_block()), random_episodes()
    method.first_order_until = 0.05
    engines = CompiledEngine(method), Engine(method)
    for progress in (0.0, 0.02, 0.07, 0.5):
        gradients = []
        for engine in engines:
            engine.meta_gradient(episodes, "batch", progress)
            gradients.append([weight.grad for weight in method.parameters()])
        assert_close(*gradients)
        torch.optim.SGD(method.parameters(), 0.1).step()


def test_a_diverged_task_stays_visible_when_compiled():
    method, episodes = build("maml", one_block()).eval(), random_episodes()
    episodes.support.x[1, 0, 0, 3, 3] = torch.nan
    scores = CompiledEngine(method).scores(episodes, ("batch",))
    assert scores[:, 0, -1].isnan().tolist() == [False, True]
