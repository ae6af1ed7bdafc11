"""Noticing images that would reach the learner blank, and finding the key that shows them."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from meta_exp.data.images.preprocessing import Preprocessing, deep_values, open_image, usual_levels

SAMPLE_FILES = 25
VALUES = 10_000  # of each image in the sample
BLANK, DIM = 8, 32  # An image has this many grey levels of 256, at most.


def visibility_problems(files: Sequence[str], preprocessing: Preprocessing) -> list[tuple[str, bool]]:
    """What a sample of the files loses in reading. Each message comes with whether most images are of no use."""
    sample = files[:: 1 + len(files) // SAMPLE_FILES]
    deep, invisible, n_outside, white = [], [], 0, 0.0
    for file in sample:
        with suppress(Exception), open_image(file) as image:  # Decoding names the bad files.
            if usual := usual_levels(image):
                values, white = deep_values(image, file), usual[1]
                values = values[np.isfinite(values)]
                n_outside += bool(values.min() < 0 or values.max() > white)
                deep.append(np.sort(values)[np.linspace(0, len(values) - 1, VALUES).astype(int)].astype(np.float64))
            elif image.has_transparency_data and _contrast(image, "white") < BLANK < _contrast(image, "black"):
                invisible.append(file)

    problems = []
    if deep:
        values, (black, white) = np.concatenate(deep), preprocessing.levels or (0, white)
        low, high = np.quantile(values, [0.005, 0.995], method="nearest")  # without the dead and the hot pixels
        low, high = (low, high) if low < high else (values.min(), values.max())
        usual_values = np.unique(values[(low <= values) & (values <= high)])
        n_kept = len(np.unique(np.rint((usual_values - black) * 255 / (white - black))))
        is_flat = 255 * (high - low) / (white - black) < (BLANK if preprocessing.levels else DIM)
        n_outside *= preprocessing.levels is None
        if n_outside or (is_flat and n_kept <= len(usual_values) / 2):
            effect = "can't be read" if n_outside else "lose most of their levels"
            problems.append(
                (
                    f"Images {effect}: 99% of a sample's values lie between {low:g} and {high:g}, where {black:g} is "
                    f"taken for black and {white:g} for white. Give the values of black and white, as in "
                    f"'dataset.levels=[{_rounded(low, high, math.floor)},{_rounded(high, low, math.ceil)}]'. Values "
                    f"beyond them are clipped, and the extremes are {values.min():g} and {values.max():g}.",
                    preprocessing.levels is None and 2 * (n_outside or len(deep)) > len(sample),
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
