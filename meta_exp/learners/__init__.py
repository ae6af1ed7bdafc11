"""Ordinary networks, under the names that configs and checkpoints use. Each calls its last layer `head`."""

from meta_exp.core.arguments import keep_config_arguments
from meta_exp.learners.automatic import Automatic
from meta_exp.learners.conv1d import Conv1d
from meta_exp.learners.conv4 import Conv4
from meta_exp.learners.features import Features
from meta_exp.learners.mlp import MLP
from meta_exp.learners.photo_conv import PhotoConv
from meta_exp.learners.pretrained import Timm, Torchvision
from meta_exp.learners.resnet12 import ResNet12
from meta_exp.learners.transformer import Transformer
from meta_exp.learners.unit_conv import UnitConv

__all__ = [
    "MLP",
    "Automatic",
    "Conv1d",
    "Conv4",
    "Features",
    "PhotoConv",
    "ResNet12",
    "Timm",
    "Torchvision",
    "Transformer",
    "UnitConv",
]
for name in __all__:  # so that a run under a Trainer of the user's own can store how to build them again
    keep_config_arguments(globals()[name])
