"""mini-ImageNet and CIFAR-FS, in each of their layouts, with generated images."""

import csv
import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import polars
import pytest
import torchvision
from pictures import class_folders, save
from PIL import Image

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.config.compose import composer, resolve
from meta_exp.data import CifarFS, MiniImageNet
from meta_exp.data.benchmarks import cifar_fs
from meta_exp.data.benchmarks.mini_imagenet import STANDARD
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.migrations.sweeps import record_from_format_1

INDEX = Path(__file__).parents[3] / "shared" / "data" / "mini_imagenet_index"
SPLITS = ("train", "val", "test")
CIFAR_NAMES = sorted([*cifar_fs.VAL, *cifar_fs.TEST, "aquarium_fish", "train", *(f"other{n}" for n in range(62))])


@pytest.mark.slow
def test_mini_imagenet_with_the_real_index(tmp_path):
    """Three images of each class are there. All others of the 60,000 are found missing."""
    if not INDEX.exists():
        pytest.skip("needs the index of mini-ImageNet")
    root, classes = tmp_path / "mini-imagenet", {}
    root.mkdir()
    random = np.random.default_rng(0)
    for split in SPLITS:
        rows = list(csv.DictReader(Path(shutil.copy(INDEX / f"{split}.csv", root)).read_text().splitlines()))
        classes[split] = sorted({row["label"] for row in rows})
        for row in rows[::200]:
            shade = 2 * classes[split].index(row["label"]) + 60 * SPLITS.index(split)
            pixels = np.full((9, 84), shade, np.uint8)
            pixels[:, 42:] = random.integers(256, size=(9, 42))  # or they would be copies
            save(root / "images" / row["filename"], pixels, quality=95)
    with pytest.raises(UsageError, match=r"Unreadable images \(59,700\)"):
        MiniImageNet(str(tmp_path))
    source = MiniImageNet(str(tmp_path), skip_unreadable=True)
    assert source.class_names() == classes == STANDARD
    assert [len(names) for names in classes.values()] == [64, 16, 20]
    assert source.images.shape == (300, 3, 84, 84)
    firsts = source.sampler.order[source.sampler.starts["test"][:, 0]]
    assert source.images[firsts, 0, 0, 0].tolist() == pytest.approx(range(120, 160, 2), abs=0.9)


def test_a_picture_in_two_splits_of_a_benchmark_stays_only_in_training(tmp_path):
    for split in SPLITS:
        class_folders(tmp_path / "mini_imagenet" / split, [f"{split}1", f"{split}2"])
    shutil.copy(tmp_path / "mini_imagenet/train/train1/0.png", tmp_path / "mini_imagenet/test/test1/a.png")
    with findings.collecting() as found:
        source = MiniImageNet(str(tmp_path))
    assert [counts.sum() for counts in source.sampler.counts.values()] == [6, 6, 6]
    assert [each.kind for each in found] == ["copies", "unusual_data", "unusual_data"]


def test_both_layouts_of_mini_imagenet_agree(tmp_path):
    with pytest.raises(UsageError, match=r"train\.csv, val\.csv and test\.csv beside images/"):
        MiniImageNet(str(tmp_path))
    folders, tables = tmp_path / "a" / "mini_imagenet", tmp_path / "b" / "miniImageNet"
    (tables / "images").mkdir(parents=True)
    for split in SPLITS:
        rows = ["filename,label"]
        for file in class_folders(folders / split, [f"{split}1", f"{split}2"]).rglob("*.png"):
            shutil.copy(file, tables / "images" / f"{file.parent.name}{file.name}")
            rows.append(f"{file.parent.name}{file.name},{file.parent.name}")
        (tables / f"{split}.csv").write_text("\n".join(rows))
    first, second = MiniImageNet(str(folders.parent)), MiniImageNet(str(tables.parent))
    assert first.class_names() == second.class_names() == {split: [f"{split}1", f"{split}2"] for split in SPLITS}
    assert first.images.equal(second.images)


@pytest.fixture(scope="module")
def standard(tmp_path_factory):
    root = tmp_path_factory.mktemp("standard") / "mini_imagenet"
    class_folders(root / "all", [name for names in STANDARD.values() for name in names], each=2)
    for split, names in STANDARD.items():
        for name in names:
            shutil.move(root / "all" / name, root / split / name)
    (root / "all").rmdir()
    return root


def doubts_its_classes(path):
    with findings.collecting() as found:
        source = MiniImageNet("unused", path=str(path))
    return source, any("WordNet" in each.message for each in found)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_mini_imagenet_from_an_archive(standard, tmp_path, kind):
    shutil.copytree(standard, tmp_path / "pack/mini_imagenet")
    (tmp_path / "pack/README.txt").touch()
    archive = Path(shutil.make_archive(tmp_path / "copy", kind, tmp_path / "pack"))
    shutil.rmtree(tmp_path / "pack")
    source, doubts = doubts_its_classes(archive)
    assert (source.class_names(), doubts) == (STANDARD, False)
    assert source.images.equal(MiniImageNet(str(standard.parent)).images)
    assert list(tmp_path.iterdir()) == [archive]
    archive.write_bytes(archive.read_bytes()[:9000])
    with pytest.raises(UsageError, match="can't be unpacked"):
        doubts_its_classes(archive)
    with pytest.raises(UsageError, match="must hold train"):
        doubts_its_classes(shutil.make_archive(tmp_path / "part", kind, standard / "val"))
    with pytest.raises(UsageError, match="there is no archive"):
        doubts_its_classes(archive.with_name(f"typo-{archive.name}"))


@pytest.mark.slow
def test_classes_in_another_split_than_the_standard_one_are_a_finding(standard, tmp_path):
    root = shutil.copytree(standard, tmp_path / "copy")
    shutil.move(root / "val" / STANDARD["val"][0], root / "test")
    shutil.move(root / "test" / STANDARD["test"][0], root / "val")
    assert doubts_its_classes(root)[1]


@pytest.mark.slow
@pytest.mark.parametrize("by_picture", [False, True])
@pytest.mark.parametrize("has_ids", [False, True])
def test_mini_imagenet_as_the_hub_stores_it(standard, tmp_path, by_picture, has_ids):
    files, rows = sorted(standard.glob("*/*/*")), {}
    for number, file in enumerate(files):
        split = ("train", "test")[number % 2] if by_picture else file.parts[-3]
        row = {"image": file.read_bytes(), "label": file.parent.name if has_ids else number // 2}
        rows.setdefault(split.replace("val", "validation"), []).append(row)
    for split, each in rows.items():
        polars.DataFrame(each).write_parquet(tmp_path / f"{split}.parquet")
    if by_picture and not has_ids:
        with pytest.raises(UsageError, match="share classes"):
            doubts_its_classes(tmp_path)
        return
    source, doubts = doubts_its_classes(tmp_path)
    assert [len(names) for names in source.class_names().values()] == [64, 16, 20]
    assert (source.class_names() == STANDARD, doubts) == (has_ids, not has_ids)


def test_a_name_on_the_hub_is_not_taken_for_a_path():
    with composer() as configs:
        config = resolve(configs.compose(["dataset=mini_imagenet", "dataset.path=owner/mini_imagenet"]))
    assert config["dataset"]["path"] == "owner/mini_imagenet"


@pytest.fixture
def cifar(tmp_path):
    for part in ("train", "test"):
        class_folders(tmp_path / "folders" / part, CIFAR_NAMES, each=1, size=32)
    return tmp_path / "folders"


def test_cifar_fs_pools_the_class_folders_and_needs_all(cifar):
    source = CifarFS(str(cifar))
    assert [counts[:, 0].tolist() for counts in source.sampler.counts.values()] == [[2] * 64, [2] * 16, [2] * 20]
    assert "train" in source.class_names()["train"]
    for part in ("train", "test"):
        shutil.rmtree(cifar / part / "otter")
    with pytest.raises(UsageError, match="99 classes, without otter"):
        CifarFS(str(cifar))


def test_cifar_fs_through_torchvision_matches_the_folders(cifar, tmp_path, monkeypatch):
    site = tmp_path / "site" / "cifar-100-python"
    site.mkdir(parents=True)
    (site / "meta").write_bytes(pickle.dumps({"fine_label_names": CIFAR_NAMES}))
    for part, folder in (("train", "test"), ("test", "train")):  # folders are read in the order of their names
        data = np.stack([Image.open(cifar / folder / name / "0.png") for name in CIFAR_NAMES]).transpose(0, 3, 1, 2)
        (site / part).write_bytes(pickle.dumps({"data": data.reshape(100, -1), "fine_labels": list(range(100))}))
    archive = Path(shutil.make_archive(site, "gztar", site.parent, site.name))
    monkeypatch.setattr(torchvision.datasets.utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(torchvision.datasets.utils, "_urlretrieve", lambda _, to, **__: shutil.copy(archive, to))
    with pytest.raises(UsageError, match="the download failed"):  # its checksum isn't the official one
        CifarFS(str(tmp_path / "data"))

    def md5(file):
        return hashlib.md5(file.read_bytes()).hexdigest()

    official = torchvision.datasets.CIFAR100
    monkeypatch.setattr(official, "tgz_md5", md5(archive))
    monkeypatch.setattr(official, "meta", official.meta | {"md5": md5(site / "meta")})
    for part in ("train", "test"):
        monkeypatch.setattr(official, f"{part}_list", [[part, md5(site / part)]])
    assert CifarFS(str(tmp_path / "data")).images.equal(CifarFS(str(cifar)).images)


QUICK = ["steps=1", "val_tasks=2", "test_tasks=2", "n_query=1", "engine=loop", "logger=none", "figures=none"]


def test_a_checkpoint_of_other_pictures_is_tested_on_a_benchmark_without_its_recipe(meta_train, standard):
    class_folders(Path("photos"), [f"kind{number}" for number in range(30)], each=2, size=84)
    small = "learner=mlp", "learner.hidden=[2]", "stage=train", "hydra.run.dir=run"
    assert meta_train("dataset=folder", "dataset.path=photos", *QUICK, *small) == 0
    other = "dataset=mini_imagenet", f"dataset.path={standard}", "hydra.run.dir=test"
    assert meta_train("stage=test", "checkpoint=run", *other) == 0
    config = RunFolder(Path("test")).read_config()
    assert (config["choices"]["learner"], config["dataset"]["augment"]["window"]) == ("mlp", 1)


def test_an_earlier_sweep_that_set_keys_of_conv4_still_names_that_learner():
    def migrated(*words):
        stored = {"commands": [{"command": {"overrides": list(words)}, "cwd": "."}]}
        return record_from_format_1(stored)["plans"][0]["command"]["overrides"][len(words) :]

    assert migrated("dataset=cifar_fs", "learner.width=2,3") == ["learner=conv4"]
    assert migrated("dataset=cifar_fs", "learner=mlp", "learner.hidden=[2]") == migrated("dataset=cifar_fs") == []
