"""Noticing support images that a model can make nothing of."""

import logging
from dataclasses import replace

import numpy as np

from meta_exp.base.errors import UsageError
from meta_exp.data.images.preprocessing import Preprocessing, Unreadable

log = logging.getLogger(__name__)


def check_images(files: list[str], preprocessing: Preprocessing) -> None:
    in_colour = replace(preprocessing, size=32, channels=3, bright_ink=False)
    sample = in_colour.read_all(files[:: 1 + len(files) // 8])
    images = [pixels.reshape(3, -1) for pixels in sample if not isinstance(pixels, Unreadable)]
    if images and np.ptp(images) <= 2:
        raise UsageError(
            "The support images are read as blank, as dim 16-bit images and white shapes on transparency are. Convert "
            "them, or use a checkpoint that was trained with dataset.levels or dataset.background."
        )
    if images and preprocessing.bright_ink and np.mean([_coloured_share(pixels) for pixels in images]) > 0.2:
        log.warning(
            f"The support images are colour photos, but this checkpoint was trained on grey {preprocessing.size}-pixel "
            "glyphs. Expect poor labels, and a confidence that is too high. Train on photos, or use a pretrained "
            "model: meta-predict encoder=facebook/dinov2-small support=... query=..."
        )


def _coloured_share(pixels: np.ndarray) -> float:
    """The share of `[3, pixels]` whose tint isn't the usual one. It is small for a drawing, on paper of any colour."""
    tint = pixels - pixels.mean(axis=0)
    return float(np.mean(np.ptp(tint - np.median(tint, axis=1, keepdims=True), axis=0) > 12))
