"""Which engine a run gets, what is compiled again, and what fits in memory."""

from pathlib import Path

import pytest
import torch
from torch import nn
from toys import SINUSOID, DropoutNet, random_episodes, read_results

from meta_exp.algorithms import MAML
from meta_exp.base.errors import UsageError
from meta_exp.engines.choose import Choice
from meta_exp.engines.cpu import program
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.learners import MLP, Conv4

pytestmark = pytest.mark.slow
LONG = 100_000


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (2 if x.sum() > 0 else 1)


def choose(name, network, steps=LONG):
    return Choice(MAML(network, 0.01).double(), random_episodes(regression=True), "batch", steps).choose(name)


@pytest.mark.parametrize(("steps", "expected"), [(10, "vmap"), (LONG, "compile")])
def test_auto_compiles_only_runs_that_repay_it(steps, expected):
    assert choose("auto", MLP((1,), 1), steps)[0].name == expected


def test_without_a_compiler_auto_works_and_compile_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    engine, reason, _ = choose("auto", MLP((1,), 1))
    assert engine.name == "vmap"
    assert "no C++ compiler" in reason
    with pytest.raises(UsageError, match=r"install g\+\+"):
        choose("compile", MLP((1,), 1))


def test_a_branch_on_values_is_never_frozen_into_a_trace():
    engine, reason, _ = choose("auto", Branching(1, 1))
    assert engine.name == "loop"
    assert "depends on the values" in reason


def test_compiled_dropout_follows_the_seed():
    engine, episodes = choose("compile", DropoutNet())[0], random_episodes(regression=True)
    losses = []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        losses.append(engine.meta_gradient(episodes, "batch")[0])
    assert losses[0] == losses[2] != losses[1]


def test_trials_share_compiled_code_and_checkpoints_move_between_engines(meta_train, monkeypatch, tmp_path):
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "cache"))
    common = [*SINUSOID, "logger=none", "engine=compile", "algorithm.test_inner_steps=2"]
    assert meta_train(*common, "hydra.run.dir=first") == 0
    assert meta_train(*common, "seed=1", "steps=6", "meta_lr=0.02", "algorithm.inner_lr=0.002") == 0
    assert len(list(Path("cache/compiled").glob("*.so"))) == 1
    assert meta_train("stage=test", "checkpoint=first/checkpoints/best.ckpt", "engine=loop", "hydra.run.dir=again") == 0
    scores = [read_results(run)["test"]["per_task"] for run in ("first", "again")]
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)


def test_with_recompute_further_inner_steps_take_little_memory(monkeypatch):
    plans = []
    monkeypatch.setattr(program, "Memory", lambda kind=program.Memory: plans.append(kind()) or plans[-1])

    def memory(steps, recompute):
        first, second, *_, flatten, _ = Conv4((1, 32, 32), 3, width=8)
        method = MAML(nn.Sequential(first, second, flatten, nn.Linear(512, 3)), inner_steps=steps).double()
        CompiledEngine(method, recompute=recompute).meta_gradient(random_episodes(1, size=32), "batch")
        return plans[-1].size

    assert memory(3, True) - memory(2, True) < (memory(3, False) - memory(2, False)) / 5
