"""Keeping users' text as text in a CSV file that a spreadsheet opens."""

import re
from typing import Any

FORMULA_START = re.compile(r"\s*[=+\-@]")
SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def defuse(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = str(value)
    return f"'{text}" if FORMULA_START.match(text) and not SIGNED_NUMBER.fullmatch(text) else value
