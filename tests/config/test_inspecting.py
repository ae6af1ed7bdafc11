"""--explain, --cfg and --help show what a command would run."""

import re
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from meta_exp.config.keys import GROUPS, KEYS


@pytest.fixture
def show(meta_train, capsys):
    def run(*arguments):
        assert meta_train(*arguments) == 0
        return capsys.readouterr().out

    return run


def sources(text):
    return [tuple(re.split(r"\s{2,}", line.strip())) for line in text.splitlines() if line.startswith("  ")]


def test_explain_gives_the_meaning_the_value_and_each_source_in_order(show):
    text = show("--explain", "meta_lr", "experiment=maml_omniglot_paper", "learner=timm", "meta_lr=0.5")
    assert KEYS["meta_lr"].meaning in text
    assert "Its value is 0.5." in text
    assert sources(text) == [
        ("conf/config.yaml", "0.001"),
        ("conf/recipe/maml.yaml, section omniglot", "0.003"),
        ("conf/learner_recipe.yaml, section timm", "0.0001"),
        ("conf/experiment/maml_omniglot_paper.yaml", "0.001"),
        ("the command line", "meta_lr=0.5"),
    ]


def test_explain_follows_references_and_names_the_users_files(show):
    Path("mine/algorithm").mkdir(parents=True)
    Path("mine/algorithm/mine.yaml").write_text("_target_: mine.Method\nspeed: ${k_shot}")
    text = show("--config-dir", "mine", "algorithm=mine", "shots=5shot", "--explain", "algorithm.speed")
    assert "An argument of mine.Method." in text
    assert "Its value is 5." in text
    assert sources(text) == [(str(Path("mine/algorithm/mine.yaml").resolve()), "${k_shot}")]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("ways", "The choice is unset. The choices are: 10way, 20way, 5way."),
        ("learner dataset=sinusoid", "The choice is mlp."),
        ("dataset.path dataset=folder", "Its value is ???."),
        ("dataset dataset=folder", "conf/dataset/folder.yaml"),
        ("hydra.run.dir hydra.run.dir=2024_02", "Its value is 2024_02."),
    ],
)
def test_explain_takes_groups_and_keys_without_a_value(show, arguments, expected):
    assert expected in show("--explain", *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("--explain meta_rl", "Did you mean meta_lr?"), ("--cfg job stepz=1", "Did you mean steps?")],
)
def test_a_misspelt_key_gets_a_suggestion(meta_train, capsys, arguments, expected):
    assert meta_train(*arguments.split()) == 2
    assert expected in capsys.readouterr().err


def test_cfg_shows_the_recipes_values_and_paths_as_typed(show):
    config = yaml.safe_load(
        show("--cfg", "job", "--resolve", "algorithm=fomaml", "dataset=folder", "dataset.path=1.10")
    )
    assert (config["algorithm"]["inner_lr"], config["train_k_shot"], config["dataset"]["path"]) == (0.1, 1, "1.10")


def test_help_lists_the_groups_that_users_pick_and_what_each_experiment_is_for(show):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/own.yaml").write_text("# @package _global_\n# My own\n# idea. Details follow.\nsteps: 1")
    Path("mine/recipe/maml").mkdir(parents=True)
    Path("mine/recipe/maml/custom.yaml").write_text("# @package _global_\nsteps: 1")
    lists = show("--help", "--config-dir", "mine").partition("(group=option)")[2].split("(experiment=NAME)")
    groups, experiments = (dict(re.findall(r"^  (\w+) *(.*)", text, re.MULTILINE)) for text in lists)
    assert {*groups} == {*GROUPS, "launcher", "sweeper"} - {"experiment"}
    assert experiments["own"] == "My own idea."
    assert all(experiments.values())


def test_the_version_is_that_of_meta_exp(show):
    assert show("--version") == f"meta_exp {version('meta-exp')}\n"


def test_a_key_in_another_section_is_suggested(meta_train, capsys):
    assert meta_train("inner_lr=0.1") == 2
    assert "Did you mean algorithm.inner_lr?" in capsys.readouterr().err
