"""Few-shot meta-learning. docs/reference/ describes these names.

They are imported on first use, so that the commands' help and the reports start without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meta_exp.base.errors import UsageError
    from meta_exp.commands.launch import run
    from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
    from meta_exp.core.learner import Learner
    from meta_exp.core.metrics import log_metric
    from meta_exp.core.objective import Classification, Objective, Regression
    from meta_exp.core.protocol import Protocol
    from meta_exp.core.tasks import evaluation_tasks, training_tasks
    from meta_exp.engines.check import audit
    from meta_exp.inference.contract import check_method
    from meta_exp.inference.model import Classifier, Model, Prediction, load
    from meta_exp.inference.network import adapt
    from meta_exp.report.frames import load_curves, load_results

__all__ = [
    "Classification",
    "Classifier",
    "Episode",
    "Examples",
    "Learner",
    "Model",
    "Objective",
    "Prediction",
    "Protocol",
    "Regression",
    "Shape",
    "TaskSource",
    "UsageError",
    "adapt",
    "audit",
    "check_method",
    "evaluation_tasks",
    "load",
    "load_curves",
    "load_results",
    "log_metric",
    "run",
    "training_tasks",
]
_HOMES = (
    "base.errors",
    "core.episode",
    "core.protocol",
    "core.tasks",
    "core.learner",
    "core.metrics",
    "core.objective",
    "inference.network",
    "inference.model",
    "engines.check",
    "inference.contract",
    "commands.launch",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'meta_exp' has no attribute {name!r}")
    homes = ["report.frames"] if name in ("load_curves", "load_results") else _HOMES  # These two need no torch.
    modules = (import_module(f"meta_exp.{home}") for home in homes)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
