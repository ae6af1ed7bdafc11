"""Task sources, under the names that configs and checkpoints use."""

from meta_exp.data.glyphs import Glyphs
from meta_exp.data.omniglot import Omniglot
from meta_exp.data.sinusoid import Sinusoid

__all__ = ["Glyphs", "Omniglot", "Sinusoid"]
