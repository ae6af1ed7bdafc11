"""Finding the line of a user's own code in an error's traceback."""

import sysconfig
import traceback
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def describe_error(error: BaseException, frames: Iterable[traceback.FrameSummary] = (), whole: bool = False) -> str:
    """The error's kind and first line, or its `whole` text, then the deepest line of the user's own code.

    `frames` are searched if the error's own traceback has no such line.
    """
    text = f"{type(error).__name__}: {error if whole else first_line(error)}"
    if frame := users_frame(error) or _last_of_users(frames):
        text += f'\n  File "{frame.filename}", line {frame.lineno}, in {frame.name}\n    {frame.line}'
    return text


def users_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The deepest frame outside meta_exp, torch, Lightning, Hydra and Python itself."""
    deeper = error.__cause__ and users_frame(error.__cause__)
    return deeper or _last_of_users(traceback.extract_tb(error.__traceback__))


def _last_of_users(frames: Iterable[traceback.FrameSummary]) -> traceback.FrameSummary | None:
    packages = ("meta_exp", "torch", "pytorch_lightning", "lightning_fabric", "lightning_utilities", "hydra")
    ours = [Path(spec.origin).parent for spec in map(find_spec, packages) if spec and spec.origin]

    def is_users(path: Path) -> bool:
        is_python = path.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in path.parts
        return not (is_python or str(path).startswith("<") or any(map(path.is_relative_to, ours)))

    found = [frame for frame in frames if is_users(Path(frame.filename))]
    # The user's own file says more than the inside of an installed library that it calls.
    return ([None, *found, *(frame for frame in found if "site-packages" not in frame.filename)])[-1]
