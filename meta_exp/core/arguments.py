"""Remembering what an object was built with. A state dict holds its weights, but not `inner_lr` or `inner_steps`."""

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from numbers import Real
from pathlib import PurePath
from typing import Any

import numpy as np
from torch import Tensor, nn

UNWRITTEN = "<from Python>"
MOST_ITEMS = 1000  # A longer list is data, and no option.


class RemembersArguments(nn.Module):
    """A module that keeps its constructor's arguments as text, without a subclass having to do anything."""

    built_with = "{}"  # JSON, as a compiled engine compares all attributes at each meta-step, and a string is quickest

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _after_constructor(cls, _keep_as_text)
        keep_config_arguments(cls)


def keep_config_arguments(cls: type) -> None:
    """Make the instances of a class remember how a config would build them."""

    def keep(self: object, arguments: dict[str, Any]) -> None:
        vars(self)["as_config"] = json.dumps({name: _as_plain(value) for name, value in arguments.items()})

    _after_constructor(cls, keep)


def config_arguments(part: object) -> dict[str, Any]:
    """Its constructor's arguments, as far as it remembers them. One that a config can't hold is `UNWRITTEN`."""
    return json.loads(getattr(part, "as_config", "{}"))


def arguments_of(algorithm: nn.Module) -> dict[str, str]:
    """The classes and arguments of a method, its rule and its `Learner`, under names such as `rule.lr`."""
    return {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, part in algorithm.named_modules()
        if isinstance(part, RemembersArguments)
        for name, value in ({"class": type(part).__name__} | json.loads(part.built_with)).items()
    }


def _after_constructor(cls: type, keep: Callable[[Any, dict[str, Any]], None]) -> None:
    if not (construct := vars(cls).get("__init__")):
        return

    @wraps(construct)
    def construct_and_remember(self: object, /, *arguments: Any, **named: Any) -> None:
        construct(self, *arguments, **named)  # A base class's record is made in here, and replaced below.
        given = inspect.signature(construct).bind(self, *arguments, **named)
        given.apply_defaults()
        keep(self, dict(list(given.arguments.items())[1:]))

    cls.__init__ = construct_and_remember  # type: ignore[misc]


def _keep_as_text(self: RemembersArguments, arguments: dict[str, Any]) -> None:
    kept = {name: _as_text(value) for name, value in arguments.items() if not _is_stored_apart(value)}
    self.built_with = json.dumps(kept)


def _as_plain(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) <= MOST_ITEMS:
        return list(map(_as_plain, value))
    if isinstance(value, dict) and len(value) <= MOST_ITEMS:
        return {str(name): _as_plain(each) for name, each in value.items()}
    value = value.item() if isinstance(value, np.generic) else str(value) if isinstance(value, PurePath) else value
    return value if isinstance(value, str | int | float | None) else UNWRITTEN


def _is_stored_apart(value: object) -> bool:
    """Weights and networks are in the state dict, and a rule has a record of its own."""
    if isinstance(value, nn.Module):
        return isinstance(value, RemembersArguments) or bool(value.state_dict())
    return isinstance(value, Tensor) and value.requires_grad


def _as_text(value: Any) -> str:
    """Equal values give the same text in every process, whether they are written as 1 or 1.0, a list or a tuple."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return _as_text(value.tolist())
    if isinstance(value, Real) and not isinstance(value, bool):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, Mapping):
        return _as_text({f"{name}={_as_text(each)}" for name, each in value.items() if not _is_stored_apart(each)})
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(map(_as_text, value))) + "}"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return "[" + ", ".join(_as_text(each) for each in value if not _is_stored_apart(each)) + "]"
    return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
