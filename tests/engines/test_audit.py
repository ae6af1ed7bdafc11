"""The audit catches planted faults, raises no false alarm, and leaves no trace."""

import copy
import random
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
import zoo
from methods import build, three_way_episodes
from processes import in_new_process, modules_imported_by
from torch import nn
from torch.testing import assert_close
from toys import SINUSOID, random_episodes, read_results

from meta_exp import Episode, Examples
from meta_exp.algorithms import FOMAML, MAML, ProtoNet, Reptile
from meta_exp.base.errors import UsageError
from meta_exp.core import layers as core_layers
from meta_exp.engines import static
from meta_exp.engines.audit import comparison
from meta_exp.engines.choose import Choice
from meta_exp.engines.cpu import convolution
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.trace import layers
from meta_exp.learners import MLP, Conv1d


def in_float32(episodes):
    return episodes.map(lambda x: x.float() if x.is_floating_point() else x)


def choice_for(network, method=MAML):
    return Choice(method(network), in_float32(random_episodes(1)), "batch")


def small_network():
    """Its head of zeros gives the body no inner gradient at the initial weights."""
    network = zoo.layers(nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2))
    nn.init.zeros_(network.head.weight)
    return network


def zero_the_gradient_of_convolutions(monkeypatch):
    correlate = convolution.correlate
    monkeypatch.setattr(convolution, "correlate", lambda *arguments: 0 * correlate(*arguments))
    return small_network()


def drop_a_second_order_term_of_batch_norm(monkeypatch):
    backward = layers._Standardise.backward
    monkeypatch.setattr(layers._Standardise, "backward", staticmethod(lambda ctx, dy, dr: backward(ctx, dy, 0 * dr)))
    return small_network()


def negate_the_gradient_under_dropout(monkeypatch):
    unflatten = static._unflatten
    monkeypatch.setattr(static, "_unflatten", lambda *arguments: -unflatten(*arguments))
    return zoo.SOME_ENGINES["dropout"]()


@pytest.mark.parametrize(
    "plant",
    [zero_the_gradient_of_convolutions, drop_a_second_order_term_of_batch_norm, negate_the_gradient_under_dropout],
)
@pytest.mark.slow
def test_a_fault_of_the_compiler_is_caught(monkeypatch, plant):
    monkeypatch.setattr("meta_exp.engines.workload.Workload.is_tiny", lambda _: False)
    choice = choice_for(plant(monkeypatch))
    with pytest.raises(UsageError, match=r"engine=compile can't be used, as its meta-gradient of .* off the loop's"):
        choice.choose("compile")
    engine, reason, audit = choice.choose("auto")
    assert engine.name == "loop"
    assert audit["rejected"]["compile"] in reason


def test_a_small_fault_in_one_weight_is_named(monkeypatch):
    def differentiate(engine, *arguments):
        outcome = Engine.differentiate(engine, *arguments)
        engine.algorithm.learner.module.first.bias.grad *= 1.01
        return outcome

    monkeypatch.setattr(VmapEngine, "differentiate", differentiate)
    with pytest.raises(UsageError, match=r"meta-gradient of first.bias is up to 1% off the loop's in float64"):
        choice_for(small_network()).choose("vmap")


def test_a_fault_in_evaluation_is_caught(monkeypatch):
    monkeypatch.setattr(VmapEngine, "scores", lambda *arguments: 2 * Engine.scores(*arguments))
    tasks = random_episodes(2, regression=True)
    with pytest.raises(UsageError, match="scores in evaluation differ"):
        Choice(MAML(MLP((1,), 1), 0.01).double(), tasks, "batch", evaluation=(tasks, ("batch",))).choose("vmap")


def test_torchs_own_wrong_second_derivative_is_caught(monkeypatch):
    monkeypatch.delitem(core_layers.REPLACEMENTS, torch._weight_norm)
    with pytest.raises(UsageError, match=r"parametrizations.weight.original.* differs from finite differences"):
        choice_for(zoo.layers(nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)))).choose("loop")


@pytest.mark.parametrize("method", [FOMAML, Reptile])
def test_a_wrong_inner_gradient_is_caught_in_a_first_order_method(monkeypatch, method):
    monkeypatch.setattr("meta_exp.core.learner.without_checkpointing", nullcontext)
    network = zoo.Net(lambda net, h: zoo.checkpoint(net.layer, h, use_reentrant=False), layer=nn.Linear(4, 4))
    with pytest.raises(UsageError, match="differs from finite differences"):
        choice_for(network, method).choose("loop")


def test_a_first_order_method_takes_a_network_whose_second_derivative_is_wrong():
    network = zoo.REFUSED["a wrong second derivative"][0]()
    assert choice_for(network, FOMAML).choose("loop").audit["finite_differences"] == "agree"


def test_rounding_is_told_from_a_fault_in_float64(monkeypatch):
    monkeypatch.setattr(comparison, "TOLERANCE", 1e-12)  # as in a network so large that rounding always shows
    audit = choice_for(small_network()).choose("vmap").audit
    assert audit["largest_error_in_float64"] < 1e-10 < audit["largest_error"]


@pytest.mark.parametrize("engine", ["vmap", "compile"])
@pytest.mark.parametrize("name", ["dropout", "torch's noise"])
@pytest.mark.slow
def test_random_networks_are_compared_on_the_same_draws(name, engine):
    audit = Choice(MAML(zoo.SOME_ENGINES[name]()).double(), random_episodes(2), "batch").choose(engine).audit
    assert audit["largest_error"] < 1e-9


def test_every_phase_is_checked():
    method = build("maml_pp", zoo.REFUSED["a wrong second derivative"][0]())
    method.first_order_until = 0.5
    method.anneal(0)
    with pytest.raises(UsageError, match="differs from finite differences"):
        Choice(method, three_way_episodes(), "batch").choose("loop")
    assert not method.second_order


def test_the_audit_leaves_weights_state_and_random_streams_as_they_were():
    def middle(net, h):
        net.calls += 1
        return net.layer(h) * net.rng.random() * np.random.rand() * random.random()

    def everything():
        streams = torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()
        return *streams, network.calls, network.rng.bit_generator.state, maml.training

    network = zoo.Net(middle, layer=nn.Dropout(), calls=0, rng=(rng := np.random.default_rng(0)))
    maml, episodes = MAML(network).double().eval(), random_episodes(2)
    before, weights = everything(), copy.deepcopy(maml.state_dict())
    Choice(maml, episodes, "batch").choose("auto")
    assert everything() == before
    assert network.rng is rng
    assert_close(maml.state_dict(), weights, rtol=0, atol=0)
    assert all(weight.grad is None for weight in maml.parameters())


CHANGES = {
    "a number": lambda net, step: setattr(net, "gain", 1 - step / 10),
    "a NumPy number": lambda net, step: setattr(net, "gain", np.cos(step)),
    "a tensor": lambda net, step: net.plain.mul_(0.9),
    "an entry": lambda net, step: net.options.update(gain=step),
    "a hook": lambda net, step: net.head.register_forward_hook(lambda *call: 0.9 * call[2]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_value_that_changes_in_training_is_never_frozen(change):
    parts = {"gain": 1.0, "plain": torch.ones(4).double(), "options": {"gain": 1}}
    network = zoo.Net(lambda net, h: h * net.gain * net.plain * net.options["gain"], **parts).double()
    maml, episodes = MAML(network).double(), random_episodes(1)
    engine = Choice(maml, episodes, "batch", recompute=True).choose("loop").engine
    engine.meta_gradient(episodes, "batch")
    assert not engine.changes.total()
    for step in range(2, 7):
        CHANGES[change](network, step)
        assert_close(engine.meta_gradient(episodes, "batch"), Engine(maml).meta_gradient(episodes, "batch"))
    assert list(engine.recordings.values()) == [None]


def test_noise_that_a_flag_switches_on_later_is_not_frozen():
    network = zoo.Net(lambda net, h: h * np.random.rand() if net.is_noisy else h, is_noisy=False).double()
    episodes = random_episodes(2)
    engine = Choice(MAML(network).double(), episodes, "batch", recompute=True).choose("vmap").engine
    network.is_noisy = True
    assert len({engine.meta_gradient(episodes, "batch")[0].item() for _ in range(3)}) == 3
    assert type(engine.eager) is Engine


def test_episodes_of_ever_new_shapes_stop_being_recorded():
    maml = MAML(MLP((1,), 1, [2]), 0.01).double()
    engine = Choice(maml, random_episodes(1, regression=True), "batch", recompute=True).choose("loop").engine
    for n_points in range(1, 12):
        episodes = random_episodes(1, regression=True)
        episodes = episodes._replace(query=episodes.query.map(lambda x, n=n_points: x.repeat(1, n, 1)))
        assert_close(engine.meta_gradient(episodes, "batch"), Engine(maml).meta_gradient(episodes, "batch"))
    assert sum(recording is not None for recording in engine.recordings.values()) == static.MOST_SHAPES


def test_a_fault_that_mixes_tasks_is_caught_under_dropout(monkeypatch):
    over_tasks = VmapEngine.over_tasks
    first_task = lambda x: x[:1].expand_as(x)  # noqa: E731
    monkeypatch.setattr(VmapEngine, "over_tasks", lambda own, f, tasks: over_tasks(own, f, tasks.map(first_task)))
    with pytest.raises(UsageError, match="off the loop's"):
        Choice(MAML(zoo.SOME_ENGINES["dropout"]()).double(), random_episodes(2), "batch").choose("vmap")


def test_casts_to_float32_raise_no_alarm():
    class Casting(MAML):
        def meta_loss(self, episode, query_norm):
            loss, prediction = super().meta_loss(episode, query_norm)
            return loss.float(), prediction

    network = zoo.Net(lambda net, h: h.to(torch.float32))
    assert choice_for(network, Casting).choose("loop").audit["finite_differences"] == "agree"


USERS_FILE = """
import torch
from meta_exp.algorithms import MAML

class Method(MAML):
    def meta_loss(self, episode, query_norm):
        return self.misspelt(episode)

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(1, 1)

    def forward(self, x):
        return x @ torch.ones(7, 1)

class Unbuildable(torch.nn.Module):
    def __init__(self):
        self.width = {}["width"]
"""


@pytest.mark.parametrize(
    ("override", "line"),
    [
        ("algorithm._target_=mine.Method", "line 7, in meta_loss\n    return self.misspelt(episode)"),
        ("learner._target_=mine.Net", "line 14, in forward\n    return x @ torch.ones(7, 1)"),
        ("learner._target_=mine.Unbuildable", 'line 18, in __init__\n    self.width = {}["width"]'),
    ],
)
def test_the_failing_line_of_a_users_code_is_shown(meta_train, capsys, monkeypatch, override, line):
    Path("mine.py").write_text(USERS_FILE)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    arguments = [*SINUSOID, "logger=none", *["learner=custom"] * override.startswith("learner"), override]
    assert meta_train(*arguments) == 2
    error = capsys.readouterr().err
    assert f'mine.py", {line}' in error
    assert "Traceback" not in error
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    assert meta_train(*arguments) == 2
    assert "Traceback" in capsys.readouterr().err


def test_the_run_records_what_was_checked(meta_train, monkeypatch, tmp_path):
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "cache"))
    assert meta_train(*SINUSOID, "logger=none", "hydra.run.dir=run") == 0
    audit = read_results("run")["audit"]
    assert audit.pop("largest_error") < 1e-3
    expected = {"weights": 6, "phases": 1, "finite_differences": "agree", "compared_with": "loop", "rejected": {}}
    assert audit == {"device": "cpu", "transductive": {"batch": False}, **expected}


@pytest.mark.parametrize("engine", ["loop", "auto"])
@pytest.mark.slow
def test_a_compiler_that_cannot_be_imported_stops_no_run(meta_train, monkeypatch, engine):
    monkeypatch.setattr("meta_exp.engines.workload.Workload.repays_compiling", lambda *_: True)
    for name in ("trace.recorder", "trace.engine", "cpu.engine"):
        monkeypatch.setitem(sys.modules, f"meta_exp.engines.{name}", None)
    assert meta_train(*SINUSOID, "logger=none", f"engine={engine}", "hydra.run.dir=run") == 0
    assert list(read_results("run")["audit"]["rejected"]) == ["compile"] * (engine == "auto")


@pytest.mark.slow
def test_the_loop_imports_no_compiler(tmp_path):
    imported = in_new_process(modules_imported_by, *SINUSOID, "logger=none", "engine=loop", f"hydra.run.dir={tmp_path}")
    assert "meta_exp.engines.choose" in imported
    assert not {f"meta_exp.engines.{name}" for name in ("trace", "cpu", "cuda", "workload")} & set(imported)


def test_a_method_that_trains_on_more_classes_than_its_head_has_is_checked_in_full():
    episodes = random_episodes(1, n_way=5)._replace(task=torch.arange(5)[None])
    assert Choice(build("finetune"), episodes, "batch").choose("loop").audit["finite_differences"] == "agree"


@pytest.mark.slow
def test_inputs_that_sit_on_a_kink_are_not_taken_for_a_wrong_gradient():
    time, kind = torch.arange(40), torch.tensor([0, 0, 12, 13, 14])[:, None]
    series = (torch.sin(time / 4 + kind * (time >= 20)) * ((time < 20) | (kind > 0)))[None, :, None]
    examples = Examples(series, torch.arange(5)[None])
    choice = Choice(ProtoNet(Conv1d((1, 40), 5, feature_norm=4.0), 5), Episode(examples, examples, examples.y), "batch")
    assert choice.choose("loop").audit["finite_differences"] == "agree"
