"""Remembering what a method was built with. A state dict holds its weights, but not `inner_lr` or `inner_steps`."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from functools import wraps
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor, nn


class RemembersArguments(nn.Module):
    """A module that keeps its constructor's arguments as text, without a subclass having to do anything."""

    built_with = "{}"  # JSON, as a compiled engine compares all attributes at each meta-step, and a string is quickest

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not (construct := vars(cls).get("__init__")):
            return

        @wraps(construct)
        def construct_and_remember(self: RemembersArguments, *arguments: Any, **named: Any) -> None:
            construct(self, *arguments, **named)  # A base class's record is made in here, and replaced below.
            given = inspect.signature(construct).bind(self, *arguments, **named)
            given.apply_defaults()
            kept = {name: _as_text(value) for name, value in given.arguments.items() if not _is_stored_apart(value)}
            self.built_with = json.dumps(kept)

        cls.__init__ = construct_and_remember  # type: ignore[assignment, method-assign]


def arguments_of(algorithm: nn.Module) -> dict[str, str]:
    """The classes and arguments of a method, its rule and its `Learner`, under names such as `rule.lr`."""
    return {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, part in algorithm.named_modules()
        if isinstance(part, RemembersArguments)
        for name, value in ({"class": type(part).__name__} | json.loads(part.built_with)).items()
    }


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
