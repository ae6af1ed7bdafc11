"""Dividing classes or groups into meta-training, meta-validation and meta-test, so that no split shares one."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.description import Description, Splits
from meta_exp.data.listing import SPLITS

SHARES: dict[Split, float] = {"test": 0.20, "val": 0.16}  # as in mini-ImageNet
USUAL_WAYS = 5
Sizes = dict[Split, int | None]  # the numbers of classes that the user wants in val and test


@dataclass(frozen=True)
class Trained:
    """What a checkpoint knows of its data, and whether its weights start a new run, resume theirs, or are tested."""

    data: Description
    use: Literal["start", "resume", "test"]

    @property
    def reader(self) -> dict[str, Any] | None:
        """The reader to go on with. A new run fits its own."""
        return None if self.use == "start" else self.data.reader

    def weights_of(self, encoder: str) -> str | None:
        """The version of this encoder that the weights were trained with, as they suit no other."""
        reader = self.data.reader or {}
        return reader.get("weights") if self.reader or reader.get("encoder") == encoder else None

    @property
    def is_unchecked(self) -> bool:
        return self.use == "resume" and self.data.is_unchecked

    @property
    def has_plain_names(self) -> bool:
        return self.use != "start" and self.data.has_plain_names


def given_splits(
    path: Path | str, names: Sequence[str], given: Sequence[Split] | None, units: str = "classes", advice: str = ""
) -> Splits:
    """The splits that the data gives its classes or groups. Without any, all are in train."""
    members: dict[Split, set[str]] = {split: set() for split in SPLITS}
    for name, split in zip(names, given, strict=True) if given else ((name, "train") for name in set(names)):
        members[split].add(name)
    train, val, test = members.values()
    if shared := sorted(train & val | train & test | val & test):
        raise UsageError(
            f"The splits of {path} share {units} ({len(shared):,}): {name_some(shared)}. Few-shot learning is tested "
            f"on {units} that training never saw, so each belongs in one split. {advice}"
        )
    return {split: sorted(each) for split, each in members.items()}


def divide(
    path: Path | str,
    names: Sequence[str],
    given: Sequence[Split] | None,
    wanted: Sizes,
    trained: Trained | None = None,
    units: str = "classes",
    advice: str | None = None,
    tests_all: bool = True,
) -> Splits:
    """The splits. The episode's shape plays no part, or changing it would leak classes.

    Args:
        path: Names the data in messages.
        names: Each example's class or group.
        given: Each example's split, if the data has those. A split that it lacks takes classes from train.
        wanted: The sizes of such splits.
        trained: Its splits are kept as far as the names allow.
        units: "classes" or "groups".
        advice: What to do about too few of them.
        tests_all: Whether a checkpoint is tested on all of other data, and not just on what a run would hold out.
    """
    advice = advice or f"Add {units}. To label new examples of just a few, meta-predict needs no splits."
    present = set(names)
    pooling = "Add dataset.resplit=true to pool the splits and divide them anew."
    splits = given_splits(path, names, given, units, f"{pooling} {advice * (len(present) < 3 * USUAL_WAYS)}".strip())
    earlier = trained.data.splits if trained else {}
    known = {name for each in earlier.values() for name in each}
    if trained and trained.use == "test":
        if splits["test"] and (tests_all or not splits["train"]):
            return splits
        if not splits["test"]:
            if known and known <= present and all(n in (None, len(earlier[split])) for split, n in wanted.items()):
                return earlier | {"test": sorted(present - {*earlier["train"], *earlier["val"]})}
            if tests_all:
                return {"train": [], "val": [], "test": sorted(present)}
    if clash := [split for split, n in wanted.items() if n and splits[split]]:
        raise UsageError(
            f"dataset.{clash[0]}_classes: {path} has a {clash[0]} split of its own. "
            "Leave the key out, or add dataset.resplit=true."
        )
    if any(wanted.values()):
        advice = "Lower dataset.val_classes or dataset.test_classes."
    missing, n_names = [split for split in SHARES if not splits[split]], len(splits["train"])
    at_least = max(1, min(USUAL_WAYS, n_names // (1 + len(missing))))
    for split in missing:
        as_before = len(earlier[split]) if known == present else None
        n = wanted[split] or as_before or max(at_least, round(SHARES[split] * n_names))
        order = _in_order_for(split, splits["train"], earlier)
        splits[split], splits["train"] = sorted(order[:n]), sorted(order[n:])
    if not splits["train"]:
        raise UsageError(f"{path} has too few {units} ({n_names} for {', '.join(['train', *missing])}). {advice}")
    return splits


def shuffled(names: Iterable[str]) -> list[str]:
    """A fixed pseudo-random order, which depends on the names alone and on no library's generator."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def split_classes(names: Iterable[str], n_train: int, n_val: int) -> Splits:
    order = shuffled(names)
    return {"train": order[:n_train], "val": order[n_train : n_train + n_val], "test": order[n_train + n_val :]}


def _in_order_for(split: Split, names: list[str], earlier: Splits) -> list[str]:
    """First come those that were in this split before, then new ones, and then those of training."""
    ranks = {name: {split: 0, "train": 2}.get(was_in, 3) for was_in, each in earlier.items() for name in each}
    return sorted(shuffled(names), key=lambda name: ranks.get(name, 1))
