"""Lightning modules and a data module that work under any Trainer. Only the logger writes a run folder."""

from meta_exp.training.data import EpisodeDataModule
from meta_exp.training.optimizers import Muon
from meta_exp.training.reinforcement import PolicyMetaLearner
from meta_exp.training.run_folder import RunFolderLogger
from meta_exp.training.supervised import MetaLearner

__all__ = ["EpisodeDataModule", "MetaLearner", "Muon", "PolicyMetaLearner", "RunFolderLogger"]
