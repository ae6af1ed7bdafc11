"""From an image file to the pixels that a learner sees. Training and prediction share this one path."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from meta_exp.data.hashes import hash_bytes
from meta_exp.data.listing import Embedded

with suppress(ImportError):  # an extra, as its wheels carry a GPL encoder
    from pillow_heif import register_heif_opener

    register_heif_opener()

# A list of our own, as Pillow would hand a PostScript file to Ghostscript whatever its name.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "JPEG2000": (".jp2",),
    "PPM": (".pbm", ".pgm", ".ppm", ".pnm"),
}
SUFFIXES = tuple(chain.from_iterable(FORMATS.values()))
LOSSLESS = ("PNG", "BMP", "TIFF", "PPM")
MAX_PIXELS = 150_000_000
FILES_AHEAD = 256
DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")  # Pillow's names for 16 bits a channel, in each order of bytes
Background = Literal["white", "grey", "black"]


@dataclass(frozen=True)
class Unreadable:
    reason: str


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 `[channels, rows, columns]`, as the learner gets them
    hash: int  # of the image as it was before any resizing
    exact_area: int = 0  # its number of pixels then, if its format loses nothing


@dataclass(frozen=True)
class Preprocessing:
    """`fit="crop"` keeps the central square, and `"stretch"` all of the image.

    With `bright_ink`, an image whose border is light is inverted, so that drawings are bright on dark.
    `levels` has the values of black and white in an image of more than 8 bits, and values beyond them are clipped.
    `background` shows through where an image is transparent, and is white by default.
    """

    size: int
    channels: int = 3
    fit: Literal["crop", "stretch"] = "crop"
    bright_ink: bool = False
    levels: tuple[float, float] | None = None
    background: Background | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.size, self.size

    def read(self, file: str) -> np.ndarray | Unreadable:
        """uint8 `[channels, rows, columns]`."""
        return _pixels_of(self.decode(file))

    def read_all(self, files: Sequence[str]) -> Iterator[np.ndarray | Unreadable]:
        return map(_pixels_of, self.decode_all(files))

    def decode(self, file: str) -> Picture | Unreadable:
        try:
            with open_image(file) as image:
                # A JPEG's pixels depend on the size that it is decoded at, and a deep image's on its levels.
                by_file = image.format in ("JPEG", "MPO") or usual_levels(image)
                contents = _hash_file(file) if by_file else hash_image(image)
                is_exact = image.format in LOSSLESS and (not isinstance(file, Embedded) or file.is_original)
                area = image.width * image.height * is_exact
                image.draft(None, (4 * self.size, 4 * self.size))  # a large JPEG decodes far faster at a smaller scale
                opaque = _opaque(_eight_bit(image, file, self.levels), self.background or "white")
                return Picture(self._pixels(opaque), contents, area)
        except Exception as error:  # Pillow's decoders raise all kinds of error on a damaged file
            return Unreadable(_explain(error, file))

    def decode_all(self, files: Sequence[str]) -> Iterator[Picture | Unreadable]:
        """In order, and on several threads, which stay a bounded distance ahead of the caller."""
        threads = min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(threads) as pool:
            for start in range(0, len(files), FILES_AHEAD):
                ahead = files[start : start + FILES_AHEAD]
                shares = [ahead[first : first + 8] for first in range(0, len(ahead), 8)]
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", module="PIL")  # of odd EXIF data, and of sizes below our limit
                    decoded = list(pool.map(lambda share: [*map(self.decode, share)], shares))
                yield from chain.from_iterable(decoded)

    def _pixels(self, image: Image.Image) -> np.ndarray:
        image = image.convert("RGB" if self.channels == 3 else "L")
        size, lanczos = (self.size, self.size), Image.Resampling.LANCZOS
        image = ImageOps.fit(image, size, lanczos) if self.fit == "crop" else image.resize(size, lanczos)
        pixels = np.atleast_3d(np.asarray(image))
        if self.bright_ink and np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]).mean() > 127:
            pixels = 255 - pixels
        return pixels.transpose(2, 0, 1)


def hash_image(image: Image.Image) -> int:
    """It is the same for every format that loses nothing."""
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return hash_bytes((image if image.mode == mode else image.convert(mode)).tobytes())


def _hash_file(file: str) -> int:
    return file.hash if isinstance(file, Embedded) else hash_bytes(Path(file).read_bytes())


def _open(file: str) -> BinaryIO:
    return io.BytesIO(file.load()) if isinstance(file, Embedded) else Path(file).open("rb")


def _pixels_of(decoded: Picture | Unreadable) -> np.ndarray | Unreadable:
    return decoded if isinstance(decoded, Unreadable) else decoded.pixels


@cache
def readable_formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in FORMATS if name in Image.OPEN)


@contextmanager
def open_image(file: str) -> Iterator[ImageFile.ImageFile]:
    """Reads the header alone. Given a name, Pillow would map a plain TIFF into memory, and garble a rotated one."""
    with _open(file) as stream, Image.open(stream, formats=readable_formats()) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        yield image


def usual_levels(image: Image.Image) -> tuple[float, float] | None:
    """The values of black and white, if the image has more than 8 bits. Ask before its pixels are loaded."""
    is_deep = image.mode.startswith(("I", "F")) or DEEP_COLOUR.search(str(getattr(image, "tile", "")))
    return (0, 1 if image.mode == "F" else 65535) if is_deep else None


def deep_values(image: Image.Image, file: str) -> np.ndarray:
    """The upright pixels of an image that has `usual_levels`, with all their bits and without transparency."""
    values = np.asarray(ImageOps.exif_transpose(image))
    if values.ndim == 2:
        return values
    # Of a colour image, Pillow keeps the upper bytes. Told that they are in the other order, it keeps the lower ones.
    with open_image(file) as again:
        again.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in again.tile]
        return (values * np.uint16(256) + np.asarray(ImageOps.exif_transpose(again)))[..., :3]


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_byte_order(arguments[0]), *arguments[1:]
    is_big = arguments.endswith("B") or (arguments.endswith("N") and sys.byteorder == "big")
    return arguments[:-1] + ("L" if is_big else "B")


def _eight_bit(image: Image.Image, file: str, levels: tuple[float, float] | None) -> Image.Image:
    """The upright image. Pillow's own conversion would clip deep grey values at 255, where they need scaling."""
    if not (usual := usual_levels(image)) or (image.mode.startswith("RGB") and not levels):
        ImageOps.exif_transpose(image, in_place=True)
        return image
    values, (black, white) = deep_values(image, file), levels or usual
    if np.isnan(values).any():
        raise ValueError("some of its values are NaN")
    if levels:
        values = values.astype(np.float64).clip(black, white) - black
    elif not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values leave the range 0 to {white}. Train with another range as dataset.levels")
    scaled = Image.fromarray(np.rint(values * np.float32(255 / (white - black))).astype(np.uint8))
    if image.mode == "RGBA":
        scaled.putalpha(ImageOps.exif_transpose(image).getchannel("A"))
    return scaled


def _opaque(image: Image.Image, background: Background) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))


def _explain(error: Exception, file: str) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more than {MAX_PIXELS:,} pixels"
    if isinstance(error, UnidentifiedImageError):
        if file.lower().endswith(FORMATS["HEIF"]) and "HEIF" not in readable_formats():
            return "HEIC needs an extra. In a clone of meta_exp, run: pip install '.[heic]'"
        return "not an image, or damaged"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
