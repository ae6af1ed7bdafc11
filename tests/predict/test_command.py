"""meta-predict, on a checkpoint that meta-train made from a folder."""

import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import class_folders, save
from PIL import Image
from tiny_models import save_image_model
from toys import SINUSOID, TINY

import meta_exp
from meta_exp.base.files import is_replaceable
from meta_exp.config.compose import composer, resolve
from meta_exp.data import Folder
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.inference import predictor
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
        config = resolve(configs.compose([*keys, "logger=none", "engine=loop", *TINY, "val_tasks=20", "val_every=4"]))
    (root / "run").mkdir()
    assert run(config, RunFolder(root / "run"), "meta-train").status == "finished"
    return root / "run"


@pytest.fixture
def label(meta_predict, trained, tmp_path):
    class_folders(tmp_path / "my photos (2)", CLASSES, each=1, size=16)
    class_folders(tmp_path / "new", CLASSES, each=2, size=16)

    def call(**keys):
        keys = {"checkpoint": trained, "support": "my photos (2)", "query": "new"} | keys
        return meta_predict(*(f"{key}={value}" for key, value in keys.items()))

    return call


def rows(file="predictions.csv"):
    return list(csv.DictReader(Path(file).read_text(encoding="utf-8").splitlines()))


@pytest.mark.slow
def test_new_classes_of_unequal_size_get_their_labels(label, capsys):
    assert label(sheet="sheet.png", support=class_folders(Path("unequal"), CLASSES, each=[1, 2, 5], size=16)) == 0
    assert [row["path"] for row in rows()] == [f"new/{name}/{n}.png" for name in CLASSES for n in range(2)]
    assert [row["label"] for row in rows()] == ["007", "007", "'=1+1", "'=1+1", "größe", "größe"]
    assert all(1 / 3 < float(row["confidence"]) <= 1 for row in rows())
    assert "100.0% got that label" in capsys.readouterr().out
    assert Image.open("sheet.png").height > 3 * 72
    assert label(sheet="sheet.png", support="'my photos (2)'") == 0  # its own files may be replaced
    for file, other in (("sheet.png", {"out": "other.csv"}), ("predictions.csv", {"sheet": "other.png"})):
        Path(file).write_bytes(edited := Path(file).read_bytes() + b"corrected")
        assert label(**{"sheet": "sheet.png"} | other) == 2
        assert f"{file} has been edited" in capsys.readouterr().err
        assert Path(file).read_bytes() == edited


def test_a_name_never_reaches_the_terminal_raw(label, capsys):
    class_folders(Path("odd"), ["\x1b[2J[red]a", "b"], each=1, size=16)
    assert label(support="odd", query="odd") == 0
    Path("odd/b/\x1b[2J.png").touch()
    assert label(support="odd", query="odd") == 2
    said = capsys.readouterr()
    assert "\\x1b[2J[red]a" in said.out and "\\x1b[2J.png" in said.err
    assert "\x1b[2J" not in said.out + said.err
    assert rows()[0]["label"] == "\x1b[2J[red]a"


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
    calls, read = [], Preprocessing.decode
    monkeypatch.setattr(Preprocessing, "decode", lambda *arguments: calls.append(1) or read(*arguments))
    assert next(classifier.predict([tmp_path / "class01/0.png"] * 10_000)).label == "class01"
    assert len(calls) == predictor.IMAGES_AT_ONCE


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
        ({"query_sheet": "new"}, "is for a workbook"),
        ({"device": "tpu"}, "device='tpu'"),
        ({"query": "missing"}, "doesn't exist"),
        ({"support": "new/007"}, "no class folders"),
        ({"support": "one.csv"}, "two classes or more"),
        ({"support": "two.csv"}, '"C07" and "c07"'),
        ({"checkpoint": "one.csv"}, "isn't a meta_exp checkpoint"),
        ({"out": "one.csv"}, "so it isn't replaced"),
        ({"out": "one.csv/inside.csv"}, "one.csv"),
        ({"sheet": "new/007/0.png"}, "so it isn't replaced"),
        ({"sheet": "new/sheet.png"}, "part of the input"),
        ({"export": "mine.onnx"}, "so it isn't replaced"),
        ({"encoder": "resnet18"}, "not both"),
    ],
)
def test_bad_input_is_refused_and_changes_no_file(label, capsys, keys, message):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("one.csv").write_text("path,label\nnew/007/0.png,a\n")
    Path("two.csv").write_text("path,label\nnew/007/0.png,C07\nnew/007/1.png,c07\n")
    Path("mine.onnx").write_text("A model of the user's own.")
    before = files()
    assert label(**keys) == 2
    assert message in capsys.readouterr().err
    assert files() == before


def test_the_limit_on_the_support_set_counts_repeats(label, monkeypatch, capsys):
    monkeypatch.setattr(predictor, "MOST_PIXELS", 14 * 12 * 12)
    assert label(support=class_folders(Path("unequal"), CLASSES, each=[1, 2, 5], size=16)) == 2
    assert "counts as 15 examples, and the limit at their size is 14" in capsys.readouterr().err


@pytest.mark.slow
def test_a_users_network_needs_trust(label, trained, capsys):
    stored = Checkpoint.load(trained / "checkpoints/best.ckpt")
    learner = stored.config["learner"] | {"_target_": "my_own_network.Net"}
    replace(stored, config=stored.config | {"learner": learner}).save(Path("mine.ckpt"))
    Path("my_own_network.py").write_text("open('imported', 'w').close()\nfrom meta_exp.learners import Conv4 as Net\n")
    assert label(checkpoint="mine.ckpt") == 2
    assert "trust=true" in capsys.readouterr().err
    assert not Path("imported").exists()
    assert label(checkpoint="mine.ckpt", trust="true") == 0


@pytest.mark.slow
def test_a_regression_checkpoint_adapts_only_to_tensors(label, meta_train, capsys):
    assert meta_train(*SINUSOID, "logger=none", "engine=loop", "stage=train", "hydra.run.dir=run") == 0
    assert label(checkpoint="run") == 2
    assert "wasn't trained on image files" in capsys.readouterr().err
    x = torch.linspace(-5, 5, 10)[:, None]
    algorithm = meta_exp.load("run").algorithm
    assert meta_exp.adapt(algorithm, x, x * 0 + 3)(x).mean() > meta_exp.adapt(algorithm, x, x * 0 - 3)(x).mean()


def test_a_meta_test_on_classes_that_training_saw_is_refused(meta_train, trained, capsys):
    checkpoint = trained / "checkpoints/best.ckpt"
    given = Checkpoint.load(checkpoint).description.splits
    for split, was in (("train", "test"), ("val", "val"), ("test", "train")):
        for name in given[was]:
            shutil.copytree(trained.parent / "photos" / name, Path("swapped") / split / name)
    assert meta_train("stage=test", f"checkpoint='{checkpoint}'", "dataset.path=swapped") == 2
    assert "seen=keep" in capsys.readouterr().err


def test_the_run_calibrates_its_best_checkpoint_and_confidence_follows_it(label, trained, capsys):
    stored = Checkpoint.load(trained)
    assert [(each["ways"], each["shots"]) for each in stored.calibration] == [(5, 1), (2, 1)]
    replace(stored, calibration=[each | {"temperature": 3.0} for each in stored.calibration]).save(Path("warm.ckpt"))
    class_folders(Path("equal"), CLASSES, each=2, size=16)
    assert label(checkpoint="warm.ckpt", support="equal") == 0
    assert re.search(r"accuracy to expect is 100.0% \(95% interval 61.0% to 100.0%\)", capsys.readouterr().out)
    loaded = meta_exp.load(trained)
    scores = loaded.adapt("equal").network(loaded.read(row["path"] for row in rows()))
    expected = (scores / 3).softmax(dim=1).amax(dim=1).tolist()
    assert [float(row["confidence"]) for row in rows()] == pytest.approx(expected, abs=1e-4)


def test_a_table_of_queries_is_answered_in_its_order_and_scored(label, capsys):
    lines = ["größe/0.png;größe", "007/0.png;größe", "007/1.png;", "=1+1/0.png;=1+1", "=1+1/1.png;other"]
    Path("new/list.csv").write_text("\n".join(["Path;Label", *lines]), encoding="cp1252")
    assert label(query="new/list.csv", encoding="cp1252") == 0
    assert [row["label"] for row in rows()] == ["größe", "007", "007", "'=1+1", "'=1+1"]
    said = " ".join(capsys.readouterr().out.split())
    assert "Of the 3 with a known class, 66.7%" in said
    assert "1 007 0 - 0.0% . . . 2 =1+1 1 100.0% 100.0% . 1 . 3 größe 2 50.0% 100.0% 1 . 1" in said
    assert "no support class has their label: other" in said


def test_one_query_goes_through_the_network_alone(trained, tmp_path):
    classifier, sizes = meta_exp.load(trained).adapt(class_folders(tmp_path, 2)), []
    classifier.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    (prediction,) = classifier.predict(tmp_path / "class01/0.png")
    assert sizes == [1]
    assert prediction.familiarity > 0.9


def test_colour_photos_in_a_checkpoint_of_glyphs_are_pointed_out(label, trained, capsys):
    stored = Checkpoint.load(trained)
    stored.description.reader["preprocessing"]["bright_ink"] = True
    stored.save(Path("glyphs.ckpt"))
    for name in ("a", "b"):
        blue_on_cream = np.full((32, 32, 3), (250, 240, 200), np.uint8)
        blue_on_cream[ord(name) % 32] = (0, 0, 200)
        save(Path("drawings", name, "0.png"), blue_on_cream)
    assert label() == label(checkpoint="glyphs.ckpt", support="drawings") == 0
    assert "colour photos" not in capsys.readouterr().err
    assert label(checkpoint="glyphs.ckpt") == 0
    assert "colour photos" in capsys.readouterr().err


def test_support_images_that_are_read_as_blank_are_refused(label, capsys):
    for name in ("a", "b"):
        save(Path("dim", name, "0.tif"), np.random.default_rng(ord(name)).integers(0, 128, (8, 8), np.uint16))
    assert label(support="dim") == 2
    assert "read as blank" in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_gives_the_same_answers_at_any_batch_size(label, trained):
    assert label(export="model.onnx", support=class_folders(Path("unequal"), CLASSES, each=[1, 2, 3], size=16)) == 0
    manual = (Path(__file__).parents[2] / "docs/predicting.md").read_text(encoding="utf-8")
    exec(manual.partition("```python")[2].partition("```")[0], names := {})
    session = names["session"]
    assert names["classes"] == CLASSES
    x = meta_exp.load(trained).read(row["path"] for row in rows()).numpy()
    for size in (1, 6):
        (probabilities,) = session.run(["probabilities"], {"input": x[:size]})
        assert probabilities.argmax(axis=1).tolist() == [0, 0, 1, 1, 2, 2][:size]
        assert probabilities.max(axis=1) == pytest.approx([float(row["confidence"]) for row in rows()[:size]], abs=1e-3)
    assert json.loads(session.get_modelmeta().custom_metadata_map["transductive"]) is False
    assert is_replaceable(Path("model.onnx"))


@pytest.mark.slow
def test_an_encoder_needs_no_checkpoint_and_picks_the_nearest_class_mean(meta_predict, tmp_path):
    name, support = save_image_model(tmp_path / "encoder"), class_folders(tmp_path / "support", 3, each=2)
    query = class_folders(tmp_path / "query", 5, each=1)
    assert meta_predict(f"encoder={name}", "support=support", "query=query") == 0
    encoder, read = Encoder(name, "images"), Preprocessing(224, fit="stretch").read
    known, new = (
        encoder(torch.tensor(np.stack([read(file) for file in sorted(folder.rglob("*.png"))])))
        for folder in (support, query)
    )
    nearest = torch.cdist(new, known.view(3, 2, -1).mean(dim=1)).argmin(dim=1)
    assert [row["label"] for row in rows()] == [f"class{number:02}" for number in nearest]

    for shade, label in ((0, "dark"), (255, "light")):  # These differ only outside the central square.
        square = np.pad(np.eye(16, dtype=np.uint8) * 99, ((0, 0), (8, 8)))
        save(Path("wide", label, "0.png"), np.pad(square, ((0, 0), (8, 8)), constant_values=shade))
    assert meta_predict(f"encoder={name}", "support=wide", "query=wide") == 0
    assert [row["label"] for row in rows()] == ["dark", "light"]
