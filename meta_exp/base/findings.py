"""What a reader must know before trusting a score. A clean run has no findings.

Code that finds something calls `report`, wherever it is. The run collects the findings into results.json, and every
table and export shows them from there. A new kind of finding needs only a line in `Kind`.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum, auto

from meta_exp.base.names import printable

log = logging.getLogger(__name__)


class Kind(StrEnum):
    SEEN_CLASSES = auto()  # The test has classes or groups that the weights were trained or selected on.
    UNKNOWN_HISTORY = auto()  # It can't be told whether it has, as a checkpoint doesn't say what it has seen.
    DIVERGED_TASKS = auto()
    LEFT_OUT = auto()  # Examples, classes or columns of the data took no part in the score.
    COPIES = auto()  # The data holds copies of some of its examples.
    UNUSUAL_DATA = auto()  # The data isn't what the weights or the published figures had.
    UNCONFIRMED_AUDIT = auto()  # A part of the audit failed to decide, or couldn't run.
    WEAK_BASELINE = auto()  # The baseline lacks something that the learner had.
    CHANGED_CODE = auto()
    UNEQUAL_SEEDS = auto()  # The winner's rivals had other seeds, so luck may have chosen it.
    UNFINISHED_TRIALS = auto()  # The winner was tested before all its rivals had finished.
    ENSEMBLE = auto()  # The score is that of several checkpoints together.
    INEXACT_RESUME = auto()  # The run was resumed, and may differ from an unbroken one.


@dataclass(frozen=True)
class Finding:
    kind: str  # a `Kind`, or one that a later version has added
    message: str  # whole sentences on one line, which make sense beside the score

    @property
    def label(self) -> str:
        """The kind in words, for a table that has no room for the message."""
        return self.kind.replace("_", " ")


_collected: ContextVar[list[Finding] | None] = ContextVar("findings", default=None)


def report(kind: Kind, message: str) -> None:
    """Warn at once, and add the finding to the run's. Reporting the same one again does nothing."""
    finding, found = Finding(kind.value, printable(" ".join(message.split()))), _collected.get()
    if found is None or finding not in found:
        log.warning("%s", message)
        if found is not None:
            found.append(finding)


@contextmanager
def collecting() -> Iterator[list[Finding]]:
    """The list grows with each finding that is reported inside the block."""
    found: list[Finding] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


def collected() -> list[Finding]:
    """The growing list of the `collecting` block that the caller is in."""
    found = _collected.get()
    return [] if found is None else found
