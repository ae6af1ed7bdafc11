"""Task sources, under the names that configs and checkpoints use."""

from meta_exp.data.arrays import Arrays
from meta_exp.data.benchmarks.cifar_fs import CifarFS
from meta_exp.data.benchmarks.glyphs import Glyphs
from meta_exp.data.benchmarks.mini_imagenet import MiniImageNet
from meta_exp.data.benchmarks.omniglot import Omniglot
from meta_exp.data.benchmarks.sinusoid import Sinusoid
from meta_exp.data.images.folder import Folder
from meta_exp.data.tables.source import Tabular
from meta_exp.data.text import Text

__all__ = ["Arrays", "CifarFS", "Folder", "Glyphs", "MiniImageNet", "Omniglot", "Sinusoid", "Tabular", "Text"]
