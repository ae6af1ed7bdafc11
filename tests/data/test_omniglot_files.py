"""Finding, downloading and caching Omniglot, on a miniature copy."""

import hashlib
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from meta_exp.base.errors import UsageError
from meta_exp.data import Omniglot
from meta_exp.data.benchmarks import omniglot
from meta_exp.data.images.store import Contents, ImageStore


@pytest.fixture
def original(tmp_path, monkeypatch):
    """Both parts as folders and as archives, which also serve as the download site."""
    monkeypatch.setattr(omniglot, "CHARACTERS", 4)
    monkeypatch.setattr(omniglot, "DRAWINGS", 2)
    root, random = tmp_path / "original", np.random.default_rng(0)
    for part in omniglot.PARTS:
        for character in ("character01", "character02"):
            (root / part / "Alphabet" / character).mkdir(parents=True)
            for drawing in ("1.png", "2.png"):
                Image.fromarray(random.random((105, 105)) > 0.1).save(root / part / "Alphabet" / character / drawing)
        (root / part / "Alphabet" / "character01" / "._1.png").write_text("left by macOS")
        shutil.make_archive(root / part, "zip", root, part)

    def fetch(url, filename, **_):
        shutil.copy(root / url.rpartition("/")[2], filename)

    monkeypatch.setattr(torchvision.datasets.utils, "_get_redirect_url", lambda url, **_: url)
    monkeypatch.setattr(torchvision.datasets.utils, "_urlretrieve", fetch)
    return root


@pytest.mark.parametrize("place", ["omniglot", "omniglot-py", "omniglot/omniglot-py"])
def test_folders_read_like_archives_and_stay_untouched(original, tmp_path, place):
    shutil.copytree(original, tmp_path / "data" / place, ignore=shutil.ignore_patterns("*.zip"))
    files = sorted((tmp_path / "data").rglob("*"))
    assert torch.equal(Omniglot(str(tmp_path / "data")).images, Omniglot(str(original)).images)
    assert sorted((tmp_path / "data").rglob("*")) == files


def test_the_cache_follows_the_source(original):
    for archive in original.glob("*.zip"):
        archive.unlink()
    assert Omniglot(str(original)).images[0].max() > 0
    drawing = original / "images_background/Alphabet/character01/1.png"
    Image.new("1", (105, 105), 1).save(drawing)
    assert Omniglot(str(original)).images[0].max() == 0
    drawing.unlink()
    with pytest.raises(UsageError, match="hold 7 images"):
        Omniglot(str(original))


def test_a_download_must_match_its_checksum(original, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match=r"Put images_background.zip and images_evaluation.zip .* into .*omniglot"):
        Omniglot(str(tmp_path / "data"))
    sums = {part: hashlib.md5((original / f"{part}.zip").read_bytes()).hexdigest() for part in omniglot.PARTS}
    monkeypatch.setattr(torchvision.datasets.Omniglot, "zips_md5", sums)
    assert len(Omniglot(str(tmp_path / "data")).images) == 8


def test_a_damaged_archive_is_named(original):
    (original / "images_evaluation.zip").write_text("cut short")
    with pytest.raises(UsageError, match=r"images_evaluation\.zip is damaged"):
        Omniglot(str(original))


def test_parallel_jobs_decode_once():
    calls = []

    def contents():
        calls.append(time.sleep(0.2))
        return Contents({"a": 1}, (1, 1, 1), [np.full((1, 1, 1), 7)])

    with ThreadPoolExecutor(4) as pool:
        stores = list(pool.map(lambda _: ImageStore.cached("parallel", 0, contents), range(4)))
    assert len(calls) == 1
    assert [store.images.item() for store in stores] == [7] * 4
