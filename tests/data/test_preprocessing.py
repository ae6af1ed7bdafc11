"""One picture, saved in the ways that cameras and desktops save it."""

import numpy as np
import pytest
from deep_pictures import save_deep_colour
from pictures import save
from PIL import Image

from meta_exp.data.images import preprocessing
from meta_exp.data.images.preprocessing import Preprocessing, Unreadable

GREY = np.kron([[0, 80], [160, 240]], np.ones((16, 16))).astype(np.uint8)
COLOUR = np.stack([GREY, GREY.T, 255 - GREY], axis=-1)


def read(file, size=32, **options):
    return Preprocessing(size, **options).read(str(file)).transpose(1, 2, 0).astype(int)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(("a.PNG", "RGBA"), ("a.png", "P"), ("a.JPG", "RGB"), ("a.jpeg", "CMYK"), ("a.tif", "CMYK")),
        *(("a.bmp", "RGB"), ("a.gif", "P"), ("a.webp", "RGB"), ("a.ppm", "RGB"), ("a.heic", "RGB")),
    ],
)
def test_colour_formats(tmp_path, name, mode):
    if name.endswith("heic"):
        pytest.importorskip("pillow_heif")
    image = Image.fromarray(COLOUR)
    file = save(tmp_path / name, image.quantize(4) if mode == "P" else image.convert(mode))
    assert np.abs(read(file) - COLOUR).mean() < 5


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("8.png", GREY),
        ("16.png", GREY * np.uint16(257)),
        ("big-endian.tif", (GREY * np.uint16(257)).astype(">u2")),
        ("16.pgm", GREY * np.uint16(257)),
        ("float.tif", GREY / np.float32(255)),
    ],
)
def test_grey_of_any_depth_is_scaled_not_clipped(tmp_path, name, pixels):
    assert (read(save(tmp_path / name, pixels)) == GREY[..., None]).all()


@pytest.mark.parametrize(("name", "compressed"), [("a.png", True), ("a.tif", False), ("a.tif", True)])
def test_deep_colour_keeps_its_lower_bits_between_the_levels(tmp_path, name, compressed):
    file = save_deep_colour(tmp_path / name, COLOUR + np.uint16(2000), compressed)
    assert (read(file, levels=(2000, 2255)) == COLOUR).all()
    assert (read(file) == (COLOUR + np.uint16(2000)) >> 8).all()


def test_what_is_transparent_is_white(tmp_path):
    hidden = np.dstack([COLOUR, np.where(GREY > 100, 255, 0).astype(np.uint8)])
    assert (read(save(tmp_path / "a.png", hidden)) == np.where(GREY[..., None] > 100, COLOUR, 255)).all()


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
def test_exif_rotation(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    assert np.abs(read(save(tmp_path / name, np.rot90(GREY), exif=exif)) - GREY[..., None]).mean() < 2


def test_crop_keeps_the_centre_and_stretch_keeps_all(tmp_path):
    wide = save(tmp_path / "a.png", np.pad(GREY, ((0, 0), (32, 32)), constant_values=255))
    assert np.abs(read(wide) - GREY[..., None]).max() == 0
    assert (read(wide, fit="stretch")[:, :6] == 255).all()


def test_ink_is_bright_whatever_the_paper(tmp_path):
    drawing = np.pad(GREY, 4)
    for pixels in (drawing, 255 - drawing):
        assert (read(save(tmp_path / "a.png", pixels), 40, channels=1, bright_ink=True)[..., 0] == drawing).all()


def test_bad_files_get_their_reasons_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(preprocessing, "MAX_PIXELS", 2000)
    good = save(tmp_path / "good.jpg", COLOUR)
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:-30])
    (tmp_path / "text.png").write_text("%!PS-Adobe-3.0 EPSF-3.0")
    save(tmp_path / "huge.png", np.tile(GREY, 2))
    reasons = {"cut.jpg": "truncated", "text.png": "not an image", "huge.png": "2,000 pixels", "gone.png": "No such"}
    *bad, last = Preprocessing(8).read_all([*(str(tmp_path / name) for name in reasons), str(good)])
    assert all(words in result.reason for words, result in zip(reasons.values(), bad, strict=True))
    assert not isinstance(last, Unreadable)


def test_a_rotated_tiff_without_compression_comes_upright(tmp_path):
    upright, exif = GREY[:, 4:], Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(upright).save(tmp_path / "upright.tif")
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.tif", exif=exif)
    assert np.array_equal(read(tmp_path / "turned.tif"), read(tmp_path / "upright.tif"))
