"""How much work a task is. It is counted and not timed, so that a config gets the same engine on every run."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode


class Workload(TorchDispatchMode):
    """Counts the operations that torch runs inside the `with` block, and the values that they write."""

    def __init__(self) -> None:
        super().__init__()
        self.operations = self.values = 0

    def __torch_dispatch__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.operations += 1
        if not getattr(func, "is_view", False):
            results = result if isinstance(result, tuple | list) else [result]
            self.values += sum(tensor.numel() for tensor in results if isinstance(tensor, Tensor))
        return result

    @property
    def is_tiny(self) -> bool:
        """Starting an operation costs more than its arithmetic."""
        return self.values < 1000 * self.operations

    @property
    def fits_cache(self) -> bool:
        return self.values < 30_000 * self.operations

    def eager_seconds(self, n_tasks: int) -> float:
        """A meta-step on the better of the loop and vmap."""
        return 1e-5 * self.operations * (2 if self.fits_cache else n_tasks) + 3e-9 * self.values * n_tasks
