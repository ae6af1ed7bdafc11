"""Lightning modules and a data module that work under any Trainer. They need no Hydra and write no run folder.

`RunFolderLogger` does both, so it is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from meta_exp.training.data import EpisodeDataModule
from meta_exp.training.optimizers import Muon
from meta_exp.training.reinforcement import PolicyMetaLearner
from meta_exp.training.supervised import MetaLearner

if TYPE_CHECKING:
    from meta_exp.training.run_folder import RunFolderLogger

__all__ = ["EpisodeDataModule", "MetaLearner", "Muon", "PolicyMetaLearner", "RunFolderLogger"]


def __getattr__(name: str) -> Any:
    if name != "RunFolderLogger":
        raise AttributeError(f"module 'meta_exp.training' has no attribute {name!r}")
    return import_module("meta_exp.training.run_folder").RunFolderLogger
