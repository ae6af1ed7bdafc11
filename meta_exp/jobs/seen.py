"""Keeping out of a test the classes and groups that its weights were trained or selected on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.core.description import Splits
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.data.checks import name_key
from meta_exp.data.listing import SPLITS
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
        contents, seen, ambiguous = source.class_contents(), dict[str, Split](), set()
        for ancestor in ancestors:
            split_of = {name_key(name): split for split in SEEN_SPLITS for name in ancestor.data.splits.get(split, ())}
            for name in names:
                if (split := split_of.get(name_key(name))) and NUMBER.fullmatch(name):
                    ambiguous.add(name)
                elif split:
                    seen[name] = split
            if contents and ancestor.data.contents:
                seen |= {own: split_of[name_key(other)] for other, own in ancestor.data.contents.same_classes(contents)}
        return cls({name: seen[name] for name in names if name in seen}, ambiguous - seen.keys())

    @property
    def splits(self) -> Splits:
        """The ancestors' splits, under this source's names."""
        return {split: [name for name, was_in in self.seen.items() if was_in == split] for split in SPLITS}


def keep_out_of_test(
    source: TaskSource, ancestors: Sequence[Ancestor], recognised: Recognised, shape: Shape, keeps_seen: bool
) -> None:
    """Leave the seen classes and examples out, unless the user keeps the classes, and report whatever stays unsure."""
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
    _report_doubts(source, ancestors, recognised)


def _report_doubts(source: TaskSource, ancestors: Sequence[Ancestor], recognised: Recognised) -> None:
    tested = source.class_names()["test"]
    if ambiguous := [name for name in tested if name in recognised.ambiguous]:
        findings.report(
            findings.Kind.UNKNOWN_HISTORY,
            f"It is ambiguous whether the weights have seen {len(ambiguous):,} of the {len(tested):,} tested classes "
            f"or groups: only their numbers coincide with seen ones ({name_some(ambiguous, 5)}). If they are the "
            "same, the score is too high.",
        )
    for ancestor in ancestors if tested else ():
        known = {name for each in ancestor.data.splits.values() for name in each}
        lacks_contents = source.data_digest and not (ancestor.data.contents and source.class_contents())
        if not ancestor.data.splits:
            reason = "its checkpoint doesn't say which it had"
        elif known and lacks_contents and not known.issuperset(tested):
            reason = "they have other names, and their examples can't be compared with that run's"
        else:
            continue
        findings.report(
            findings.Kind.UNKNOWN_HISTORY,
            f"It can't be told whether the run behind {ancestor.path} saw the tested classes or groups, as {reason}.",
        )
