"""An objective as plain values, so that a checkpoint can remember it and still load with `weights_only=True`."""

import pkgutil
from contextlib import suppress
from typing import Any

from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.core.objective import BUILT_IN, Objective, ScaledRegression

STORED_OBJECTIVE = "stored_objective"  # its key in a task source's sizes


def store_objective(objective: Objective) -> dict[str, Any]:
    own = type(objective)
    return {
        "name": objective.name,
        "higher_is_better": objective.higher_is_better,
        "has_classes": objective.has_classes,
        "class": _path_of(own),
        "attributes": dict(vars(objective)) if all(map(_is_plain, vars(objective).values())) else None,
        "built_in_loss": next((name for name, known in BUILT_IN.items() if own.loss is type(known).loss), None),
    }


def restore_objective(stored: dict[str, Any], trust: bool) -> Objective:
    """A user's class is imported only with `trust`. Without its class, an objective keeps what needs no code."""
    is_built_in = stored["class"] in (_path_of(type(known)) for known in BUILT_IN.values())
    if is_built_in and not stored["attributes"]:
        return BUILT_IN[stored["name"]]
    if not trust and stored["class"] != _path_of(ScaledRegression):
        return MissingObjective(stored, "If you trust the file, load it with trust=true")
    if stored["attributes"] is None:
        return MissingObjective(stored, "It holds more than plain values and tensors, so it couldn't be stored")
    with suppress(ImportError, AttributeError, ValueError):
        found = pkgutil.resolve_name(stored["class"])
        if isinstance(found, type) and issubclass(found, Objective):
            objective = found.__new__(found)
            vars(objective).update(stored["attributes"])
            return objective
    return MissingObjective(stored, "It can't be imported. Keep its file in the working folder")


class MissingObjective(Objective):
    """Stands for a user's objective whose code isn't loaded. A method that needs no loss can still adapt."""

    def __init__(self, stored: dict[str, Any], advice: str) -> None:
        self.name, self.higher_is_better = stored["name"], stored["higher_is_better"]
        self.has_classes, self.built_in_loss = stored["has_classes"], stored["built_in_loss"]
        self.message = (
            f"The checkpoint was trained with the objective {stored['class']}, which isn't loaded. {advice}. "
            "In Python, you can instead give the objective to meta_exp.adapt, or set algorithm.objective."
        )

    def loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        if self.built_in_loss is None:
            raise UsageError(self.message)
        return BUILT_IN[self.built_in_loss].loss(prediction, target)

    def score(self, prediction: Tensor, target: Tensor) -> Tensor:
        raise UsageError(self.message)


def _path_of(objective_class: type) -> str:
    return f"{objective_class.__module__}:{objective_class.__qualname__}"


def _is_plain(value: object) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))  # type: ignore[call-overload]
    if type(value) is dict:
        return _is_plain(list(value.items()))
    return value is None or type(value) in (bool, int, float, str, Tensor)
