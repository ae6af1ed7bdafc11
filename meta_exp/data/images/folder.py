"""A user's own images: class folders, train, val and test folders, or a table of paths and labels."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from annotated_types import Ge, Le

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Column, Count
from meta_exp.core.description import Splits
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.files import DecodedFiles
from meta_exp.data.images.labels import Layout, list_images
from meta_exp.data.images.preprocessing import Background, Preprocessing, open_image
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.images.visibility import BLANK, SAMPLE_FILES, visibility_problems
from meta_exp.data.listing import Listing
from meta_exp.data.splits import USUAL_WAYS, Sizes, Trained, divide

SMALLEST_SIZE = 8


class Folder(ImageTasks):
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
        levels: The values of black and white in images of more than 8 bits.
        background: The colour behind transparent images. None is white, unless that would hide them.
        usual_size: The largest size that is chosen when `image_size` is None.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.
        listing: Images that have been listed already. `path` then only names them.

    Examples:
        >>> source = Folder("photos", image_size=32)
        >>> training_tasks(source, Shape(5, 1, 2), n_tasks=4, seed=0, step=0).support.x.shape
        torch.Size([4, 5, 3, 32, 32])
    """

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
        usual_size: int = 84,
        trained: Trained | None = None,
        listing: Listing | None = None,
    ) -> None:
        root = Path(path) if listing else Path(path).absolute()
        layout = Layout(image, label, split, image_folder, sheet)
        plain_names = bool(trained and trained.has_plain_names)
        listing = listing or list_images(root, encoding, layout=layout, plain_names=plain_names)
        pooling = " dataset.resplit=true" * bool(listing.splits)
        self.few_classes_advice = _few_classes_advice(len(listing.files), pooling)
        listing = replace(listing, splits={}) if resplit else listing
        wanted: Sizes = {"test": test_classes, "val": val_classes}
        self._divide(root, listing, wanted, trained)  # a quick refusal, before any decoding

        stored = ImageReader.restore(trained.reader).preprocessing if trained and trained.reader else None
        size = image_size or (stored.size if stored else _own_size(listing, usual_size))
        bright_ink = bool(stored and stored.bright_ink)  # No key asks for it, but a network that had it needs it.
        preprocessing = Preprocessing(size, channels, fit, bright_ink, checked_levels(levels), background)
        is_own = trained is not None and listing.files.keys() >= {*trained.data.splits.get("train", ())}
        decoded = _decode_visibly(root, listing, preprocessing, skip_unreadable, is_own and preprocessing == stored)
        if small := sorted(name for name, n in decoded.store.counts.items() if n < min_images):
            message = f"Classes of fewer than {min_images} images are left out ({len(small):,}): {name_some(small)}."
            findings.report(findings.Kind.LEFT_OUT, message)
            listing = listing.without(set(small))
            if emptied := [split for split, names in listing.splits.items() if not names]:
                raise UsageError(f"dataset.min_images={min_images} leaves no {emptied[0]} class. Lower it.")
        splits = self._divide(root, listing, wanted, trained)
        super().__init__(decoded.store, splits, False, preprocessing, augment, trained, decoded.files.__getitem__)
        self.log_summary(f"{root}, as {'colour' if channels == 3 else 'grey'} images of {size}×{size}", listing.notes)

    def _divide(self, root: Path, listing: Listing, wanted: Sizes, trained: Trained | None) -> Splits:
        """A test divides another folder as a run on it would, so that the two compare, unless it is too small."""
        earlier, n_classes = trained.data.splits if trained else {}, len(listing.files)
        is_divided_otherwise = any(n and n != len(earlier.get(split, ())) for split, n in wanted.items())
        tests_all = wanted["test"] == n_classes or (n_classes < 3 * USUAL_WAYS and not is_divided_otherwise)
        names, given = listing.names_and_splits()
        return divide(root, names, given, wanted, trained, advice=self.few_classes_advice, tests_all=tests_all)


def checked_levels(levels: Sequence[float] | None) -> tuple[float, float] | None:
    if levels is None:
        return None
    black, white = map(float, levels)
    if not -math.inf < black < white < math.inf:
        raise UsageError(f"dataset.levels={list(levels)} must be the value of black, and then a higher one of white.")
    return black, white


def _decode_visibly(
    root: Path, listing: Listing, reader: Preprocessing, skip_unreadable: bool, only_reports: bool
) -> DecodedFiles:
    """Decode the images, unless most of them would come out blank. Weights that were trained so get only a finding."""

    def report(problem: str, is_fatal: bool) -> None:
        if is_fatal and not only_reports:
            raise UsageError(f"{root}: {problem}")
        findings.report(findings.Kind.UNUSUAL_DATA, problem)

    for problem in visibility_problems([file for files in listing.files.values() for file in files], reader):
        report(*problem)
    decoded = DecodedFiles.of(root, listing, reader, skip_unreadable)
    images = decoded.store.images
    if (brightest := int(images[:: 1 + len(images) // SAMPLE_FILES].max())) < BLANK:
        report(
            f"The images are black: a sample's brightest pixel is {brightest} of 255. Check dataset.levels, if they "
            "have more than 8 bits, or else save them brighter.",
            brightest == 0,
        )
    return decoded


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
