"""Metrics of a method's own, which travel with the meta-loss through every engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

from meta_exp.base.errors import UsageError

RESERVED_NAMES = ("loss", "score", "accuracy", "mse", "return", "meta_lr")

_logged: ContextVar[dict[str, list[Tensor]] | None] = ContextVar("logged", default=None)


def log_metric(name: str, value: Tensor) -> None:
    """Add a curve named `train/NAME` to the run. Call it from an algorithm, a rule or a network.

    The curve shows the mean of `value` over its elements, over the calls with this name, and over the tasks.
    Outside meta-training, the call does nothing.

    Args:
        name: The curve's name.
        value: A tensor of any shape.

    Examples:
        >>> class WatchedMAML(MAML):
        ...     def meta_loss(self, episode, query_norm="batch"):
        ...         loss, prediction = super().meta_loss(episode, query_norm)
        ...         log_metric("confidence", prediction.softmax(dim=-1).amax(dim=-1))
        ...         return loss, prediction
    """
    if not isinstance(value, Tensor):
        raise UsageError(f"log_metric({name!r}) needs a tensor, as a compiled run would freeze a Python number.")
    if name in RESERVED_NAMES:
        raise UsageError(f"log_metric: the run already has a curve named {name!r}. Choose another name.")
    if (logged := _logged.get()) is not None:
        logged.setdefault(name, []).append(value.detach())


@contextmanager
def collecting_metrics() -> Iterator[dict[str, list[Tensor]]]:
    """Gives the values that are logged inside the block, by name."""
    logged: dict[str, list[Tensor]] = {}
    token = _logged.set(logged)
    try:
        yield logged
    finally:
        _logged.reset(token)
