"""The engines of a CUDA GPU, on the CPU: graphs through a taped stand-in, and inductor with its CPU back end."""

import pytest
import taped_graphs
import torch
import zoo
from methods import build, three_way_episodes
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from toys import SINUSOID, random_episodes, read_results

from meta_exp import Learner
from meta_exp.algorithms import MAML
from meta_exp.base.errors import UsageError
from meta_exp.core.devices import arithmetic
from meta_exp.engines.choose import Choice
from meta_exp.engines.eager import Engine, VmapEngine


@pytest.fixture
def graphs(monkeypatch):
    taped_graphs.install(monkeypatch, "cpu")


def gradients(engine, episodes, progress=0.0):
    outcome = engine.meta_gradient(episodes, "batch", progress)
    return outcome, [weight.grad for weight in engine.algorithm.parameters()]


@pytest.mark.parametrize("options", [{}, {"chunk_size": 1}, {"recompute": True}], ids=str)
@pytest.mark.slow
def test_a_replay_follows_new_tasks_weights_and_phases_without_python(graphs, options):
    method, calls = build("maml_pp", zoo.layers(nn.BatchNorm2d(2))), []
    engine = Choice(method, three_way_episodes(), "batch", **options).choose("replay").engine
    for progress in (0.0, 0.0, 0.05, 0.5):
        episodes = three_way_episodes()
        with method.learner.register_forward_hook(lambda *_: calls.append(progress)):  # noqa: B023
            found = gradients(engine, episodes, progress)
        assert_close(found, gradients(Engine(method), episodes, progress))
        torch.optim.SGD(method.parameters(), 0.1).step()
    assert calls == [] or options.get("recompute")


@pytest.mark.slow
def test_a_network_that_vmap_cannot_batch_is_replayed_task_by_task(graphs):
    method, episodes = MAML(zoo.SOME_ENGINES["GRU"]()).double(), random_episodes(2)
    engine = Choice(method, random_episodes(2), "batch").choose("replay").engine
    assert (engine.name, engine.is_batched) == ("replay", False)
    assert_close(gradients(engine, episodes), gradients(Engine(method), episodes))


@pytest.mark.parametrize("fault", ["a capture that fails", "a stale replay"])
def test_auto_goes_on_without_a_graph_and_says_why(graphs, monkeypatch, fault):
    network = zoo.SOME_ENGINES["a branch on values"]() if fault == "a capture that fails" else zoo.layers()
    if fault == "a stale replay":
        monkeypatch.setattr(taped_graphs.Tape, "replay", lambda tape: None)
    choice = Choice(MAML(network).double(), random_episodes(2), "batch", steps=10)
    engine, reason, _ = choice.choose("auto")
    assert engine.name in ("vmap", "loop")
    assert {"a capture that fails": "when stream is capturing", "a stale replay": "off that of engine=vmap"}[
        fault
    ] in reason
    with pytest.raises(UsageError, match="engine=replay can't be used"):
        choice.choose("replay")


def test_auto_takes_the_loop_where_a_batch_of_tasks_does_not_fit_in_memory(graphs, monkeypatch):
    def within_memory(engine, function, episodes, over_tasks=VmapEngine.over_tasks):
        if episodes.n_tasks > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return over_tasks(engine, function, episodes)

    monkeypatch.setattr(VmapEngine, "over_tasks", within_memory)
    engine, _, audit = Choice(MAML(zoo.layers()).double(), random_episodes(3), "batch", steps=10).choose("auto")
    assert engine.name == "loop"
    assert audit["rejected"] == dict.fromkeys(["replay", "vmap"], "it runs out of memory at this chunk_size")


def test_nothing_runs_eagerly_beside_a_graph_or_is_captured_with_magma(graphs, monkeypatch):
    def watched(engine, *arguments, differentiate=VmapEngine.differentiate):
        events.append("eager")
        return differentiate(engine, *arguments)

    def graph(*arguments, capture=torch.cuda.graph, **options):
        events.append(taped_graphs.state.library)
        return capture(*arguments, **options)

    events = []
    monkeypatch.setattr(VmapEngine, "differentiate", watched)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    Choice(MAML(zoo.layers()).double(), random_episodes(2), "batch").choose("replay")
    assert ({*events[:-1]}, events[-1], taped_graphs.state.library) == ({"eager"}, "cusolver", "default")


@pytest.mark.slow
def test_inductor_passes_the_audit_and_runs_without_a_graph(monkeypatch, tmp_path):
    monkeypatch.setattr("meta_exp.engines.choose.DEVICES_WITH_GRAPHS", {"cpu"})
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # It would test-compile each instruction set.
    monkeypatch.setattr("torch._inductor.config.compile_threads", 1)
    monkeypatch.setattr("torch._inductor.cpp_builder._get_optimization_cflags", lambda *_, **__: (["O0"], []))
    network = nn.Sequential(nn.Conv2d(1, 2, 4, 4), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, 3))
    method, episodes = MAML(network).double(), random_episodes(2)
    engine = Choice(method, random_episodes(2), "batch").choose("compile").engine
    assert type(engine).__name__ == "InductorEngine"
    assert_close(gradients(engine, episodes), gradients(Engine(method), episodes))


def test_recurrent_layers_run_without_cudnn():
    class Watching(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.gru:
                enabled.append(torch.backends.cudnn.enabled)
            return func(*args, **(kwargs or {}))

    enabled = []
    with Watching():
        Learner(zoo.SOME_ENGINES["GRU"]())({}, torch.rand(2, 1, 8, 8))
    assert (enabled, torch.backends.cudnn.enabled) == ([False], True)


@pytest.mark.parametrize(("tf32", "deterministic"), [(False, True), (True, False)])
def test_the_arithmetic_is_set_inside_a_run_and_restored_after_it(monkeypatch, tf32, deterministic):
    def flags():
        backends = torch.backends
        return backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32, torch.are_deterministic_algorithms_enabled()

    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":16:8")
    before = flags()
    with arithmetic(torch.device("cuda"), tf32, deterministic):
        assert flags() == (tf32, tf32, deterministic)
    assert flags() == before


@pytest.mark.slow
def test_bf16_and_deterministic_runs_stay_close_to_float32(meta_train):
    for name, key in {"plain": "precision=float32", "bf16": "precision=bf16", "same": "deterministic=true"}.items():
        assert (
            meta_train(
                *SINUSOID, "logger=none", "engine=vmap", "algorithm.test_inner_steps=1", key, f"hydra.run.dir={name}"
            )
            == 0
        )
    plain, bf16, same = (read_results(name)["test"]["mean"] for name in ("plain", "bf16", "same"))
    assert same == plain != bf16 == pytest.approx(plain, rel=0.02)
