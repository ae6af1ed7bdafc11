"""Task sources, under the names that configs and checkpoints use."""

from typing import Any

from meta_exp.data.array_files import ArrayReader
from meta_exp.data.arrays import Arrays
from meta_exp.data.benchmarks.cifar_fs import CifarFS
from meta_exp.data.benchmarks.glyphs import Glyphs
from meta_exp.data.benchmarks.mini_imagenet import MiniImageNet
from meta_exp.data.benchmarks.omniglot import Omniglot
from meta_exp.data.benchmarks.sinusoid import Sinusoid
from meta_exp.data.hub import from_dataset, from_hub
from meta_exp.data.images.folder import Folder
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.mixture import Mixture
from meta_exp.data.readers import Reader
from meta_exp.data.tables.columns import TableReader
from meta_exp.data.tables.source import Tabular
from meta_exp.data.text import Text
from meta_exp.data.text_files import TextReader

__all__ = [
    "Arrays",
    "CifarFS",
    "Folder",
    "Glyphs",
    "MiniImageNet",
    "Mixture",
    "Omniglot",
    "Sinusoid",
    "Tabular",
    "Text",
    "from_dataset",
    "from_hub",
]
READERS: tuple[type[Reader], ...] = (ArrayReader, ImageReader, TableReader, TextReader)


def restore_reader(stored: dict[str, Any]) -> Reader:
    """The reader that a checkpoint has stored."""
    return {kind.__name__: kind for kind in READERS}[stored["kind"]].restore(stored)
