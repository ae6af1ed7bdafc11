"""From listed image files to a store."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.data.images.preprocessing import Preprocessing, readable_formats
from meta_exp.data.images.store import Contents, ImageStore, file_fingerprint
from meta_exp.data.listing import Embedded, Listing

MOST_NAMED = 200


@dataclass(frozen=True)
class DecodedFiles:
    store: ImageStore
    files: list[str]  # of each image in the store

    @classmethod
    def of(cls, root: Path, listing: Listing, preprocessing: Preprocessing, skip_unreadable: bool) -> Self:
        counts = {name: len(listing.files[name]) for name in sorted(listing.files)}
        listed = [file for name in counts for file in sorted(listing.files[name])]
        embedded = [file.hash for file in listed if isinstance(file, Embedded)]
        store = ImageStore.cached(
            "images",
            (counts, file_fingerprint(listed), readable_formats(), embedded),
            _Decoding(counts, listed, preprocessing),
            owner=(str(root.resolve()), preprocessing),
        )
        unreadable = [f"{listed[place]}: {reason}" for place, reason in store.unreadable.items()]
        if not len(store.images):
            reasons = name_some(unreadable, 5, "\n  ")
            raise UsageError("\n".join([f"No image of {root} can be read:\n  {reasons}", *listing.notes]))
        if unreadable and not skip_unreadable:
            raise UsageError(
                f"Unreadable images ({len(unreadable):,}). Replace them, or add dataset.skip_unreadable=true.\n  "
                + name_some(unreadable, MOST_NAMED, "\n  ")
            )
        if unreadable:
            message = f"Unreadable images are left out ({len(unreadable):,}): {name_some(unreadable, 3, '; ')}."
            findings.report(findings.Kind.LEFT_OUT, message)
        return cls(store, [file for place, file in enumerate(listed) if place not in store.unreadable])


@dataclass(frozen=True)
class _Decoding:
    """A store keeps this in order to mend itself, and is pickled with it for a data loader's workers."""

    counts: dict[str, int]
    files: list[str]
    preprocessing: Preprocessing

    def __call__(self) -> Contents:
        return Contents(self.counts, self.preprocessing.shape, self.preprocessing.decode_all(self.files))
