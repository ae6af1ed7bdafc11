"""The checks for leaks that every kind of labelled examples passes through. A new check belongs here."""

import numpy as np

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.core.description import COMMON, ClassContents, Splits
from meta_exp.data.hashes import places_of
from meta_exp.data.listing import KEEP_LABELS, SPLITS, as_seen, clashes
from meta_exp.data.readers import LabelledExamples

FEWEST_SHARED_DESPITE_CHANCE = 8


def examples_to_use(
    examples: LabelledExamples,
    splits: Splits,
    contents: ClassContents | None,
    only_reports: bool = False,
    exact_labels: bool = False,
) -> np.ndarray:
    """Which examples may be in episodes. With `only_reports` all may, and every leak is a finding."""
    units, places = places_of(examples.names)
    rank = {name: number for number, split in enumerate(SPLITS) for name in splits.get(split, ())}
    ranks = np.array([rank.get(name, len(SPLITS)) for name in units])[places]
    is_used = ranks < len(SPLITS)
    originals = _originals(examples, ranks)
    copies = np.flatnonzero((originals != np.arange(len(places))) & is_used)

    twins = [(*names, "are spelt nearly alike") for names in clashes(rank, name_key) if not exact_labels]
    is_sure = bool(twins) or not (exact_labels or examples.equal_by_chance)
    if contents and (examples.equal_by_chance or (places[copies] != places[originals[copies]]).any()):
        same = contents.same_classes(contents)
        twins += [(a, b, "hold mostly the same examples") for a, b in same if a < b and a in rank and b in rank]
    if twins:
        unit = "group" if examples.groups else "class"
        pairs = name_some((f"{' and '.join(map(repr, names))} {reason}" for *names, reason in twins), 5, "; ")
        problem = f"The data seems to have one {unit} under two names, so a test could have what training saw: {pairs}."
        if is_sure and not only_reports:
            raise UsageError(f"{problem} Give each {unit} one name. {KEEP_LABELS}")
        findings.report(findings.Kind.COPIES, problem)

    if len(copies):
        pairs = name_some((f"{examples.where(row)} = {examples.where(originals[row])}" for row in copies[:3]), 3, "; ")
        effect = "The run began with them and keeps them, which can flatter it" if only_reports else "Each counts once"
        findings.report(
            findings.Kind.COPIES,
            f"Some examples are copies of others ({len(copies):,} of {len(places):,}), such as {pairs}. {effect}.",
        )
        is_used[copies] = only_reports
        if emptied := {*ranks[copies]} - {*ranks[is_used]}:
            raise UsageError(
                f"Every example of the {SPLITS[min(emptied)]} split is a copy of one in another split, such as {pairs}."
            )
    return is_used


def class_contents(examples: LabelledExamples) -> ClassContents | None:
    """None if the examples can't tell one class from another, as with a few categorical columns."""
    if (hashes := examples.hashes) is None:
        return None
    if examples.equal_by_chance and 2 * len(np.unique(hashes)) < len(hashes):
        return None
    (names, places), is_telling = places_of(examples.names), ~_is_common(examples)
    fewest_shared = FEWEST_SHARED_DESPITE_CHANCE if examples.equal_by_chance else ClassContents.fewest_shared
    return ClassContents.of(names, places[is_telling], hashes[is_telling], fewest_shared)


def name_key(name: str) -> str:
    """Equal for two spellings of one name. Single letters keep their case, as "A" and "a" are two characters."""
    name = as_seen(name.replace("_", " "))
    return name if len(name) == 1 else name.casefold()


def _originals(examples: LabelledExamples, ranks: np.ndarray) -> np.ndarray:
    """For each example, the one among its copies that stays: the first in the earliest split, so never a test's."""
    if examples.hashes is None or examples.equal_by_chance:
        return np.arange(len(ranks))
    order = ranks.argsort(kind="stable")
    _, first, kinds = np.unique(examples.hashes[order], return_index=True, return_inverse=True)
    originals = np.empty_like(order)
    originals[order] = order[first[kinds]]
    return np.where(_is_common(examples), np.arange(len(ranks)), originals)


def _is_common(examples: LabelledExamples) -> np.ndarray:
    """A row that is in far more groups than the usual row, such as a closed day's zeros, is equal by chance."""
    if examples.hashes is None or not examples.groups:
        return np.zeros(len(examples.names), bool)
    (groups, places), kinds = places_of(examples.groups), np.unique(examples.hashes, return_inverse=True)[1]
    n_groups = np.bincount(np.unique(kinds * len(groups) + places) // len(groups))
    return n_groups[kinds] > np.clip(len(groups) / 2, 2, COMMON) * np.median(n_groups)
