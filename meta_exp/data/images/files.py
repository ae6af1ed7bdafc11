"""Episodes from image files, with an account of what was found and what is wrong with it."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.episode import Shape
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.preprocessing import Preprocessing, readable_formats
from meta_exp.data.images.store import Contents, ImageStore, file_fingerprint
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.listing import SPLITS, Listing

log = logging.getLogger(__name__)
MOST_NAMED = 200


@dataclass(frozen=True)
class DecodedFiles:
    """A store, and where its images came from."""

    root: Path
    store: ImageStore
    listed: list[str]  # in the store's order, with the unreadable ones
    preprocessing: Preprocessing
    notes: list[str]

    @classmethod
    def of(cls, root: Path, listing: Listing, preprocessing: Preprocessing) -> "DecodedFiles":
        counts = {name: len(listing.files[name]) for name in sorted(listing.files)}
        listed = [file for name in counts for file in sorted(listing.files[name])]
        store = ImageStore.cached(
            "images",
            (counts, file_fingerprint(listed), readable_formats()),
            partial(_contents, counts, listed, preprocessing),
            owner=(str(root.resolve()), preprocessing),
        )
        decoded = cls(root, store, listed, preprocessing, listing.notes)
        if not len(store.images):
            reasons = name_some(decoded.unreadable, 5, "\n  ")
            raise UsageError("\n".join([f"No image of {root} can be read:\n  {reasons}", *listing.notes]))
        return decoded

    @property
    def unreadable(self) -> list[str]:
        return [f"{self.listed[place]}: {reason}" for place, reason in self.store.unreadable.items()]

    def identical_across(self, splits: dict[Split, list[str]]) -> list[str]:
        """A line for each image that has the same pixels in more than one split."""
        store = self.store
        assert store.digests is not None
        split_of = {name: number for number, split in enumerate(SPLITS) for name in splits[split]}
        numbers = np.repeat([split_of.get(name, -1) for name in store.counts], list(store.counts.values()))
        used = np.flatnonzero(numbers >= 0)
        rows = used[np.argsort(store.digests[used], kind="stable")]
        digests, numbers_in_order = store.digests[rows], numbers[rows]
        crossing = digests[1:][(digests[1:] == digests[:-1]) & (numbers_in_order[1:] != numbers_in_order[:-1])]
        places = np.delete(np.arange(len(self.listed)), list(store.unreadable))
        groups: dict[int, list[str]] = {}
        for row in np.sort(rows[np.isin(digests, crossing)]):
            groups.setdefault(store.digests[row], []).append(f"{self.listed[places[row]]} ({SPLITS[numbers[row]]})")
        return [name_some(group, 4, " = ") for group in groups.values()]


def _contents(counts: dict[str, int], files: list[str], preprocessing: Preprocessing) -> Contents:
    return Contents(counts, preprocessing.shape, preprocessing.read_all(files))


class FileTasks(ImageTasks):
    """Says what it found. `check_splits` refuses unreadable files, unless they are skipped, and too small classes."""

    too_small_advice = "Lower k_shot or n_query."

    def __init__(
        self, decoded: DecodedFiles, splits: dict[Split, list[str]], augment: Augment | None, skip_unreadable: bool
    ) -> None:
        super().__init__(decoded.store, splits, preprocessing=decoded.preprocessing, augment=augment)
        self.unreadable = [] if skip_unreadable else decoded.unreadable
        channels, rows, columns = self.input_shape
        log.info("%s, as %s images of %d×%d:", decoded.root, "colour" if channels == 3 else "grey", rows, columns)
        for split, counts in self.counts.items():
            each = " to ".join(f"{n:,}" for n in sorted({int(counts.min()), int(counts.max())}))
            found = f"{len(counts):,} classes, {int(counts.sum()):,} images, {each} a class"
            log.info("  %-5s %s: %s", split, found, name_some(splits[split], 3))
        for note in decoded.notes:
            log.info("  %s", note)
        if skip_unreadable and decoded.unreadable:
            log.warning("Skipped, as unreadable:\n  %s", name_some(decoded.unreadable, 10, "\n  "))
        if identical := decoded.identical_across(splits):
            lines = name_some(identical, 10, "\n  ")
            log.warning(f"Identical images in different splits ({len(identical):,}), which can skew scores:\n  {lines}")

    def check_splits(self, shapes: dict[Split, Shape]) -> None:
        problems = []
        if self.unreadable:
            problems.append(
                f"Unreadable images ({len(self.unreadable):,}). Replace them, or add dataset.skip_unreadable=true.\n  "
                + name_some(self.unreadable, MOST_NAMED, "\n  ")
            )
        needs = {split: shape.k_shot + shape.n_query for split, shape in shapes.items()}
        small = [
            f"{self.splits[split][index]} ({split}) has {self.counts[split][index]} of {needed}"
            for split, needed in needs.items()
            for index in (self.counts[split] < needed).nonzero().flatten().tolist()
        ]
        if small:
            problems.append(
                f"Classes too small for k_shot + n_query images: {len(small):,}. "
                f"{self.too_small_advice.format(needed=max(needs.values()))}\n  " + name_some(small, MOST_NAMED, "\n  ")
            )
        problems += filter(None, (self.too_few_classes(split, shape) for split, shape in shapes.items()))
        if problems:
            raise UsageError("\n".join(problems))
        for split, shape in shapes.items():
            self.check(split, shape)


def given_splits(listing: Listing, root: Path, advice: str = "") -> dict[Split, list[str]]:
    if shared := listing.shared_classes():
        raise UsageError(
            f"The splits of {root} share classes ({len(shared):,}): {name_some(shared)}. Few-shot learning is tested "
            f"on classes that training never saw, so each class belongs in one split.{advice}"
        )
    return {split: sorted(listing.splits.get(split, ())) for split in SPLITS}


def find_benchmark(data_dir: str, *names: str) -> list[Path]:
    """Where a benchmark may be: under one of its `names`, in any case and with any dashes, or in `data_dir` itself."""
    root = Path(data_dir)
    children = sorted(root.iterdir()) if root.is_dir() else []
    named = [path for name in names for path in children if "".join(filter(str.isalnum, path.name.lower())) == name]
    return [path for path in (*named, root) if path.is_dir()]


def warn_unless_standard(tasks: ImageTasks, benchmark: str) -> None:
    """Both colour benchmarks have 64, 16 and 20 classes of 600 images."""
    if [tasks.counts[split].tolist() for split in SPLITS] != [[600] * n for n in (64, 16, 20)]:
        log.warning(
            "%s has 64, 16 and 20 classes of 600 images, and this copy differs. "
            "Don't compare its scores with published ones.",
            benchmark,
        )
