"""meta-predict, on a checkpoint that meta-train made from a folder."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pictures import class_folders
from PIL import Image
from toys import SINUSOID, TINY

import meta_exp
from meta_exp.config.compose import composer, resolve
from meta_exp.data import Folder
from meta_exp.data.preprocessing import FILES_AHEAD, Preprocessing
from meta_exp.inference import model
from meta_exp.jobs.run import run
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder

READING = {"image_size": 12, "channels": 1, "fit": "stretch"}
CLASSES = ["007", "=1+1", "größe"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("trained")
    keys = [f"dataset.{key}={value}" for key, value in READING.items()]
    keys += ["dataset=folder", f"dataset.path='{class_folders(root / 'photos', 15, size=16)}'", "n_query=2"]
    with composer() as configs:
        config = resolve(configs.compose([*keys, "logger=none", "engine=loop", *TINY]))
    (root / "run").mkdir()
    assert run(config, RunFolder(root / "run"), "meta-train")["status"] == "finished"
    return root / "run"


@pytest.fixture
def label(meta_predict, trained, tmp_path):
    class_folders(tmp_path / "my photos (2)", CLASSES, each=[1, 2, 5], size=16)
    class_folders(tmp_path / "new", CLASSES, each=2, size=16)

    def call(**keys):
        keys = {"checkpoint": trained, "support": "my photos (2)", "query": "new"} | keys
        return meta_predict(*(f"{key}={value}" for key, value in keys.items()))

    return call


def rows(file="predictions.csv"):
    return list(csv.DictReader(Path(file).read_text(encoding="utf-8").splitlines()))


def test_new_classes_of_unequal_size_get_their_labels(label, capsys):
    assert label(sheet="sheet.png") == 0
    assert [row["path"] for row in rows()] == [f"new/{name}/{n}.png" for name in CLASSES for n in range(2)]
    assert [row["label"] for row in rows()] == ["007", "007", "'=1+1", "'=1+1", "größe", "größe"]
    assert all(1 / 3 < float(row["confidence"]) <= 1 for row in rows())
    assert "100.0% got that label" in capsys.readouterr().out
    assert Image.open("sheet.png").height > 3 * 72
    assert label(sheet="sheet.png", support="'my photos (2)'") == 0  # its own files may be replaced


def test_one_query_alone_gets_the_same_answer(label):
    assert label() == label(query="new/größe/1.png", out="one.csv") == 0
    assert rows("one.csv") == rows()[-1:]


def test_images_are_read_as_in_training(trained):
    photos = trained.parent / "photos"
    read = meta_exp.load(trained).read(sorted(photos.rglob("*.png")))
    assert read.shape == (45, 1, 12, 12)
    assert torch.equal(read, Folder(str(photos), **READING).images * (1 / 255))


def test_queries_are_read_only_a_bounded_distance_ahead(trained, tmp_path, monkeypatch):
    classifier = meta_exp.load(trained).adapt(class_folders(tmp_path, 2))
    calls, read = [], Preprocessing.read
    monkeypatch.setattr(Preprocessing, "read", lambda *arguments: calls.append(1) or read(*arguments))
    assert next(classifier.predict([tmp_path / "class01/0.png"] * 10_000)).label == "class01"
    assert len(calls) == FILES_AHEAD


def test_unreadable_queries_are_all_named_and_earlier_predictions_stay(label, capsys):
    assert label() == 0
    earlier = rows()
    Path("new/a.jpg").touch()
    Path("new/größe/z.png").touch()
    assert label() == 2
    message = capsys.readouterr().err
    assert all(words in message for words in ("a.jpg", "z.png", "skip_unreadable=true"))
    assert rows() == earlier
    assert label(skip_unreadable="true", out="skipped.csv") == 0
    assert rows("skipped.csv") == earlier


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"suport": "x"}, "Did you mean support?"),
        ({"device": "tpu"}, "device='tpu'"),
        ({"query": "missing"}, "doesn't exist"),
        ({"support": "new/007"}, "no class folders"),
        ({"support": "one.csv"}, "two classes or more"),
        ({"checkpoint": "one.csv"}, "isn't a meta_exp checkpoint"),
        ({"out": "one.csv"}, "meta-predict didn't write it"),
        ({"out": "one.csv/inside.csv"}, "one.csv"),
        ({"sheet": "new/007/0.png"}, "meta-predict didn't write it"),
        ({"sheet": "new/sheet.png"}, "part of the input"),
    ],
)
def test_bad_input_is_refused_and_changes_no_file(label, capsys, keys, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("one.csv").write_text("path,label\nnew/007/0.png,a\n")
    before = files()
    assert label(**keys) == 2
    assert message in capsys.readouterr().err
    assert files() == before


def test_the_limit_on_the_support_set_counts_repeats(label, monkeypatch, capsys):
    monkeypatch.setattr(model, "MAX_SUPPORT_PIXELS", 14 * 12 * 12)
    assert label() == 2
    assert "counts as 15 images, and the limit at this image size is 14" in capsys.readouterr().err


def test_a_users_network_needs_trust(label, trained, capsys):
    stored = Checkpoint.load(trained / "checkpoints/best.ckpt")
    learner = stored.config["learner"] | {"_target_": "my_own_network.Net"}
    replace(stored, config=stored.config | {"learner": learner}).save(Path("mine.ckpt"))
    Path("my_own_network.py").write_text("open('imported', 'w').close()\nfrom meta_exp.learners import Conv4 as Net\n")
    assert label(checkpoint="mine.ckpt") == 2
    assert "trust=true" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert label(checkpoint="mine.ckpt", trust="true") == 0


def test_a_regression_checkpoint_adapts_only_to_tensors(label, meta_train, capsys):
    assert meta_train(*SINUSOID, "logger=none", "engine=loop", "stage=train", "hydra.run.dir=run") == 0
    assert label(checkpoint="run") == 2
    assert "wasn't trained on image files" in capsys.readouterr().err
    x = torch.linspace(-5, 5, 10)[:, None]
    algorithm = meta_exp.load("run").algorithm
    assert meta_exp.adapt(algorithm, x, x * 0 + 3)(x).mean() > meta_exp.adapt(algorithm, x, x * 0 - 3)(x).mean()


def test_a_meta_test_on_classes_that_training_saw_is_pointed_out(meta_train, trained, capsys):
    checkpoint = trained / "checkpoints/best.ckpt"
    given = Checkpoint.load(checkpoint).classes
    for split, was in (("train", "test"), ("val", "val"), ("test", "train")):
        for name in given[was]:
            shutil.copytree(trained.parent / "photos" / name, Path("swapped") / split / name)
    assert meta_train("stage=test", f"checkpoint='{checkpoint}'", "dataset.path=swapped") == 0
    assert "the names of 5 test classes" in capsys.readouterr().err
