"""From the arrays, lists and labels that `meta_exp.adapt` is given, to tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Examples
from meta_exp.core.inputs import Inputs, map_inputs, tensors_of


def as_inputs(x: Any, dtype: torch.dtype) -> Inputs:
    """Nested lists of numbers, or a list of NumPy arrays, make one tensor. A dict or a tuple of arrays is a pytree.

    Real numbers that aren't in a tensor yet get `dtype`, as NumPy's are float64 and most networks' are float32.
    """
    if isinstance(x, Mapping):
        return {key: as_inputs(value, dtype) for key, value in x.items()}
    arrays = (Tensor, np.ndarray) if isinstance(x, tuple) else Tensor
    if any(isinstance(leaf, arrays) for leaf in tensors_of(x)):
        return map_inputs(lambda leaf: _as_tensor(leaf, dtype, "x"), x)
    return _as_tensor(x, dtype, "x")


def as_targets(y: Any, dtype: torch.dtype) -> tuple[Tensor, list[str] | None]:
    """Strings become their places among the sorted class names, which are returned too."""
    values = [] if isinstance(y, Tensor) else np.asarray(y, dtype=object).ravel().tolist()
    if not any(isinstance(value, str) for value in values):
        return _as_tensor(y, dtype, "y"), None
    for place, value in enumerate(values):
        if not isinstance(value, str):
            raise UsageError(f"The labels are strings, but y[{place}] is {value!r}. Give that example a label.")
    classes, labels = np.unique(np.asarray(y, dtype=str), return_inverse=True)
    return torch.from_numpy(labels.reshape(np.shape(y))), classes.tolist()


def name_non_finite(support: Examples) -> None:
    """For when adapting has failed. It isn't checked before, as a learner or an objective may mask such values."""
    for name, tensor in (*(("x", tensor) for tensor in tensors_of(support.x)), ("y", support.y)):
        if len(places := (~tensor.isfinite()).nonzero()):
            value = "NaN" if tensor[tuple(places[0])].isnan() else "an infinite value"
            others = f", and {len(places) - 1:,} more values aren't finite" if len(places) > 1 else ""
            raise UsageError(
                f"{name} holds {value} at {places[0].tolist()}{others}. Fill such values in, or drop their examples."
            )


def _as_tensor(values: Any, dtype: torch.dtype, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        is_listed = isinstance(values, list | tuple) and any(isinstance(leaf, Tensor) for leaf in tensors_of(values))
        tensor = torch.as_tensor(values if is_listed else np.array(values))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must hold only numbers, in rows of one length: {error}") from error
    return tensor.to(dtype) if tensor.is_floating_point() else tensor
