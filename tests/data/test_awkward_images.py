"""Image data as users have it: other names for splits, few classes, deep or transparent files, and label files."""

import re
import shlex

import numpy as np
import pytest
import yaml
from deep_pictures import save_deep_colour
from pictures import class_folders, save
from toys import TINY, read_results

from meta_exp.base.errors import UsageError
from meta_exp.core.description import Description
from meta_exp.core.episode import Shape
from meta_exp.data import Folder
from meta_exp.data.images.preprocessing import SUFFIXES, Preprocessing
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.listing import list_folder
from meta_exp.data.splits import Trained

GREY = np.kron([[0, 80], [160, 240]], np.ones((4, 4))).astype(np.uint8)
BRIEF = [*TINY, "logger=none", "engine=loop", "algorithm=protonet", "learner.width=16", "n_query=2", "train_n_query=2"]


def three_classes(root, pixels, suffix):
    for turns, name in enumerate("abc"):
        save(root / name / f"0.{suffix}", np.rot90(pixels, turns))
    return str(root)


@pytest.mark.parametrize(
    "folders",
    [
        ("base", "val", "novel"),
        ("train", "dev", "test"),
        ("train_set", "Validation Data", "testset"),
        ("meta-train", "val2017", "TestImages"),
        ("seg_train", "seg_val", "seg_test"),
        ("CarsTrain", "CarsVal", "CarsTest"),
    ],
)
def test_splits_by_other_names_are_kept_and_may_not_share_a_class(tmp_path, folders):
    for folder, name in zip(folders, "abc", strict=True):
        class_folders(tmp_path / folder, [name], 1)
    assert Folder(str(tmp_path)).class_names() == {"train": ["a"], "val": ["b"], "test": ["c"]}
    class_folders(tmp_path / folders[2], ["a"], 1)
    with pytest.raises(UsageError, match=r"share classes \(1\): a\."):
        Folder(str(tmp_path))


def test_classes_that_only_sound_like_splits_stay_classes(tmp_path):
    names = ["base/soda", "dogs/pug", "test_tubes/glass", "train_stations/old"]
    listing = list_folder(class_folders(tmp_path, names, 1), SUFFIXES)
    assert (sorted(listing.files), listing.splits) == (names, {})


def test_a_released_run_keeps_its_classes_and_its_blank_images(tmp_path):
    names = ["base/a", "novel/b", "novel/c"]
    for name in names:
        save(tmp_path / name / "0.tif", GREY.astype(np.uint16) // 2)
    splits, reader = {"train": names[:1], "val": names[1:2], "test": names[2:]}, ImageReader(Preprocessing(8)).stored()
    released = Description((3, 8, 8), 5, splits=splits, reader=reader, is_unchecked=True, has_plain_names=True)
    source = Folder(str(tmp_path), trained=Trained(released, "resume"))
    assert (sorted(source.store.counts), source.images.max()) == (names, 0)


@pytest.mark.parametrize(
    "pixels",
    [GREY.astype(np.uint16) // 2, GREY.astype(np.float32), GREY.astype(np.int32) * 10 - 1000, GREY / np.float32(1e5)],
    ids=["dim", "floats", "signed", "faint floats"],
)
def test_deep_images_are_read_with_the_levels_that_the_message_gives(tmp_path, pixels):
    with pytest.raises(UsageError, match=r"dataset.levels=\[") as error:
        Folder(three_classes(tmp_path, pixels, "tif"))
    source = Folder(str(tmp_path), levels=yaml.safe_load(re.search(r"levels=(.*?)'", str(error.value))[1]))
    np.testing.assert_allclose(source.images[0, 0], GREY * (255 / 240), atol=12)
    stored = source.describe_data(Shape(1, 1, 1)).reader["preprocessing"]
    assert np.array_equal(Preprocessing(**stored).read(str(tmp_path / "a/0.tif")), source.images[0])


@pytest.mark.parametrize("channels", [1, 3])
def test_a_faint_pattern_in_twelve_bits_is_refused_until_the_levels_show_it(tmp_path, channels):
    pattern = np.kron(np.random.default_rng(0).integers(-5, 6, (4, 4, channels)), np.ones((7, 7, 1)))
    pixels = (2168 + pattern).astype(np.uint16)
    pixels[0, 0], pixels[-1, -1] = 0, 4095
    for name in "abc":
        (save_deep_colour if channels == 3 else save)(tmp_path / name / "0.png", pixels.squeeze())
    with pytest.raises(UsageError, match="lose most of their levels") as error:
        Folder(str(tmp_path))
    levels = yaml.safe_load(re.search(r"levels=(.*?)'", str(error.value))[1])
    read = Preprocessing(28, levels=levels).read(str(tmp_path / "a/0.png")).transpose(1, 2, 0)
    assert np.abs(read - (pattern + 5) * 25.5)[1:-1].max() < 1


def test_values_beyond_the_levels_are_clipped(tmp_path):
    three_classes(tmp_path, GREY.astype(np.uint16), "png")
    assert Folder(str(tmp_path), levels=(80, 160)).images[0].unique().tolist() == [0, 255]
    with pytest.raises(UsageError, match="a higher one of white"):
        Folder(str(tmp_path), levels=(80, 80))
    with pytest.raises(UsageError, match="The images are black"):
        Folder(str(tmp_path), levels=(300, 400))


def test_white_icons_are_read_on_the_ground_that_the_message_gives(tmp_path):
    with pytest.raises(UsageError, match=r"dataset\.background=black"):
        Folder(three_classes(tmp_path, np.dstack([np.full_like(GREY, 255)] * 3 + [GREY]), "png"))
    assert np.array_equal(Folder(str(tmp_path), background="black").images[0, 0], GREY)


def test_the_usual_size_is_the_largest_that_is_chosen(tmp_path):
    root = str(class_folders(tmp_path, 3, 1, size=100))
    assert [Folder(root, **keys).input_shape[1] for keys in ({}, {"usual_size": 96}, {"usual_size": 224})] == [
        84,
        96,
        100,
    ]


def test_too_many_training_ways_are_blamed_on_their_own_key(tmp_path):
    class_folders(tmp_path / "twelve", 12)
    source = Folder(tmp_path / "twelve", val_classes=2, test_classes=2)
    with pytest.raises(UsageError, match="train_n_way=16, but the train split has 8 classes"):
        source.check_splits({"train": Shape(16, 1, 1), "val": Shape(2, 1, 1), "test": Shape(2, 1, 1)})


@pytest.mark.slow
def test_the_routes_for_few_classes_work(tmp_path, meta_train, capsys):
    class_folders(tmp_path / "seven", 7)
    assert meta_train("dataset=folder", "dataset.path=seven", *BRIEF) == 2
    keys = re.search("add: (.*)", capsys.readouterr().err)[1].split()
    assert meta_train("dataset=folder", "dataset.path=seven", *BRIEF, *keys, "hydra.run.dir=RUN") == 0

    for split in ("train", "val", "test"):
        class_folders(tmp_path / "FOLDER" / split, ["ant", "bee"])
    capsys.readouterr()
    assert meta_train("dataset=folder", "dataset.path=FOLDER", "n_way=2", *BRIEF) == 2
    route = shlex.split(re.search("meta-train (stage=test.*)", capsys.readouterr().err)[1])
    assert meta_train(*route, "hydra.run.dir=two") == 0
    class_folders(tmp_path / "four", list("wxyz"))
    assert meta_train("stage=test", "checkpoint=RUN", "dataset.path=four", "n_way=4", "hydra.run.dir=tested") == 0
    assert min(read_results(run)["test"]["mean"] for run in ("two", "tested")) > 0.5


@pytest.mark.parametrize(
    ("header", "cell", "keys"),
    [
        ("id,label", "{}", {}),
        ("filename,class", "{}.png", {}),
        ("photo,breed", "{}", {"image": "photo", "label": "breed", "image_folder": "train"}),
        ("path,label", "train/{}.png", {"encoding": "cp1252"}),
    ],
)
def test_label_files_find_their_images(tmp_path, header, cell, keys):
    for number in range(3):
        save(tmp_path / f"train/0.{number}.png", GREY + number)
    save(tmp_path / "test/other.png", GREY)
    text = "\n".join([header, *(f"{cell.format(f'0.{number}')},Käfer {number}" for number in range(3))])
    (tmp_path / "labels.csv").write_text(text, keys.get("encoding", "utf-8"))
    source = Folder(str(tmp_path / "labels.csv"), **keys)
    assert list(source.store.counts) == ["Käfer 0", "Käfer 1", "Käfer 2"]
    assert source.images[:, 0, 0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("photo,breed\na,b", {}, r'It has "photo", "breed".*dataset\.image and dataset\.label'),
        ("id,label\n0,a", {}, r"images of .*one, .*two\. .*dataset\.image_folder"),
        ("id,label\n0,a", {"image_folder": "three"}, "isn't a folder"),
        ("id,label\n1,a", {"image_folder": "one"}, r"could be 1\.jpg or 1\.png"),
        ("id,label\nx,a\ny,b\nz,c", {}, r"has no x\. .*dataset\.image_folder"),
    ],
)
def test_a_label_file_that_leaves_doubt_names_the_key(tmp_path, text, keys, message):
    for name in ("one/0.png", "two/0.png", "one/1.png", "one/1.jpg"):
        save(tmp_path / name, GREY)
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UsageError, match=message):
        Folder(str(tmp_path / "labels.csv"), **keys)
