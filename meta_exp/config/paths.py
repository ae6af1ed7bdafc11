"""Taking paths and names as typed.

Hydra's grammar reads `2024_01` as a number and `a,b` as a sweep, and refuses brackets and accents. So a path gets
Hydra's quotes on the way in, and loses them again in a command that is shown to the user. A name such as
`${size}` gets a backslash, or OmegaConf would look for a key of that name.
"""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import OverrideParseException

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import KEYS

SWEEPABLE_PATHS = ("dataset.path", "data_dir", "checkpoint", "init_from", "learner.weights", "learner.name", "encoder")
# These are taken as typed, too.
COLUMN_KEYS = tuple(f"dataset.{key}" for key in ("text", "image", "label", "target", "group", "split", "time", "sheet"))
COLUMN_LISTS = ("dataset.features", "dataset.ignore", "dataset.categorical")
SINGLE_PATHS = ("dataset.image_folder", "resume", "repeat", "name", "hydra.run.dir", "hydra.sweep.dir")
PATH_KEYS = (*SWEEPABLE_PATHS, *COLUMN_KEYS, *SINGLE_PATHS)

QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
# One path of a list that commas separate. A comma doesn't separate within quotes or within `${...}`.
ELEMENT = re.compile(rf"(?:^|,)(\s*(?:{QUOTED.pattern})\s*(?=,|$)|(?:\$\{{[^}}]*\}}|[^,])*)", re.DOTALL)
# Hydra reads these as the same text without quotes.
PLAIN = re.compile(r"(?!(?:true|false|inf|nan)$)(?:[a-z_/]|\.\.?/)[a-z0-9_./-]*", re.IGNORECASE | re.ASCII)
# These are written in Hydra's own grammar: no value, a sweep function, or characters that a backslash escapes.
HYDRAS_OWN = re.compile(r"|null|\?\?\?|choice\(.*\)|.*\\[ ,=()\[\]{}].*", re.IGNORECASE)
# What looks like an interpolation, but names neither a key nor a resolver.
NO_INTERPOLATION = re.compile(rf"(?<!\\)\$\{{(?!\s*(?:\.|[\w.]+:|(?:hydra|{'|'.join(KEYS)})\s*[.\[}}]))")


def as_text(value: Any) -> Any:
    """A value, or a whole resolved config, in which OmegaConf finds no interpolation."""
    if isinstance(value, dict):
        return {key: as_text(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(as_text, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def from_text(value: object) -> str:
    """The inverse of `as_text`, for a value that the parser of overrides has read."""
    return re.sub(r"(\\*)\1\\\$\{", r"\1${", str(value))


def in_quotes(text: object) -> str:
    """`text` as a value that Hydra reads as exactly that text."""
    return _quoted(as_text(str(text)))


def for_hydra(word: str) -> str:
    """An override in which each path has the quotes that Hydra needs. Commas between paths still make a sweep."""
    key, value = _split(word)
    if _is_text_key(key) or key.lstrip("+").startswith(("dataset.", "logger.")):
        word, value = (NO_INTERPOLATION.sub(r"\\${", text) for text in (word, value))
    if key in COLUMN_LISTS and not _is_readable(word):
        is_list = value.startswith("[") and value.endswith("]")
        lists = re.split(r"\]\s*,\s*\[", value[1:-1]) if is_list else [value]  # Several lists are a sweep.
        names = "],[".join(_each_in_quotes([name.strip() for name in ELEMENT.findall(each)]) for each in lists)
        return f"{key}=[{names}]" if is_list else f"{key}={names}"
    # A user's own task source may have a key such as `split`, whose number must stay a number.
    if not _is_text_key(key) or HYDRAS_OWN.fullmatch(value) or (key in COLUMN_KEYS and _is_readable(word)):
        return word
    return f"{key}={_each_in_quotes(ELEMENT.findall(value))}"


def for_user(word: str) -> str:
    """The override without Hydra's quotes, if it means the same without them. A path with a comma keeps them."""
    key, value = _split(word)
    if not _is_text_key(key) or not QUOTED.fullmatch(value):
        return word
    path = str(OverridesParser.create().parse_override(f"path={value}").value())
    if key in COLUMN_KEYS and not PLAIN.fullmatch(path) and _is_readable(f"{key}={path}"):
        return word
    return word if "," in path or _is_quoted(path) or HYDRAS_OWN.fullmatch(path) else f"{key}={path}"


def settle_commas(word: str, is_sweep: Callable[[], bool]) -> str:
    """Quote `key=a,b` if it names one path and not two. Which of those paths exist tells what the user means."""
    key, value = _split(word)
    paths = ELEMENT.findall(value)
    if key in COLUMN_LISTS and len(paths) > 1 and not value.startswith("["):
        return word if is_sweep() else f"{key}=[{value}]"
    if not _is_text_key(key) or len(paths) < 2 or HYDRAS_OWN.fullmatch(value) or any(map(_is_quoted, paths)):
        return word
    one = f"{key}={_quoted(value)}"
    if key in COLUMN_KEYS:
        return word if is_sweep() or value.startswith(("[", "{")) else one
    if key.lstrip("+") not in SWEEPABLE_PATHS:
        return one
    whole_exists, parts_exist = _exists(value), all(map(_exists, paths))
    if whole_exists != parts_exist:
        return one if whole_exists else word
    if not is_sweep():
        return one
    if whole_exists:
        several = f"{key}={','.join(map(_quoted, paths))}"
        raise UsageError(
            f"{word} is ambiguous, because {value} exists and so do {' and '.join(paths)}. "
            f"For the one path write {for_shell(one)}, and for a sweep write {for_shell(several)}"
        )
    return word


def for_shell(word: str) -> str:
    """A word to paste into a shell. Double quotes read better around single ones, where they are safe."""
    is_safe = not re.search(r"""["$`!]|\\(?!')""", word)
    return f'"{word}"' if "'" in word and is_safe else shlex.quote(word)


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_text_key(key: str) -> bool:
    """A key of columns that is added with a plus is a user's own, such as `+dataset.split=0.8`, and may be a number."""
    return key in COLUMN_KEYS or key.lstrip("+") in {*PATH_KEYS} - {*COLUMN_KEYS}


def _is_readable(word: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([word])
    except OverrideParseException:
        return False
    return True


def _each_in_quotes(texts: list[str]) -> str:
    return ",".join(text if _is_quoted(text) or PLAIN.fullmatch(text) else _quoted(text) for text in texts)


def _split(word: str) -> tuple[str, str]:
    key, _, value = word.partition("=")
    return key, value


def _exists(path: str) -> bool:
    try:
        return Path(path).expanduser().exists()
    except (OSError, RuntimeError):  # A long list of paths is too long for one name, and `~a,b` names no user.
        return False


def _is_quoted(path: str) -> bool:
    return bool(QUOTED.fullmatch(path.strip()))
