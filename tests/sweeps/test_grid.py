"""Which trials a command line asks for. Nothing is trained here."""

from pathlib import Path

import pytest
from toys import SINUSOID

from meta_exp.config.command import Command
from meta_exp.config.compose import composer
from meta_exp.config.keys import flatten
from meta_exp.evaluation.selection import Run, group_into_cells
from meta_exp.sweeps.plan import compose_master, make_plan


@pytest.fixture
def planned(meta_train):
    def planned(words, config_dir=None):
        command = Command([*SINUSOID, *words.split()], config_dir)
        with composer(config_dir=config_dir) as configs:
            return make_plan(configs, command, compose_master(configs, command), [])[0]

    return planned


def values(sweep, *keys):
    return [tuple(flatten(trial.config).get(key) for key in keys) for trial in sweep.trials]


@pytest.mark.slow
def test_each_swept_experiment_brings_its_own_grid_and_is_a_cell_of_its_own(planned):
    Path("mine/experiment").mkdir(parents=True)
    for name, rates in {"low": "0.001,0.01", "high": "0.01,0.1"}.items():
        grid = f"hydra: {{sweeper: {{params: {{meta_lr: '{rates}'}}}}}}"
        Path(f"mine/experiment/{name}.yaml").write_text(f"# @package _global_\n{grid}")
    sweep = planned("experiment=low,high", "mine")
    expected = [("low", 0.001), ("low", 0.01), ("high", 0.01), ("high", 0.1)]
    assert values(sweep, "choices.experiment", "meta_lr") == expected
    cells = group_into_cells([Run(trial.folder, flatten(trial.config), {}) for trial in sweep.trials])
    assert [(cell.values["choices.experiment"], len(cell.settings)) for cell in cells] == [("low", 2), ("high", 2)]
    assert values(planned("experiment=low,high meta_lr=0.5", "mine"), "meta_lr") == [(0.5,), (0.5,)]


@pytest.mark.slow
def test_a_key_goes_to_the_algorithms_that_have_it_or_that_it_names(planned):
    sweep = planned(
        "algorithm=maml,lstm algorithm.inner_lr=0.1,0.4 algorithm.layers=2 meta_lr=0.5 lstm.meta_lr=0.1,0.2"
    )
    assert values(sweep, "choices.algorithm", "algorithm.inner_lr", "algorithm.layers", "meta_lr") == [
        ("maml", 0.1, None, 0.5),
        ("maml", 0.4, None, 0.5),
        ("lstm", None, 2, 0.1),
        ("lstm", None, 2, 0.2),
    ]
    assert "lstm.meta_lr" not in sweep.trials[-1].command


@pytest.mark.slow
def test_a_preset_combines_with_a_search_and_a_launcher(planned):
    sweep = planned("experiment=maml_sinusoid_paper sweeper=optuna launcher=joblib")
    assert sweep.studies
    assert set(values(sweep, "choices.experiment", "meta_lr")) == {
        ("maml_sinusoid_paper", rate) for rate in (3e-4, 2e-2)
    }


def test_an_experiments_own_search_space_wins_over_the_algorithms(planned):
    Path("mine/experiment").mkdir(parents=True)
    space = "hydra: {sweeper: {params: {meta_lr: 'interval(0.001, 0.002)'}}}"
    Path("mine/experiment/narrow.yaml").write_text(f"# @package _global_\n{space}")
    assert set(values(planned("experiment=narrow sweeper=optuna", "mine"), "meta_lr")) == {(0.001,), (0.002,)}
