"""Dividing classes or groups into meta-training, meta-validation and meta-test, so that no split shares one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.data.images.tasks import shuffled
from meta_exp.data.listing import SPLITS

SHARES: dict[Split, float] = {"test": 0.20, "val": 0.16}  # as in mini-ImageNet
USUAL_WAYS = 5


@dataclass(frozen=True)
class Trained:
    """What a checkpoint knows of its training data. With it, a task source reads a file only to test on it."""

    sizes: dict[str, Any]
    splits: dict[Split, list[str]]


def divide(
    path: Path,
    names: Sequence[str],
    given: Sequence[Split] | None,
    wanted: dict[Split, int | None],
    trained: Trained | None,
    units: str = "classes",
) -> dict[Split, list[str]]:
    """The splits, from each example's class or group and from its `given` split, if the data has those."""
    members: dict[Split, set[str]] = {split: set() for split in SPLITS}
    for name, split in zip(names, given, strict=True) if given else ((name, "train") for name in set(names)):
        members[split].add(name)
    train, val, test = members.values()
    if shared := sorted(train & val | train & test | val & test):
        raise UsageError(
            f"The splits of {path} share {units} ({len(shared):,}): {name_some(shared)}. Few-shot learning is tested "
            f"on {units} that training never saw. Add dataset.resplit=true to pool the splits and divide them anew."
        )
    splits = {split: sorted(each) for split, each in members.items()}
    if trained and test:
        return splits
    if trained:  # Dividing a file anew once it has grown would move some of the run's training classes into the test.
        is_own = (train | val) >= {name for each in trained.splits.values() for name in each}
        seen, validated = (trained.splits["train"], trained.splits["val"]) if is_own else ([], [])
        return {"train": seen, "val": validated, "test": sorted((train | val) - {*seen, *validated})}
    advice = f"Add {units}. To label new examples of just a few, meta-predict needs no splits."
    return hold_out(splits, wanted, path, advice, units)


def hold_out(
    splits: dict[Split, list[str]], wanted: dict[Split, int | None], path: Path, advice: str, units: str = "classes"
) -> dict[Split, list[str]]:
    """Fill each empty split from train. The episode's shape plays no part, or changing it would leak classes."""
    if clash := [split for split, n in wanted.items() if n and splits[split]]:
        raise UsageError(
            f"dataset.{clash[0]}_classes: {path} has a {clash[0]} split of its own. "
            "Leave the key out, or add dataset.resplit=true."
        )
    splits, train = dict(splits), shuffled(splits["train"])
    missing = [split for split in SHARES if not splits[split]]
    n_names = len(train)
    at_least = max(1, min(USUAL_WAYS, n_names // (1 + len(missing))))
    for split in missing:
        n = wanted[split] or max(at_least, round(SHARES[split] * n_names))
        splits[split], train = train[:n], train[n:]
    if not train:
        advice = "Lower dataset.val_classes or dataset.test_classes." if any(wanted.values()) else advice
        raise UsageError(f"{path} has too few {units} ({n_names} for {', '.join(['train', *missing])}). {advice}")
    splits["train"] = train
    return {split: sorted(names) for split, names in splits.items()}
