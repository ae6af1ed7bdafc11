"""The methods, under the names that configs and checkpoints use."""

from meta_exp.algorithms.lstm import LSTMMetaLearner
from meta_exp.algorithms.maml import FOMAML, MAML

__all__ = ["FOMAML", "MAML", "LSTMMetaLearner"]
