"""Noticing images that would reach the learner blank, and finding the key that shows them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from meta_exp.data.images.preprocessing import Preprocessing, open_image, usual_levels

SAMPLE_FILES = 25
BLANK, DIM = 8, 32  # An image has this many grey levels of 256, at most.


def visibility_problems(files: Sequence[str], preprocessing: Preprocessing) -> list[tuple[str, bool]]:
    """What a sample of the files loses in reading. Each message comes with whether most images are of no use."""
    sample = files[:: 1 + len(files) // SAMPLE_FILES]
    deep: list[tuple[float, float, float]] = []  # each image's lowest and highest value, and the value of white
    invisible = []
    for file in sample:
        with suppress(Exception), open_image(file) as image:  # Decoding names the bad files.
            if usual := usual_levels(image):
                values = np.asarray(image)
                values = values[np.isfinite(values)]
                deep.append((values.min().item(), values.max().item(), usual[1]))
            elif image.has_transparency_data and _contrast(image, "white") < BLANK < _contrast(image, "black"):
                invisible.append(file)

    problems = []
    if deep and preprocessing.levels is None:
        lows, highs, whites = np.array(deep).T
        low, high, white = lows.min(), highs.max(), whites.max()
        n_outside, n_levels = int(((lows < 0) | (highs > whites)).sum()), 255 * (high - low) / white
        if n_outside or 0 < n_levels < DIM:
            effect = "can't be read" if n_outside else "are nearly blank" if n_levels < BLANK else "lose detail"
            problems.append(
                (
                    f"Images {effect}: a sample's values run from {low:g} to {high:g}, where 0 is taken for black "
                    f"and {white:g} for white. Give the values of black and white, as in "
                    f"'dataset.levels=[{_rounded(low, high, math.floor)},{_rounded(high, low, math.ceil)}]'.",
                    2 * (n_outside or len(deep) * (n_levels < BLANK)) > len(sample),
                )
            )
    if invisible and preprocessing.background is None:
        most = 2 * len(invisible) > len(sample)
        problems.append(
            (
                f"Images such as {invisible[0]} are white on a transparent ground, which is read as white too. "
                f"Add dataset.background={'black' if len(invisible) == len(sample) else 'grey'}.",
                most,
            )
        )
    return problems


def _contrast(image: Image.Image, background: str) -> int:
    flat = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return int(np.ptp(np.asarray(flat), axis=(0, 1)).max())


def _rounded(value: float, other: float, outwards: Callable[[float], int]) -> str:
    """One end of a range, to the second digit of the range's width."""
    unit = 10.0 ** (math.floor(math.log10(abs(value - other) or 1)) - 1)
    return np.format_float_positional(outwards(value / unit) * unit, 10, fractional=False, trim="-")
