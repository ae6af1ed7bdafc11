"""A cache that is damaged, even without a change of size, is made again."""

import pickle

import numpy as np
import pytest
import torch
from pictures import class_folders, save

from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import training_tasks
from meta_exp.data import Folder
from meta_exp.data.images import store


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("META_EXP_CACHE", str(tmp_path / "cache"))
    return class_folders(tmp_path / "photos", 6)


def damage(photos, name, places):
    (file,) = photos.parent.glob(f"cache/*/{name}")
    np.memmap(file, np.uint8, "r+")[places] ^= 1


def every_training_image(source):
    return training_tasks(source, Shape(2, 1, 2), 1, seed=0, step=0).tensors()


@pytest.mark.parametrize("name", ["pixels", "digests", "index.json", "checksum"])
def test_a_small_cache_is_mended_when_it_is_opened(photos, name):
    intact = Folder(str(photos))
    pixels, digests = intact.images.clone(), intact.store.digests
    (size,) = (file.stat().st_size for file in photos.parent.glob(f"cache/*/{name}"))
    for place in np.random.default_rng(0).integers(size, size=8):
        damage(photos, name, place)
        mended = Folder(str(photos))
        assert mended.images.equal(pixels)
        assert (mended.store.counts, list(mended.store.digests)) == (intact.store.counts, list(digests))


def test_a_large_cache_opens_unread_and_is_mended_when_a_damaged_image_is_drawn(photos, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES_CHECKED_AT_ONCE", 0)
    expected, pixels = every_training_image(Folder(str(photos))), Folder(str(photos)).images.clone()
    damage(photos, "pixels", slice(None, None, 100))
    source = pickle.loads(pickle.dumps(Folder(str(photos))))  # as a data loader's worker would get it
    assert not source.images.equal(pixels)
    torch.testing.assert_close(every_training_image(source), expected, rtol=0, atol=0)
    damage(photos, "pixels", -1)
    assert Folder(str(photos)).store.intact_images().equal(pixels)


def test_mending_never_brings_other_images_into_a_run(photos, monkeypatch):
    monkeypatch.setattr(store, "MAX_BYTES_CHECKED_AT_ONCE", 0)
    source = Folder(str(photos))
    damage(photos, "pixels", slice(None, None, 100))
    save(photos / "class00/0.png", np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(UsageError, match="The images changed while the run was using them"):
        every_training_image(source)
