"""Each recipe has the values that it was released with, and users' own files take their place among the recipes."""

import sys
from functools import cache
from pathlib import Path

import pytest
import yaml
from hydra.types import RunMode
from omegaconf import OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.config import CONF
from meta_exp.config.compose import composer, resolve
from meta_exp.config.keys import flatten
from meta_exp.config.sections import config_names, find_section
from meta_exp.jobs.build import check_config
from meta_exp.sweeps.space import distributions

SNAPSHOT = yaml.safe_load((Path(__file__).parent / "snapshot.yaml").read_text())
GLOBAL = "# @package _global_\n"
METHOD = {"algorithm/mine.yaml": "_target_: mine.Method\ninner_lr: 0.1"}


@pytest.fixture
def compose(tmp_path, monkeypatch):
    """Composes a command line, beside a --config-dir that holds `files`."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, files):
        folder = tmp_path / "Kid's configs"
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        with composer(config_dir=str(folder)) as configs:
            return flatten(resolve(configs.compose(command.split())))

    return run


@cache
def built_in(*overrides):
    """Composing is what these tests spend their time on, and several read the same config."""
    with composer() as configs:
        return configs.compose(overrides, RunMode.MULTIRUN)


@pytest.mark.slow
@pytest.mark.parametrize("base", SNAPSHOT)
def test_built_in_values_are_those_of_the_snapshot(base):
    for overrides, differences in SNAPSHOT[base].items():
        config = built_in(*f"{base} {overrides}".split())
        space = config.hydra.sweeper.params
        values = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
        actual = flatten(OmegaConf.to_container(values, resolve=True) | {"sweep": space and dict(space)})
        expected = flatten(SNAPSHOT[""][""] | SNAPSHOT[base][""] | differences)
        assert {key: actual.get(key, "absent") for key in expected} == expected, overrides


@pytest.mark.slow
@pytest.mark.parametrize("preset", sorted(file.stem for file in (CONF / "experiment").glob("*.yaml")))
def test_each_preset_composes(preset):
    choices = check_config(resolve(built_in(f"experiment={preset}"))).choices
    assert choices["experiment"] == preset
    if preset.endswith("_paper"):
        assert preset.startswith(f"{choices['algorithm']}_{choices['dataset']}")


SEARCHED = dict.fromkeys(
    ["glyphs", "cifar_fs", "cifar_fs learner=timm", "text dataset.path=x"],
    sorted({file.stem for file in (CONF / "algorithm").glob("*.yaml")} - {"random"}),
) | {
    "text dataset.path=x learner=transformer": ["maml", "protonet", "reptile"],
    "table dataset.path=x": ["maml", "anil", "reptile"],
    "navigation": ["maml", "finetune"],
    "ant_dir": ["fomaml"],
}


@pytest.mark.slow
@pytest.mark.parametrize(("data", "method"), [(data, method) for data in SEARCHED for method in SEARCHED[data]])
def test_each_method_has_a_search_space_that_holds_its_recipe(data, method):
    master = built_in("sweeper=optuna", f"algorithm={method}", *f"dataset={data}".split())
    recipe = flatten(resolve(master))
    space = distributions([f"{key}={values}" for key, values in master.hydra.sweeper.params.items()])
    assert space
    for key, each in space.items():
        assert recipe[key] in each.choices if hasattr(each, "choices") else each.low <= recipe[key] <= each.high, key


def test_each_recipe_names_a_real_pair_stands_alone_and_leaves_the_evaluation_alone():
    forbidden = {"defaults", "n_way", "k_shot", "n_query", "query_norm", "val_tasks", "test_tasks"}
    recipes = [name for name, _ in config_names(CONF) if name.startswith("recipe/")]
    assert len(recipes) >= 85
    for name in recipes:
        _, algorithm, dataset = name.split("/")
        assert (CONF / "algorithm" / f"{algorithm}.yaml").exists(), name
        assert dataset == "features" or (CONF / "dataset" / f"{dataset}.yaml").exists(), name
        assert not forbidden & find_section(CONF, name).values.keys(), name


@pytest.mark.parametrize("data", ["dataset=sinusoid", "dataset=omniglot ways=20way", "dataset=table dataset.path=x"])
def test_a_users_method_differs_from_maml_only_in_its_own_keys(compose, data):
    mine, maml = (compose(f"{data} algorithm={name}", METHOD) for name in ("mine", "maml"))
    assert (mine["schedule"], mine["algorithm.inner_lr"]) == ("cosine", 0.1)
    assert [key for key in maml if mine.get(key) != maml[key] and "algorithm" not in key] == []


def test_a_users_method_takes_neither_mamls_learner_nor_its_recipe_for_rl(compose):
    features = compose("dataset=text dataset.path=x encoder=any algorithm=mine", METHOD)
    assert (features["meta_lr"], features["learner.centre"]) == (3e-4, False)
    assert compose("dataset=navigation algorithm=mine", METHOD)["schedule"] == "constant"


@pytest.mark.slow
def test_each_source_wins_over_the_ones_before_it(compose):
    steps = [
        ("algorithm=mine", {"algorithm/mine.yaml": GLOBAL + "algorithm: {_target_: mine.Method}\nmeta_lr: 1"}),
        ("dataset=mine", {"dataset/mine.yaml": GLOBAL + "dataset: {_target_: mine.Tasks}\nmeta_lr: 2"}),
        ("", {"recipe/mine/mine.yaml": GLOBAL + "meta_lr: 3"}),
        (
            "learner=mine",
            {"learner/mine.yaml": "_target_: mine.Net", "learner_recipe/mine.yaml": GLOBAL + "meta_lr: 4"},
        ),
        ("ways=mine", {"ways/mine.yaml": GLOBAL + "meta_lr: 5"}),
        ("experiment=mine", {"experiment/mine.yaml": GLOBAL + "meta_lr: 6"}),
        ("meta_lr=7", {}),
    ]
    command = ""
    for expected, (override, files) in enumerate(steps, 1):
        command += f" {override}"
        assert compose(command, files)["meta_lr"] == expected


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        (
            "algorithm=mine dataset=cifar_fs",
            {"recipe/mine.yaml": "cifar_fs: {meta_lr: 0.5, optimizer: adam, steps: 7}"},
            {"meta_lr": 0.5, "weight_decay": None, "warmup_steps": 0, "dataset.augment.window": 0.75},
        ),
        ("dataset=cifar_fs", {}, {"optimizer": "muon", "weight_decay": 0.05, "algorithm.inner_lr": 1.5}),
        ("algorithm=mine", {"recipe/mine/glyphs.yaml": GLOBAL + "meta_lr: 0.5"}, {"meta_lr": 0.5}),
        ("algorithm=mine", {"recipe/mine.yaml": "omniglot, glyphs: {meta_lr: 0.5}"}, {"meta_lr": 0.5}),
        ("algorithm=mine++", {"algorithm/mine++.yaml": "_target_: a.B"}, {"schedule": "cosine"}),
        ("dataset=mine", {"recipe/maml/mine.yaml": GLOBAL + "meta_lr: 0.5"}, {"meta_lr": 0.5}),
        ("dataset=mine", {"recipe/maml.yaml": "mine: {meta_lr: 0.5}"}, {"meta_lr": 0.5}),
        (
            "dataset=mine",
            {"recipe/maml/mine.yaml": GLOBAL + "defaults: [/recipe/fomaml/omniglot@_global_, _self_]\nsteps: 9"},
            {"algorithm.inner_lr": 0.2, "schedule": "cosine", "steps": 9},
        ),
        (
            "learner=mine",
            {"learner/mine.yaml": "_target_: a.B", "learner_recipe/mine.yaml": GLOBAL + "defaults: [timm@_global_]"},
            {"algorithm.inner_lr": 2.0, "meta_lr": 1e-4},
        ),
    ],
)
def test_a_users_recipe_loads_by_itself(compose, command, files, expected):
    config = compose(command, METHOD | {"dataset/mine.yaml": "_target_: mine.Tasks"} | files)
    assert {key: config[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"recipe/maml/omniglot.yaml": "steps: 1"}, "recipe/maml/omniglot, which is built in"),
        ({"recipe/maml.yaml": "glyphs: {steps: 1}"}, "recipe/maml/glyphs, which is built in"),
        ({"recipe/mine.yaml": "steps: 1"}, "must consist of sections"),
        ({"recipe/mine.yaml": "glyphs: {steps: 1}\nfolder, glyphs: {steps: 2}"}, "two sections for glyphs"),
        ({"recipe/mine.yaml": "glyphs: {steps: 1"}, "mine.yaml isn't valid YAML"),
        ({"recipe/mine.yaml": "glyph: {steps: 1}"}, "there is no dataset=glyph"),
        ({"recipe/mine.yaml": "glyphs: {steps: 1}", "recipe/mine/glyphs.yaml": "steps: 2"}, "Keep one"),
    ],
)
def test_a_recipe_that_would_be_ignored_is_refused(compose, files, expected):
    with pytest.raises(UsageError, match=expected):
        compose("algorithm=mine", METHOD | files)


def test_the_examples_recipe_loads(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with composer(config_dir=str(CONF.parent / "examples/my_method")) as configs:
        assert configs.compose(["algorithm=momentum", "dataset=sinusoid"]).algorithm.inner_lr == 0.001
