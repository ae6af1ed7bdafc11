"""Keeping out of a test the classes and groups that its weights were trained or selected on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.description import Description, Splits
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.data.checks import name_key
from meta_exp.data.listing import SPLITS
from meta_exp.data.tasks import ExampleTasks
from meta_exp.runs.checkpoint import Ancestor

SEEN_SPLITS: tuple[Split, ...] = ("val", "train")
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
KEEP = "With seen=keep they are tested, and the results say so."


@dataclass(frozen=True)
class Recognised:
    """Which of a source's classes or groups the ancestors have seen."""

    seen: dict[str, Split]  # by their examples or by their name, with the split that they were in
    ambiguous: set[str]  # They share only a number with a seen one, as those of any two numbered data sets do.

    @classmethod
    def in_source(cls, source: TaskSource, ancestors: Sequence[Ancestor]) -> "Recognised":
        names = [name for each in source.class_names().values() for name in each]
        seen, ambiguous = dict[str, Split](), set()
        for ancestor in ancestors:
            split_of = {name_key(name): split for split in SEEN_SPLITS for name in ancestor.data.splits.get(split, ())}
            same = _same_classes(ancestor.data, source)
            found = {other for other, _ in same}
            for name in names:
                if (split := split_of.get(name_key(name))) and not NUMBER.fullmatch(name):
                    seen[name] = split
                elif split and name not in found:  # Otherwise the examples have shown which class had that number.
                    ambiguous.add(name)
            seen |= {own: split_of[name_key(other)] for other, own in same}
        return cls({name: seen[name] for name in names if name in seen}, ambiguous - seen.keys())

    @property
    def splits(self) -> Splits:
        """The ancestors' splits, under this source's names."""
        return {split: [name for name, was_in in self.seen.items() if was_in == split] for split in SPLITS}


def _same_classes(data: Description, source: TaskSource) -> list[tuple[str, str]]:
    """Each pair of a seen class and one of the source that have the same examples, exactly or nearly."""
    contents = source.class_contents()
    same = data.contents.same_classes(contents) if contents and data.contents else []
    if data.sketches and data.digest != source.data_digest and isinstance(source, ExampleTasks):
        sketcher = source.sketcher()
        same += sketcher.same_classes(data.sketches) if sketcher else []
    return same


def keep_out_of_test(
    source: TaskSource, ancestors: Sequence[Ancestor], recognised: Recognised, shape: Shape, keeps_seen: bool
) -> None:
    """Leave the seen classes and examples out, unless the user keeps the classes."""
    tested = source.class_names()["test"]
    seen = [name for name in tested if name in recognised.seen]
    problem = (
        f"The weights were trained or selected on {len(seen):,} of the {len(tested):,} classes or groups in the test "
        f"split, as their examples or names show: {name_some(seen, 5)}."
    )
    hashes = [ancestor.data.contents.hashes for ancestor in ancestors if ancestor.data.contents]
    known = torch.cat([torch.empty(0, dtype=torch.long), *hashes])
    can_leave_out = source.leave_out_of_test(set() if keeps_seen else set(seen), known, spared=set(seen))
    if seen and keeps_seen:
        findings.report(findings.Kind.SEEN_CLASSES, f"{problem} They are tested, so the score is likely too high.")
    elif seen and not can_leave_out:
        raise UsageError(f"{problem} Take them out of your source's test split. {KEEP}")
    elif seen:
        try:
            source.check("test", shape)
        except UsageError as error:
            raise UsageError(f"{problem} Too few remain without them: {error} {KEEP}") from None
        findings.report(findings.Kind.LEFT_OUT, f"{problem} They are left out.")


def report_doubts(
    source: TaskSource, dataset: dict[str, Any], ancestors: Sequence[Ancestor], recognised: Recognised
) -> None:
    """Report whatever stays unsure. `dataset` is the section of the config that the source was built from."""
    tested = source.class_names()["test"]
    if ambiguous := [name for name in tested if name in recognised.ambiguous]:
        findings.report(
            findings.Kind.UNKNOWN_HISTORY,
            f"It is ambiguous whether the weights have seen {len(ambiguous):,} of the {len(tested):,} tested classes "
            f"or groups: only their numbers coincide with seen ones ({name_some(ambiguous, 5)}). If they are the "
            "same, the score is too high.",
        )
    for ancestor in ancestors if tested or source.objective.has_classes else ():
        known = {name for each in ancestor.data.splits.values() for name in each}
        lacks_contents = source.data_digest and not (ancestor.data.contents and source.class_contents())
        if tested and not ancestor.data.splits:
            reason = "its checkpoint doesn't say which it had"
        elif source.objective.has_classes and not (known and tested) and ancestor.dataset != dataset:
            reason = "its dataset keys were others, and one of the two sources has no class_names()"
        elif known and lacks_contents and not known.issuperset(tested):
            reason = "they have other names, and their examples can't be compared with that run's"
        else:
            continue
        findings.report(
            findings.Kind.UNKNOWN_HISTORY,
            f"It can't be told whether the run behind {ancestor.path} saw the tested classes or groups, as {reason}.",
        )
