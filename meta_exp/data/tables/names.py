"""How the names of columns and labels are compared and shown."""

import re
import unicodedata
from collections.abc import Sequence, Set

from meta_exp.base.names import name_some


def plain_name(name: str) -> str:
    """A column's name without letter case, spaces and punctuation. "CD4+" still differs from "CD4-"."""
    return re.sub(r"[^\w+%]|_", "", unicodedata.normalize("NFKC", name).casefold())


def quote_some(names: Sequence[str], most: int = 10) -> str:
    return name_some((f'"{name}"' for name in names), most)


def as_whole(label: str) -> str:
    """Pandas writes 1 as 1.0 once a column has an empty cell, so that joined files have both."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label)


def as_id(name: str) -> str:
    """Like `as_whole`, but 1,000 is left alone."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", name)


def lists_of_labels(labels: Set[str]) -> list[str]:
    """Those that are lists of quoted names, as in `['a', 'b']`, or that join other labels, as in `a; b`."""
    parts = {label: {part.strip(" '\"") for part in re.split("[,;|]", label.strip("[](){}"))} for label in labels}
    single = set().union(*(each for each in parts.values() if len(each) == 1))
    return [
        label for label, each in parts.items() if len(each) > 1 and (each <= single or re.match(r"[\[({]['\"]", label))
    ]
