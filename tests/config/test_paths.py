"""A path on the command line is taken as typed, and a printed command runs as printed."""

import json
import random
import shlex
from pathlib import Path

import pytest
from pictures import class_folders

from meta_exp.base.errors import UsageError
from meta_exp.config.command import Command, shell_override
from meta_exp.config.compose import composer, parse_overrides, resolve
from meta_exp.config.keys import flatten
from meta_exp.config.paths import COLUMN_KEYS, PATH_KEYS

NAMES = [
    "2024_01",
    "1.10",
    "archive (1)",
    "données",
    "a,b",
    "lr=0.1",
    "Kid's photos",
    "true",
    "1e3",
    ".5",
    "[x]",
    "~/a",
]
TINY = ["steps=1", "val_tasks=2", "test_tasks=2", "engine=loop", "figures=none", "logger=none", "n_query=1"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paths_in(word, multirun=False):
    """The paths that Hydra reads from a word of the command line."""
    (override,) = parse_overrides(Command.as_typed([word], multirun=multirun).overrides)
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    return [getattr(value, "text", value) for value in values]


@pytest.mark.parametrize("key", [*sorted({*PATH_KEYS} - {*COLUMN_KEYS}), "+dataset.path"])
def test_each_path_key_takes_its_value_as_typed(key):
    assert [paths_in(f"{key}={name}") for name in NAMES] == [[name] for name in NAMES]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("'archive (1)'", ["archive (1)"]),
        ('"Kid\'s photos"', ["Kid's photos"]),
        (r"'Kid\'s photos'", ["Kid's photos"]),
        (r"archive\ \(1\)", ["archive (1)"]),
        ("'a,b'", ["a,b"]),
        ("'a,b','c d'", ["a,b", "c d"]),
        ("'a b',2024_01", ["a b", "2024_01"]),
        ("choice(a,b)", ["a", "b"]),
        ("${oc.env:DATA,a}/b", ["${oc.env:DATA,a}/b"]),
        ("null", [None]),
    ],
)
def test_hydras_own_forms_keep_their_meaning(value, expected):
    assert paths_in(f"dataset.path={value}", multirun=True) == expected


@pytest.mark.parametrize(
    ("existing", "multirun", "expected"),
    [
        (["1.10", "Kid's"], True, ["1.10", "Kid's"]),
        (["1.10"], True, ["1.10", "Kid's"]),
        (["1.10,Kid's"], True, ["1.10,Kid's"]),
        (["1.10,Kid's", "1.10", "Kid's"], False, ["1.10,Kid's"]),
        (["1.10", "Kid's"], False, ["1.10", "Kid's"]),  # Hydra then asks for --multirun.
    ],
)
def test_a_comma_sweeps_unless_it_is_part_of_a_name(existing, multirun, expected):
    for name in existing:
        Path(name).mkdir()
    assert paths_in("checkpoint=1.10,Kid's", multirun) == expected
    assert paths_in("hydra.sweep.dir=1.10,Kid's", multirun) == ["1.10,Kid's"]


@pytest.mark.parametrize(("preset", "multirun"), [([], True), (["experiment=ablate_maml_order"], False)])
def test_an_ambiguous_comma_is_refused_with_a_way_to_say_each(preset, multirun):
    for name in ("a", "b's", "a,b's"):
        Path(name).mkdir()
    with pytest.raises(UsageError, match="ambiguous") as refusal:
        Command.as_typed([*preset, "data_dir=a,b's"], multirun=multirun)
    one, several = str(refusal.value).partition("one path write ")[2].split(", and for a sweep write ")
    assert paths_in(*shlex.split(one), multirun=True) == ["a,b's"]
    assert paths_in(*shlex.split(several), multirun=True) == ["a", "b's"]


def test_any_path_survives_being_printed_and_pasted():
    generator = random.Random(0)
    names = ["".join(generator.choices("a1 ,'\"\\=()[]é$!#*:~.", k=generator.randint(1, 6))) for _ in range(300)]
    for name in [*NAMES, "null", "choice(a)", "'a'", *names]:
        (word,) = shlex.split(shell_override("checkpoint", name))
        assert paths_in(word, multirun=True) == [name]
        assert paths_in(shlex.split(str(Command([word])))[1], multirun=True) == [name]
    assert shell_override("resume", "/runs/archive (1)") == "'resume=/runs/archive (1)'"


@pytest.mark.slow
def test_a_run_trains_resumes_and_reruns_from_such_paths(meta_train):
    class_folders(Path("Kid's photos (1), données"), 15, size=16)
    data = ["dataset=folder", "dataset.path=Kid's photos (1), données"]
    assert meta_train(*TINY, *data, "hydra.run.dir=2024_02") == 0
    assert meta_train("resume=2024_02", "steps=2") == 0
    assert meta_train("stage=test", "checkpoint=2024_02", "hydra.run.dir=lr=0.1") == 0
    stored = json.loads(Path("lr=0.1/results.json").read_text())["command"]
    assert stored == "meta-train stage=test checkpoint=2024_02 hydra.run.dir=lr=0.1"
    stored = json.loads(Path("2024_02/results.json").read_text())["command"]
    assert meta_train(*shlex.split(stored)[1:], "hydra.run.dir=1.10") == 0
    assert Path("1.10/results.json").exists()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Größe (cm)", "Größe (cm)"),
        ("dose [mg]", "dose [mg]"),
        ("[Größe (cm), dose [mg],'a,b',note_*]", ["Größe (cm)", "dose [mg]", "a,b", "note_*"]),
        ("age,Größe (cm)", ["age", "Größe (cm)"]),
        ("age,zip", ["age", "zip"]),
        ("[1,2]", [1, 2]),
    ],
)
def test_columns_are_listed_as_typed(value, expected):
    assert paths_in(f"dataset.ignore={value}") == [expected]


def test_lists_of_columns_can_be_swept():
    (override,) = parse_overrides(Command.as_typed(["dataset.ignore=[âge,zip],[âge]"], multirun=True).overrides)
    assert list(override.sweep_string_iterator()) == ["['âge',zip]", "['âge']"]


def test_a_number_for_a_key_of_the_users_own_source_stays_a_number():
    assert paths_in("+dataset.split=0.8") == paths_in("dataset.split=0.8") == [0.8]


@pytest.mark.parametrize("name", ["Größe (m²)", "price [EUR]", "Kid's age", "final score"])
def test_a_columns_name_is_taken_as_typed(name):
    assert paths_in(f"dataset.target={name}") == [name]


def composed(*words):
    with composer() as configs:
        return flatten(resolve(configs.compose(Command.as_typed(words).overrides)))


def test_what_names_no_key_is_text_and_what_names_one_is_an_interpolation():
    config = composed(
        "dataset=table",
        "seed=7",
        "dataset.path=${size}/${seed}.csv",
        "dataset.target=${size}",
        r"dataset.group=\${seed}",
        "dataset.ignore=[${size},price ${EUR} (net)]",
        "logger.name='${size} of ${seed}'",
        "logger.tags=[${size}]",
    )
    assert Path(config["dataset.path"]).parts[-2:] == ("${size}", "7.csv")
    assert [config[f"dataset.{key}"] for key in ("target", "group")] == ["${size}", "${seed}"]
    assert config["dataset.ignore"] == ["${size}", "price ${EUR} (net)"]
    assert (config["logger.name"], config["logger.tags"]) == ("${size} of 7", ["${size}"])
    assert [key for key in config if "patterns" in key] == [
        "provenance.patterns.dataset.path",
        "provenance.patterns.logger.name",
    ]


@pytest.mark.parametrize("name", ["${size}", "${seed}", "${oc.env:HOME}", "a${", r"a\${b}", r"a\\${b} ${c}"])
def test_a_printed_path_is_never_an_interpolation(name):
    (word,) = shlex.split(shell_override("data_dir", name))
    assert Path(composed(word)["data_dir"]).name == Command.as_typed([word]).value("data_dir") == name
