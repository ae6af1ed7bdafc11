"""A synthetic stand-in for Omniglot that needs no download: characters in the fonts that matplotlib ships."""

import unicodedata
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import numpy as np
import PIL
from PIL import Image, ImageDraw, ImageFont

from meta_exp.core.episode import seed_for
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.store import Contents, ImageStore
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.splits import Trained, split_classes

# One of each group of look-alikes: O stands for o, 0, omicron and Cyrillic O. Glyphs are scaled to one size, so
# a small letter is here only if its shape differs from its capital's.
CHARACTERS = (
    "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    "abdefghmqt"
    "234578"
    "ΓΔΘΛΞΠΣΦΨΩαδζλμξ"
    "БДЖИЦЧШЫЭЮЯЂЉЊ"
    "ԲԳԴԵԶԹԽԾՃՋՖ"
    "აბგდვზთლრტფღჭჯჰ"
    "אבלמעצש"
    "#$%&*+=?@£¥§¶±÷ÆŒ€"
    "←↑→↓↔∀∃∞∇√∫≈≠≤≥⊗♠♥♪♀♂☀☂"
)
FONTS = ("DejaVuSans*.ttf", "DejaVuSerif*.ttf", "STIXGeneral*.ttf")
SIZE, CANVAS, DRAWINGS = 28, 84, 40
VERSION = 1  # raise it when the drawing changes, so that caches are refreshed


class Glyphs(ImageTasks):
    """Images of characters `[1, 28, 28]`, which are drawn from matplotlib's fonts and so need no download.

    Each character is drawn 40 times, in a random font, and turned, sheared, bent and shifted.

    Args:
        augment: Random changes to the training images, such as `{"flip": True, "crop": 0.1}`.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.

    Examples:
        >>> training_tasks(Glyphs(), Shape(5, 1, 2), n_tasks=4, seed=0, step=0).query.x.shape
        torch.Size([4, 10, 1, 28, 28])
    """

    is_benchmark = True

    def __init__(self, augment: Augment | None = None, trained: Trained | None = None) -> None:
        names = [unicodedata.name(character) for character in CHARACTERS]
        contents = Contents(dict.fromkeys(names, DRAWINGS), (1, SIZE, SIZE), _draw_all())
        fingerprint = (VERSION, CHARACTERS, version("matplotlib"), PIL.__version__)
        store = ImageStore.cached("glyphs", fingerprint, lambda: contents)
        splits = split_classes(names, n_train=len(names) - 55, n_val=25)
        preprocessing = Preprocessing(SIZE, 1, "stretch", bright_ink=True)
        super().__init__(store, splits, preprocessing=preprocessing, augment=augment, trained=trained)


def _draw_all() -> Iterator[np.ndarray]:
    import matplotlib  # It is slow to import, and prediction has no use for it.
    from matplotlib.ft2font import FT2Font

    folder = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
    files = sorted(file for pattern in FONTS for file in folder.glob(pattern))
    charmaps = {file: FT2Font(str(file)).get_charmap() for file in files}
    for character in CHARACTERS:
        clean = [_render(character, file) for file in files if ord(character) in charmaps[file]]
        random = np.random.RandomState(seed_for(character))  # the one NumPy generator whose stream is frozen
        for _ in range(DRAWINGS):
            yield _distort(clean[random.randint(len(clean))], random)


def _render(character: str, font_file: Path) -> Image.Image:
    """The glyph in the middle of a square, whose side is 1.4 times the glyph's longer one."""
    page = Image.new("L", (3 * CANVAS, 3 * CANVAS))
    font = ImageFont.truetype(font_file, CANVAS, layout_engine=ImageFont.Layout.BASIC)
    ImageDraw.Draw(page).text((CANVAS, CANVAS), character, fill=255, font=font)
    ink = page.crop(page.getbbox())
    side = round(1.4 * max(ink.size))
    square = Image.new("L", (side, side))
    square.paste(ink, ((side - ink.width) // 2, (side - ink.height) // 2))
    return square.resize((CANVAS, CANVAS))


def _distort(glyph: Image.Image, random: np.random.RandomState) -> np.ndarray:
    corners = np.array([[0, 0], [0, 1], [1, 1], [1, 0]]) + random.uniform(-0.14, 0.14, (4, 2))
    warped = glyph.transform(
        glyph.size, Image.Transform.QUAD, list(CANVAS * corners.ravel()), Image.Resampling.BILINEAR
    )
    turned = warped.rotate(random.uniform(-15, 15), Image.Resampling.BILINEAR)
    return np.asarray(turned.resize((SIZE, SIZE), Image.Resampling.LANCZOS))
