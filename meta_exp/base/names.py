"""Showing names from a user's files, which may hold any character."""

import re
from collections.abc import Iterable

CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed


def printable(text: str) -> str:
    """The text with an escape, such as \\x1b, for each character that a terminal would obey or couldn't encode."""
    return CONTROL_CODE.sub(lambda code: f"\\x{ord(code[0]):02x}", text).encode(errors="backslashreplace").decode()


def name_some(names: Iterable[object], most: int = 10, separator: str = ", ") -> str:
    texts = [printable(str(name)) for name in names]
    return separator.join(texts[:most] + [f"and {len(texts) - most:,} more"] * (len(texts) > most))
