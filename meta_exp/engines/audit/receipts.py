"""Keeping the outcome of a costly check that has passed, so that a run of the same code and sizes needn't repeat it."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from meta_exp.base.cache import cache_folder
from meta_exp.base.files import write_json


@dataclass(frozen=True)
class Receipts:
    """`subject` is all that a check's outcome depends on. With None, nothing is kept, and every check runs."""

    subject: tuple[object, ...] | None = None

    def about(self, *more: object) -> "Receipts":
        return replace(self, subject=self.subject and (*self.subject, *more))

    def once(self, check: Callable[[], Any], has_passed: Callable[[Any], bool]) -> tuple[Any, bool]:
        """The outcome of `check`, and whether it is that of an earlier run."""
        if self.subject is None:
            return check(), False
        file = cache_folder() / "audits" / f"{hashlib.sha256(repr(self.subject).encode()).hexdigest()[:32]}.json"
        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes()), True
        if has_passed(outcome := check()):
            with suppress(OSError):  # A run needs no cache, and may have no right to write one.
                write_json(file, outcome)
        return outcome, False
