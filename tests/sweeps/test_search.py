"""Searches over made-up curves."""

import sys
from collections import Counter
from pathlib import Path

import pytest

from meta_exp.config.compose import parse_overrides
from meta_exp.runs.sweep_state import read_sweep_state
from meta_exp.sweeps.grid import assignments
from meta_exp.sweeps.space import count_settings, distributions, point_at

SEARCH = "sweeper=optuna hydra.sweeper.sampler.seed=0 hydra.sweeper.n_trials="
ONLY_THE_RATE = "algorithm.inner_lr=0.01 algorithm.inner_steps=1"


@pytest.mark.parametrize("sweep", ["range(1,4)", "range(2,11,3)", "range(5,1,-2)", "range(0.1,0.5,0.1)"])
def test_a_range_has_the_same_values_in_a_search_as_in_a_grid(sweep):
    space = [f"key={sweep}"]
    each = distributions(space)["key"]
    values = [each.low + n * each.step for n in range(count_settings({"key": each}))]
    assert {point_at(space, {"key": value})[0] for value in values} == set(assignments(*parse_overrides(space)))


def test_a_choice_comes_back_as_it_was_written():
    space = ["key=null,true,'a,b',[1,2],0.5", "other=1"]
    points = [point_at(space, {"key": choice}) for choice in distributions(space)["key"].choices]
    assert points == [[f"key={value}", "other=1"] for value in ("null", "True", "'a,b'", "[1,2]", "0.5")]


@pytest.mark.slow
def test_each_algorithm_is_a_cell_with_its_own_space_and_each_setting_has_every_seed(made_up, capsys):
    assert made_up(f"{SEARCH}2 algorithm=maml,lstm seed=0,1 parallel=3") == 0
    assert made_up.seeds() == [[2, 2], [2, 2]]
    searched = {cell.values["choices.algorithm"]: set(cell.settings[0].values) for cell in made_up.cells()}
    assert "algorithm.inner_lr" in searched["maml"] - searched["lstm"]
    assert Counter(config["choices"]["algorithm"] for config in made_up.tested) == {"maml": 2, "lstm": 2}
    assert str(read_sweep_state(Path("sweep"))) == "8 done"
    assert made_up(f"{SEARCH}2 seed=0,2") == 2
    assert "same search with seed=0,1" in capsys.readouterr().err


@pytest.mark.slow
def test_a_small_space_is_tried_once_and_pruned_by_the_mean_over_seeds(made_up):
    errors = {0.1: [3.0, 3.0], 0.2: [0.0, 9.0], 0.3: [4.0, 4.0], 0.4: [0.0, None]}
    made_up.error = lambda config, step: errors[config["meta_lr"]][config["seed"]]
    words = f"{SEARCH}30 {ONLY_THE_RATE} meta_lr=0.1,0.2,0.3,0.4 seed=0,1 prune=halving steps=16 val_every=1"
    assert made_up(words) == 0
    order = list(dict.fromkeys(config["meta_lr"] for config in made_up.trained))
    steps = {s.values["meta_lr"]: [run.results.steps_done for run in s.runs] for s in made_up.cells()[0].settings}
    assert (sorted(order), steps[0.1], steps[0.4]) == (list(errors), [16, 16], [2, 0])
    for rate in (0.2, 0.3):  # Each goes on only if no better setting has come before it.
        is_beaten = any(other in order[: order.index(rate)] for other in {0.1, 0.3} - {rate})
        assert steps[rate] == ([2, 2] if is_beaten else [16, 16])
    assert (made_up.resume(), made_up.trained) == (0, [])
    assert made_up.resume("prune=none") == 0
    assert {c["meta_lr"] for c in made_up.trained} == {rate for rate in (0.2, 0.3) if steps[rate] == [2, 2]} != set()


@pytest.mark.slow
def test_an_interrupted_search_goes_on_with_the_settings_that_it_had_begun(made_up):
    def interrupting(config, step):
        if step == 3:
            raise KeyboardInterrupt
        return config["meta_lr"]

    made_up.error = interrupting
    assert made_up(f"{SEARCH}3 {ONLY_THE_RATE} prune=halving steps=16 val_every=1 parallel=2") == 130
    begun = {config["meta_lr"] for config in made_up.trained}
    assert str(read_sweep_state(Path("sweep"))).startswith("2 waiting")
    made_up.error = lambda config, step: config["meta_lr"]
    assert made_up.resume() == 0
    rates = {setting.values["meta_lr"] for setting in made_up.cells()[0].settings}
    assert (len(rates), begun <= rates, made_up.tested[0]["meta_lr"]) == (3, True, min(rates))


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("+hydra.sweeper.n_trails=2", "Did you mean hydra.sweeper.n_trials?"),
        ("hydra.sweeper.sampler.n_startup_trials=2", "needs a plus"),
        ("hydra.sweeper.storage=nonsense://x", "can't be opened"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(made_up, capsys, word, message):
    assert (made_up(f"sweeper=optuna {word}"), Path("sweep").exists()) == (2, False)
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_resumed_search_follows_no_edit_of_the_users_files(made_up, monkeypatch):
    def interrupting(config, step):
        raise KeyboardInterrupt

    monkeypatch.setattr(sys, "path", list(sys.path))
    (file := Path("mine/experiment/own.yaml")).parent.mkdir(parents=True)
    file.write_text("# @package _global_\ngrad_clip: 1.0")
    made_up.error = interrupting
    assert made_up(f"{SEARCH}2 {ONLY_THE_RATE} --config-dir mine experiment=own") == 130
    file.write_text("# @package _global_\ngrad_clip: 2.0\nwarmup_steps: 1")
    made_up.error = lambda config, step: config["meta_lr"]
    assert made_up.resume() == 0
    assert [(config["grad_clip"], config["warmup_steps"]) for config in made_up.trained] == [(1.0, 0)] * 2
    assert made_up.seeds() == [[1, 1]]
