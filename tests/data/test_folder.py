"""dataset=folder: layouts, splits, what it refuses, and its cache."""

import json
import logging
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import class_folders, save
from PIL import Image
from toys import TINY, read_results

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import training_tasks
from meta_exp.data import Folder, tasks
from meta_exp.data.images import store
from meta_exp.data.images.preprocessing import Preprocessing


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(tasks.log, "handlers", [caplog.handler])
    caplog.set_level(logging.INFO, tasks.log.name)
    return caplog


def names(source):
    return sorted(name for split in source.class_names().values() for name in split)


def test_each_class_holds_its_own_files(tmp_path, said):
    classes = ["007", "NA", "dogs/pug", "dogs/spitz", "train", "größe 猫"]
    root = class_folders(tmp_path / "photos", classes, each=[1, 2, 3, 4, 5, 6])
    class_folders(root, [".thumbnails", "__MACOSX/NA"])
    (root / "NA" / "._0.png").write_text("left by macOS")
    (root / "NA" / "Thumbs.db").touch()
    (root / "NA" / "loop").symlink_to(root)
    before = sorted(os.walk(root))
    source = Folder(str(root))
    assert names(source) == sorted(classes)
    for split, split_names in source.class_names().items():
        for name, start, count in zip(
            split_names, source.sampler.starts[split], source.sampler.counts[split], strict=True
        ):
            expected = np.stack([Image.open(file) for file in sorted((root / name).glob("[0-9].png"))])
            assert np.array_equal(source.images[start : start + count].permute(0, 2, 3, 1), expected)
    assert ".db (1)" in said.text
    assert sorted(os.walk(root)) == before


def test_the_division_depends_on_the_names_alone(tmp_path):
    here, there = (Folder(str(class_folders(tmp_path / name, 50, each))) for name, each in (("a", 1), ("b", 2)))
    assert here.class_names() == there.class_names()
    assert [len(split) for split in here.class_names().values()] == [32, 8, 10]
    assert len(set(names(here))) == 50
    chosen = Folder(str(tmp_path / "a"), val_classes=3, test_classes=7)
    assert [len(split) for split in chosen.class_names().values()] == [40, 3, 7]


def test_given_splits_are_kept_and_may_not_share_a_class(tmp_path):
    for split, classes in (("Train", "abc"), ("validation", "d"), ("test", "ef")):
        class_folders(tmp_path / split, list(classes))
    assert Folder(str(tmp_path)).class_names() == {"train": list("abc"), "val": ["d"], "test": list("ef")}
    with pytest.raises(UsageError, match="has a val split of its own"):
        Folder(str(tmp_path), val_classes=2)
    class_folders(tmp_path / "test", ["b"])
    with pytest.raises(UsageError, match=r"(?s)share classes \(1\): b\..*dataset.resplit=true"):
        Folder(str(tmp_path))
    assert len(Folder(str(tmp_path), resplit=True).images) == 21


def test_unlabelled_test_images_are_no_class(tmp_path, said):
    class_folders(tmp_path / "train", list("abc"))
    class_folders(tmp_path, ["test"])
    assert names(Folder(str(tmp_path))) == list("abc")
    assert "Left out, as in no class folder of train" in said.text


def test_a_copy_is_named_and_leaves_the_later_split(tmp_path):
    for split, classes in (("train", "ab"), ("val", "c"), ("test", "d")):
        class_folders(tmp_path / split, list(classes))
    (tmp_path / "train/a/00.png").touch()  # an unreadable file must not shift the names
    save(tmp_path / "test/d/copy.bmp", Image.open(tmp_path / "train/b/1.png"))
    with findings.collecting() as found:
        source = Folder(str(tmp_path), skip_unreadable=True)
    assert [each.kind for each in found] == ["left_out", "copies"]
    assert f"{tmp_path}/test/d/copy.bmp = {tmp_path}/train/b/1.png" in found[1].message
    assert [counts.sum() for counts in source.sampler.counts.values()] == [6, 3, 3]


@pytest.mark.slow
def test_unreadable_files_and_small_classes_are_named_and_can_be_left_out(tmp_path, meta_train, capsys):
    root = class_folders(tmp_path / "photos", 17, each=[1, 2] + [3] * 15)
    (root / "class05" / "empty.jpg").touch()
    (root / "class09" / "text.png").write_text("no image")
    command = ["dataset=folder", "dataset.path=photos", "n_query=2", "logger=none", *TINY, "hydra.run.dir=run"]
    assert meta_train(*command) == 2
    message, options = capsys.readouterr().err, ["dataset.skip_unreadable=true", "dataset.min_images=3"]
    assert all(words in message for words in ["empty.jpg", "text.png", options[0]])
    assert not Path("run").exists()
    assert meta_train(*command, *options) == 0
    assert read_results("run")["test"]["mean"] > 0.9
    left_out = " ".join(each["message"] for each in read_results("run")["findings"] if each["kind"] == "left_out")
    assert all(name in left_out for name in ("empty.jpg", "text.png", "class00", "class01"))
    assert [len(split) for split in json.loads(Path("run/splits.json").read_text()).values()] == [5, 5, 5]


def test_sampling_refuses_a_class_that_is_too_small(tmp_path):
    with pytest.raises(UsageError, match=r"= 4 examples\. The largest has 3"):
        training_tasks(Folder(str(class_folders(tmp_path, 6))), Shape(2, 2, 2), 1, seed=0, step=0)


@pytest.mark.parametrize(
    ("classes", "place", "message"),
    [(2, ".", "too few classes"), (1, "class00", "no class folders"), (0, ".", "no images"), (0, "x", "doesn't exist")],
)
def test_folders_that_are_no_data_set(tmp_path, classes, place, message):
    with pytest.raises(UsageError, match=message):
        Folder(str(class_folders(tmp_path, classes) / place))


def test_the_cache_is_reused_follows_edits_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "cache"))
    root = class_folders(tmp_path / "photos", 3)
    first = Folder(str(root)).images.clone()
    with monkeypatch.context() as patch:
        patch.delattr(Preprocessing, "decode")
        assert torch.equal(Folder(str(root)).images, first)
    save(root / "class00/0.png", np.zeros((8, 8), np.uint8))
    assert Folder(str(root)).images[0].max() == 0
    (pixels,) = (tmp_path / "cache").glob("*/pixels")  # the older store is gone
    pixels.unlink()
    assert torch.equal(Folder(str(root)).images[1:], first[1:])


def test_a_store_past_the_limit_is_refused_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES", 9 * 3 * 64 * 64 - 1)
    monkeypatch.delattr(Preprocessing, "decode")
    with pytest.raises(UsageError, match=r"9 images of 64×64 .* the limit is"):
        Folder(str(class_folders(tmp_path, 3)), image_size=64)


@pytest.mark.parametrize("parents", [("unzipped/train", "unzipped/test"), ("train", "spare")])
def test_splits_that_would_be_read_as_classes_are_refused(tmp_path, parents):
    for parent in parents:
        class_folders(tmp_path / parent, ["ant", "bee", "cat"])
    with pytest.raises(UsageError, match="seems to be divided into splits"):
        Folder(str(tmp_path))
