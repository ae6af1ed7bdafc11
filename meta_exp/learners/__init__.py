"""Ordinary networks, under the names that configs and checkpoints use. Each calls its last layer `head`."""

from meta_exp.learners.conv4 import Conv4
from meta_exp.learners.mlp import MLP

__all__ = ["MLP", "Conv4"]
