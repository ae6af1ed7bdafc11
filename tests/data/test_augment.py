"""Augmentation against shifts and flips made by slicing, and against torchvision's colour changes."""

import itertools
import json
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from pictures import class_folders
from torchvision.transforms.v2 import functional as reference
from toys import TINY

import meta_exp
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import evaluation_tasks, training_tasks
from meta_exp.data import Glyphs, Mixture
from meta_exp.data.images.augment import augmented
from meta_exp.data.images.store import ImageStore
from meta_exp.data.images.tasks import ImageTasks

SHAPE = Shape(3, 1, 2)
ALL = {"crop": 0.1, "warp": 0.1, "colour": 0.2, "mirror_classes": True}


def generator():
    return torch.Generator().manual_seed(0)


def test_flips_and_crops_are_all_the_windows_of_the_padded_image():
    image = torch.rand(3, 8, 8)
    padded = F.pad(image, (2, 2, 2, 2))
    windows = [padded[:, row : row + 8, column : column + 8] for row, column in itertools.product(range(5), repeat=2)]
    windows = torch.stack(windows + [window.flip(-1) for window in windows])
    results = augmented(image.expand(600, -1, -1, -1), {"flip": True, "crop": 0.25}, generator())
    errors, which = (results[:, None] - windows).abs().amax(dim=(2, 3, 4)).min(dim=1)
    assert errors.max() < 1e-5
    assert len(which.unique()) == 50


def test_a_warp_moves_a_point_in_proportion_to_its_distance_from_the_centre():
    images = torch.zeros(300, 2, 41, 41)
    images[:, 0, 20, 20] = images[:, 1, 20, 30] = 1
    columns = augmented(images, {"warp": 0.2}, generator()).sum(dim=2)
    centre, outer = ((columns * torch.arange(41)).sum(dim=2) / columns.sum(dim=2) - 20).T
    assert centre.abs().max() < 1e-3
    assert [outer.min(), outer.max()] == pytest.approx([10 / 1.2, 10 / 0.8], abs=0.7)


def test_colour_jitter_is_torchvisions():
    images = 0.3 + 0.2 * torch.rand(4, 3, 8, 8)
    factors = 1 + 0.3 * (2 * torch.rand(3, 4, generator=generator()) - 1)
    for image, result, (b, c, s) in zip(
        images, augmented(images, {"colour": 0.3}, generator()), factors.T, strict=True
    ):
        expected = reference.adjust_saturation(reference.adjust_contrast(reference.adjust_brightness(image, b), c), s)
        torch.testing.assert_close(result, expected, atol=1e-3, rtol=0)


def test_only_training_is_augmented_and_a_step_repeats():
    plain, changed = Glyphs(), Glyphs(ALL)
    for split in ("val", "test"):
        torch.testing.assert_close(*(evaluation_tasks(s, split, SHAPE, range(3)) for s in (plain, changed)))
    first, again, other = (training_tasks(source, SHAPE, 2, 0, 7) for source in (changed, changed, plain))
    torch.testing.assert_close(first, again, rtol=0, atol=0)
    assert not torch.allclose(first.query.x, other.query.x)


def test_a_mirrored_class_is_mirrored_throughout_and_has_its_own_number():
    pixels = torch.randint(256, (3, 1, 4, 4), dtype=torch.uint8)
    store = ImageStore(pixels.repeat_interleave(3, dim=0), dict.fromkeys("abc", 3))
    source = ImageTasks(store, {"train": list("abc")}, rotate=True, augment={"mirror_classes": True})
    turned = torch.stack([pixels.rot90(turn, (2, 3)) for turn in range(4)], dim=1)
    poses = torch.cat([turned, turned.flip(-1)], dim=1).flatten(0, 1) / 255
    support, query, task = training_tasks(source, SHAPE, 100, 0, 0)
    for x, y in (support, query):
        torch.testing.assert_close(x, poses[task.gather(1, y)])
    assert len(task.unique()) == source.sizes(SHAPE)["n_train_classes"] == 24
    with pytest.raises(UsageError, match="flip would undo"):
        Glyphs({"flip": True, "mirror_classes": True})


@pytest.mark.parametrize("other", ["flip", "mirror_classes"])
def test_a_turned_class_keeps_its_turn_when_it_is_also_mirrored(other):
    pixels = torch.randint(256, (3, 1, 4, 4), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    store = ImageStore(pixels.repeat_interleave(3, dim=0), dict.fromkeys("abc", 3))
    source = ImageTasks(store, {"train": list("abc")}, augment={"turn_classes": True, other: True})
    plain, mirrored = (
        torch.stack([x.rot90(turn, (2, 3)) for turn in range(4)], dim=1) / 255 for x in (pixels, pixels.flip(-1))
    )
    allowed = [plain, mirrored] if other == "flip" else [torch.cat([plain, mirrored], dim=1)]
    support, query, task = training_tasks(source, SHAPE, 100, 0, 0)
    for x, y in (support, query):
        matches = torch.stack([(x - poses.flatten(0, 1)[task.gather(1, y)]).abs().amax((2, 3, 4)) for poses in allowed])
        assert (matches < 1e-5).any(dim=0).all() and (matches < 1e-5).flatten(1).any(dim=1).all()
    assert len(task.unique()) == source.sizes(SHAPE)["n_train_classes"] == 24 // len(allowed)


def six_classes(columns=4, **keys):
    pixels = torch.randint(256, (18, 1, 4, columns), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    splits = {"train": list("abc"), "val": [], "test": list("def")}
    return ImageTasks(ImageStore(pixels, dict.fromkeys("abcdef", 3)), splits, **keys)


@pytest.mark.parametrize("rotate", [False, True])
def test_turned_training_classes_change_no_test_image(rotate):
    sources = six_classes(rotate=rotate), six_classes(rotate=rotate, augment={"turn_classes": True})
    plain, turned = (evaluation_tasks(source, "test", SHAPE, range(8)) for source in sources)
    assert torch.equal(plain.query.x, turned.query.x) and torch.equal(plain.support.x, turned.support.x)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rotate": True, "augment": {"turn_classes": True}}, "turns the classes already"),
        ({"columns": 6, "augment": {"turn_classes": True}}, "4 rows and 6 columns"),
        ({"columns": 6, "rotate": True}, "4 rows and 6 columns"),
    ],
)
def test_turns_that_cannot_be_made_are_refused(keys, message):
    with pytest.raises(UsageError, match=message):
        training_tasks(six_classes(**keys), SHAPE, 1, 0, 0)


def test_windows_are_all_those_of_the_image_and_only_in_training():
    pixels = torch.randint(256, (6, 3, 6, 8), dtype=torch.uint8)
    store = ImageStore(pixels.repeat_interleave(3, dim=0), dict.fromkeys("abcdef", 3))
    source = ImageTasks(store, {"train": list("abc"), "val": list("def")}, augment={"window": 0.5, "flip": True})
    places = list(itertools.product(range(4), range(5)))
    windows = torch.stack([pixels[:3, :, row : row + 3, column : column + 4] for row, column in places], dim=1) / 255
    windows = torch.cat([windows, windows.flip(-1)], dim=1)
    _, (x, y), task = training_tasks(source, SHAPE, 100, 0, 0)
    errors, which = (x[:, :, None] - windows[task.gather(1, y)]).abs().amax(dim=(3, 4, 5)).min(dim=2)
    assert (errors.max() < 1e-6, len(which.unique())) == (True, 40)
    assert evaluation_tasks(source, "val", SHAPE, range(1)).query.x.shape[-2:] == (6, 8)
    assert torch.equal(store.images, pixels.repeat_interleave(3, dim=0))


def test_a_mixture_gives_whole_images_when_asked_and_goes_on_training_on_windows():
    def drawn(source):
        return training_tasks(source, SHAPE, 4, 0, 0).support.x

    plain, cut = (Mixture({"own": six_classes(augment={"window": share})}) for share in (1, 0.5))
    assert torch.equal(drawn(cut.with_whole_inputs()), drawn(plain))
    assert not torch.equal(drawn(cut), drawn(plain))


@pytest.mark.parametrize(("learner", "code"), [("learner.downsample=stride", 0), ("learner=unit_conv", 2)])
def test_windows_need_a_learner_of_any_size(meta_train, capsys, learner, code):
    words = *TINY, *learner.split(), "dataset.augment.window=0.5", "logger=none", "engine=loop"
    assert meta_train(*words) == code
    assert ("such as learner=photo_conv" in capsys.readouterr().err) == bool(code)


def test_simpleshots_centre_and_the_baseline_come_from_whole_images(meta_train):
    """Windows of windows would be too small for this network, and a window's pixels can't centre a whole image's."""
    class_folders(Path("photos"), [f"kind{number}" for number in range(15)], each=3, size=32)
    words = """dataset=folder dataset.path=photos algorithm=simpleshot learner=photo_conv learner.widths=[4,4,4,4]
        learner.test_window=0.3 steps=0 n_way=2 n_query=2 val_tasks=3 test_tasks=3 engine=loop logger=none"""
    for name, window in {"whole": 1, "windows": 0.3}.items():
        assert (
            meta_train(*words.split(), f"dataset.augment.window={window}", "figures=none", f"hydra.run.dir={name}") == 0
        )
    whole, windows = (json.loads(Path(name, "results.json").read_text()) for name in ("whole", "windows"))
    assert whole["baseline"]["per_task"] == windows["baseline"]["per_task"]
    assert torch.equal(*(meta_exp.load(name).algorithm.mean for name in ("whole", "windows")))
