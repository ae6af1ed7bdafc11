"""The methods, under the names that configs and checkpoints use."""

from meta_exp.algorithms.anil import ANIL
from meta_exp.algorithms.boil import BOIL
from meta_exp.algorithms.finetune import Finetune
from meta_exp.algorithms.imaml import ImplicitMAML
from meta_exp.algorithms.in_context import InContext
from meta_exp.algorithms.learned_optimizer import LearnedOptimizer
from meta_exp.algorithms.logistic import Logistic
from meta_exp.algorithms.lstm import LSTMMetaLearner
from meta_exp.algorithms.maml import FOMAML, MAML
from meta_exp.algorithms.maml_pp import MAMLPlusPlus
from meta_exp.algorithms.matching import MatchingNetwork
from meta_exp.algorithms.meta_baseline import MetaBaseline
from meta_exp.algorithms.meta_curvature import MetaCurvature
from meta_exp.algorithms.meta_sgd import MetaSGD
from meta_exp.algorithms.nearest_neighbor import NearestNeighbor
from meta_exp.algorithms.oracle import Oracle
from meta_exp.algorithms.proto_maml import ProtoMAML
from meta_exp.algorithms.protonet import ProtoNet
from meta_exp.algorithms.r2d2 import R2D2
from meta_exp.algorithms.reptile import Reptile
from meta_exp.algorithms.simpleshot import SimpleShot
from meta_exp.algorithms.tim import TIM

__all__ = [
    "ANIL",
    "BOIL",
    "FOMAML",
    "MAML",
    "R2D2",
    "TIM",
    "Finetune",
    "ImplicitMAML",
    "InContext",
    "LSTMMetaLearner",
    "LearnedOptimizer",
    "Logistic",
    "MAMLPlusPlus",
    "MatchingNetwork",
    "MetaBaseline",
    "MetaCurvature",
    "MetaSGD",
    "NearestNeighbor",
    "Oracle",
    "ProtoMAML",
    "ProtoNet",
    "Reptile",
    "SimpleShot",
]
