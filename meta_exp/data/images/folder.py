"""A user's own images: class folders, train, val and test folders, or a table of paths and labels."""

import logging
import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Le

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Count, Split
from meta_exp.core.episode import Shape
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.files import DecodedFiles, FileTasks, given_splits
from meta_exp.data.images.labels import Layout, list_images
from meta_exp.data.images.preprocessing import Background, Preprocessing, open_image
from meta_exp.data.images.visibility import BLANK, SAMPLE_FILES, visibility_problems
from meta_exp.data.listing import Listing
from meta_exp.data.splits import USUAL_WAYS, hold_out

log = logging.getLogger(__name__)
SMALLEST_SIZE = 8


class Folder(FileTasks):
    """Tasks that are draws of the classes in your own images. An example is `[channels, size, size]`, in [0, 1].

    A split that isn't given takes its classes from the training split, in an order that depends on their names alone.

    Args:
        path: Class folders, train, val and test folders of those, or a table of paths and labels.
        image_size: The side that images are resized to. By default it is `usual_size`, or their own if that is less.
        channels: 1 for grey, or 3 for colour.
        fit: How an image that isn't square is made square.
        val_classes: The number of validation classes. It is 16% of them by default.
        test_classes: The number of test classes. It is 20% of them by default.
        resplit: Ignores the given splits.
        min_images: Classes with fewer images are left out.
        skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
        augment: Random changes to the training images, such as `{"flip": True, "crop": 0.1}`.
        image: The table's column of paths, if its header doesn't make that plain.
        label: Its column of labels, likewise.
        split: Its column that says train, val or test, likewise.
        image_folder: Where the table's paths start, from the table's own folder.
        encoding: The encoding of the table's file.
        sheet: The sheet of a workbook that has several.
        levels: The values of black and white in grey images of more than 8 bits.
        background: The colour behind transparent images. None is white, unless that would hide them.
        legacy: Read the data as version 0.1.0 did, so that its runs keep their classes. Only the plain names of splits
            are recognised, and neither blank images nor the labels `1` and `1.0` are refused.
        usual_size: The largest size that is chosen when `image_size` is None.

    Examples:
        >>> source = Folder("photos", image_size=32)
        >>> training_tasks(source, Shape(5, 1, 2), n_tasks=4, seed=0, step=0).support.x.shape
        torch.Size([4, 5, 3, 32, 32])
    """

    too_small_advice = "Add images, lower k_shot or n_query, or skip them with dataset.min_images={needed}."
    too_few_advice = ", or divide the classes otherwise (dataset.val_classes, dataset.test_classes)"

    def __init__(
        self,
        path: str,
        image_size: Annotated[int, Ge(SMALLEST_SIZE), Le(1024)] | None = None,
        channels: Literal[1, 3] = 3,
        fit: Literal["crop", "stretch"] = "crop",
        val_classes: Count | None = None,
        test_classes: Count | None = None,
        resplit: bool = False,
        min_images: Count = 1,
        skip_unreadable: bool = False,
        augment: Augment | None = None,
        *,
        image: Column = None,
        label: Column = None,
        split: Column = None,
        image_folder: str | None = None,
        encoding: str = "utf-8",
        sheet: Column = None,
        levels: tuple[float, float] | None = None,
        background: Background | None = None,
        legacy: bool = False,
        usual_size: int = 84,
    ) -> None:
        self.root = root = Path(path).absolute()
        listing = list_images(root, encoding, layout=Layout(image, label, split, image_folder, sheet), legacy=legacy)
        splits: dict[Split, list[str]] = {"train": list(listing.files), "val": [], "test": []}
        if listing.splits and not resplit:
            splits = given_splits(listing, root, _pooling_advice(len(listing.files)))
        wanted: dict[Split, int | None] = {"test": test_classes, "val": val_classes}
        advice = _few_classes_advice(
            len(splits["train"]), " dataset.resplit=true" * any(splits[each] for each in wanted)
        )
        hold_out(splits, wanted, root, advice)  # a quick refusal, before any decoding

        size = image_size or _own_size(listing, usual_size)
        reader = Preprocessing(size, channels, fit, levels=checked_levels(levels), background=background)
        decoded = decode_visibly(root, listing, reader, legacy)
        # Without skip_unreadable, a class of unreadable files stays, to be named with them.
        counts = decoded.store.counts
        small = {name for name, n in counts.items() if n < min_images and (n or skip_unreadable or min_images > 1)}
        if small:
            decoded.notes.append(f"Left out, as classes of fewer than {min_images} images: {name_some(sorted(small))}")
            if emptied := [split for split, names in splits.items() if names and small.issuperset(names)]:
                raise UsageError(f"dataset.min_images={min_images} leaves no {emptied[0]} class. Lower it.")
            splits = {split: [name for name in names if name not in small] for split, names in splits.items()}
        super().__init__(decoded, hold_out(splits, wanted, root, advice), augment, skip_unreadable)

    def check_splits(self, shapes: dict[Split, Shape]) -> None:
        ways = {split: shape.n_way or 0 for split, shape in shapes.items()}
        n_classes, needed = sum(map(len, self.splits.values())), sum(ways.values())
        # A larger train_n_way is named by the check of the train split, because a smaller n_way wouldn't help.
        if "train" in shapes and n_classes < needed and ways["train"] <= ways.get("val", 0):
            raise UsageError(
                f"{self.root} has too few classes: {n_classes}, where these episodes need {needed} for training, "
                f"validation and test, which share none. {_few_classes_advice(n_classes)}"
            )
        super().check_splits(shapes)


def checked_levels(levels: Sequence[float] | None) -> tuple[float, float] | None:
    if levels is None:
        return None
    black, white = map(float, levels)
    if not -math.inf < black < white < math.inf:
        raise UsageError(f"dataset.levels={list(levels)} must be the value of black, and then a higher one of white.")
    return black, white


def decode_visibly(root: Path, listing: Listing, reader: Preprocessing, legacy: bool) -> DecodedFiles:
    """Decode the images, unless most of them would come out blank. With `legacy`, that is only a warning."""

    def report(problem: str, is_fatal: bool) -> None:
        if is_fatal and not legacy:
            raise UsageError(f"{root}: {problem}")
        log.warning("%s: %s", root, problem)

    for problem in visibility_problems([file for files in listing.files.values() for file in files], reader):
        report(*problem)
    decoded = DecodedFiles.of(root, listing, reader)
    images = decoded.store.images
    if (brightest := int(images[:: 1 + len(images) // SAMPLE_FILES].max())) < BLANK:
        report(
            f"The images are black: a sample's brightest pixel is {brightest} of 255. Check dataset.levels, if they "
            "are grey and of more than 8 bits. Save others brighter, as a colour file is read with its upper 8 bits.",
            brightest == 0,
        )
    return decoded


def _pooling_advice(n_classes: int) -> str:
    if n_classes >= 3 * USUAL_WAYS:
        return " Add dataset.resplit=true to pool them and divide the classes anew."
    return f" There are only {n_classes} in all. {_few_classes_advice(n_classes, ' dataset.resplit=true')}"


def _few_classes_advice(n_classes: int, keys: str = "") -> str:
    """The routes that work with fewer classes than the episodes need."""
    ways = n_classes // 3
    sizes = f" dataset.val_classes={ways} dataset.test_classes={ways}" * (ways > USUAL_WAYS)
    routes = [f"To train on smaller episodes, add: n_way={ways}{sizes}{keys}"] * (ways > 1) + [
        "To label images of these classes without training: meta-predict encoder=NAME support=FOLDER query=FOLDER",
        "To score a run that trained on other data: meta-train stage=test checkpoint=RUN dataset=folder "
        f"dataset.path=FOLDER n_way={min(max(n_classes, 2), USUAL_WAYS)}{keys}",
    ]
    return "\n  ".join(["Add classes, or take one of these routes.", *routes])


def _own_size(listing: Listing, usual_size: int) -> int:
    """The usual size, unless a sample of the images is smaller: enlarging them would add time and no detail."""
    names = sorted(listing.files)
    sides = []
    for name in names[:: 1 + len(names) // 25]:
        with suppress(Exception), open_image(min(listing.files[name])) as image:  # decoding names the bad ones
            sides.append(min(image.size))
    return max(SMALLEST_SIZE, min(usual_size, statistics.median_high(sides or [usual_size])))
