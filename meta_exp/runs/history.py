"""What weights have seen: every run that shaped them, with the classes or groups that it trained or selected on."""

from dataclasses import dataclass
from typing import Any, Self

from meta_exp.core.description import ClassContents, Splits


@dataclass(frozen=True)
class Ancestor:
    """One of those runs.

    Attributes:
        weights: The `Checkpoint.digest` of what it handed on, if that is known.
        path: Where they were then.
        splits: Its classes or groups. It has no splits at all if they aren't known.
        contents: A sample of the examples in its train and val splits.
    """

    weights: str | None
    path: str
    splits: Splits
    contents: ClassContents | None = None

    def stored(self) -> dict[str, Any]:
        return vars(self) | {"contents": self.contents and vars(self.contents)}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> Self:
        contents = stored.get("contents")
        return cls(**stored | {"contents": contents and ClassContents(**contents)})
