"""A resume and a test keep each stored value, unless they are asked for a change that they really make."""

import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from own_tables import shops, write_table
from toys import GLYPHS, TINY, read_results

import meta_exp
from meta_exp.base.errors import UsageError
from meta_exp.config.build import build_object
from meta_exp.config.command import Command
from meta_exp.config.keys import ON_RESUME, flatten
from meta_exp.config.nested import differing_keys
from meta_exp.jobs.stored import StoredTest, change_stored
from meta_exp.runs.folder import RunFolder

QUICK = ["steps=1", "engine=loop", "logger=none"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with chdir(root := tmp_path_factory.mktemp("stored")):
        changed = ["algorithm.inner_lr=0.25", "dataset.augment.turn_classes=true", "+trainer.detect_anomaly=false"]
        meta_exp.run([*GLYPHS, *QUICK, *changed, "stage=train", "hydra.run.dir=run"])
    return RunFolder(root / "run")


def in_a_test(run, *words):
    return StoredTest.load(run.path, Command([])).compose(["stage=test", *words])[1]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("~algorithm.inner_lr", "would put a default in place"),
        ("~algorithm.inner_lr=0.25", "would put a default in place"),
        ("~dataset.augment.turn_classes", "would put a default in place"),
        ("~precision", "would put a default in place"),
        ("~algorithm", "would put a default in place"),
        ("+algorithm.momentum=null", "algorithm.momentum: the stored run lacks this key"),
        ("++algorithm.inner_steps=2", "algorithm.inner_steps: the stored run has 1"),
        ("algorithm={inner_steps:2}", "the stored run has algorithm=maml"),
        ("algorithm.learn_inner_lr=true", "the stored run has False"),
        ("choices.dataset=omniglot", "the run fills this key in"),
        ("dataset.augment.flip=true", "dataset.augment.flip: the stored run has False"),
        ("dataset.augment=null", "can't change that"),
        ("dataset.augment.turn_classes=false", "the stored run has True"),
        ("train_k_shot=3", "can't change that"),
        ("seed=1", "can't change that"),
        ("debug=step", "can't change that"),
        ("hydra.sweep.dir=elsewhere", "is for a sweep"),
        ("--config-name=other", "Leave --config-name out"),
    ],
)
@pytest.mark.slow
@pytest.mark.parametrize("doing", ["resume={}", "stage=test checkpoint={} hydra.run.dir=test"])
def test_a_change_that_would_go_unnoticed_or_unused_is_refused(meta_train, capsys, run, doing, word, expected):
    before = run.config_file.read_bytes()
    assert meta_train(*doing.format(run.path).split(), word) == 2
    assert expected in capsys.readouterr().err
    assert (run.config_file.read_bytes(), Path("test").exists()) == (before, False)


@pytest.mark.parametrize("word", ["steps=9", "patience=2", "recompute=true", "+trainer.max_time='00:00:01:00'"])
@pytest.mark.slow
def test_what_only_training_reads_is_refused_in_a_test_and_in_its_resume(run, word):
    assert change_stored(run.read_config(), [word], ON_RESUME, None)
    with pytest.raises(UsageError, match="stage=test can't change that"):
        in_a_test(run, word)
    with pytest.raises(UsageError, match="stage=test can't change that"):
        change_stored(in_a_test(run), [word], ON_RESUME, None)


def test_a_resume_changes_only_what_is_named(run):
    stored = run.read_config()
    _, config = change_stored(stored, ["steps=7", "algorithm=maml", "~trainer.detect_anomaly"], ON_RESUME, None)
    assert sorted(differing_keys(stored, config)) == ["steps", "trainer.detect_anomaly"]


def test_another_data_set_changes_nothing_but_the_data_and_remembers_the_augmentation(run):
    before, after = in_a_test(run), in_a_test(run, "dataset=omniglot", "k_shot=5")
    changed = {key for key in differing_keys(before, after) if not key.startswith("dataset.")}
    assert changed == {"choices.dataset", "k_shot"}
    assert after["dataset"]["_target_"].endswith("Omniglot")
    assert after["dataset"]["augment"]["turn_classes"]


def test_a_constructor_gets_names_as_text_and_nested_targets_as_objects():
    inner = {"_target_": "pathlib.Path", "_args_": ["${oc.env:HOME}"]}
    node = {
        "_target_": "argparse.Namespace",
        "name": "${size}",
        "now": [inner],
        "later": inner | {"_partial_": True},
    }
    built = build_object("dataset", node)
    assert (built.name, built.now, built.later()) == ("${size}", [Path("${oc.env:HOME}")], Path("${oc.env:HOME}"))
    assert build_object("dataset", node | {"_recursive_": False}).now == [inner]


@pytest.mark.slow
def test_names_stay_text_through_a_run_its_resume_and_its_test(meta_train):
    columns = shops(15, 8)
    columns |= {"${size}": columns.pop("sales"), "${seed}": columns.pop("shop")}
    write_table(Path("${oc.env:HOME}.csv"), columns)
    data = ["dataset=table", r"dataset.path=\${oc.env:HOME}.csv", "dataset.target=${size}", r"dataset.group=\${seed}"]
    assert meta_train(*TINY, *QUICK, *data, "k_shot=3", "n_query=2", "hydra.run.dir=${run}") == 0
    assert meta_train("resume=${run}", "steps=2") == 0
    shutil.move("${run}", "${steps}")
    assert meta_train("stage=test", r"checkpoint=\${steps}", "hydra.run.dir=test") == 0
    config = flatten(RunFolder(Path("test")).read_config())
    assert (config["dataset.target"], config["dataset.group"]) == ("${size}", "${seed}")
    assert read_results("test")["test"] == read_results("${steps}")["test"]
