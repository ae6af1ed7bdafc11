"""A contact sheet: for each class, some support images, then its surest and least sure queries."""

from pathlib import Path

from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from meta_exp.base.errors import UsageError
from meta_exp.base.files import atomic_write
from meta_exp.base.names import printable
from meta_exp.data.images.preprocessing import Preprocessing, Unreadable
from meta_exp.inference.model import Prediction

SUPPORT, AT_EACH_END = 3, 5  # images in a row
SIDE, GAP, LINE = 72, 4, 20  # pixels
MAX_CLASSES = 500
MARK = b"meta-predict"  # in the header of a sheet or an export, so that no other file is ever overwritten


class ContactSheet:
    """Keeps a few predictions of each class, however many it is shown."""

    def __init__(self, support: dict[str, list[str]]) -> None:
        if len(support) > MAX_CLASSES:
            raise UsageError(f"sheet: it shows at most {MAX_CLASSES} classes, not {len(support):,}. Leave it out.")
        self.support = support
        self.kept: dict[str, list[Prediction]] = {name: [] for name in support}

    def add(self, prediction: Prediction) -> None:
        kept = self.kept[prediction.label]
        kept.append(prediction)
        kept.sort(key=lambda each: -each.confidence)
        del kept[AT_EACH_END:-AT_EACH_END]

    def save(self, path: Path, counts: dict[str, int]) -> None:
        import matplotlib  # It is slow to import, and only lends its font.

        font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 13)
        step, row_height = SIDE + GAP, SIDE + 2 * LINE + GAP
        queries_at = GAP + SUPPORT * step + LINE
        sheet = Image.new("RGB", (queries_at + 2 * AT_EACH_END * step, LINE + len(self.kept) * row_height), "white")
        draw = ImageDraw.Draw(sheet)
        draw.text((GAP, 2), "Support", "dimgrey", font)
        draw.text((queries_at, 2), "Queries, from the surest to the least sure", "dimgrey", font)
        for row, (name, kept) in enumerate(self.kept.items()):
            top = LINE + row * row_height
            draw.line((0, top, sheet.width, top), "lightgrey")
            draw.text((GAP, top + 2), f"{printable(name)} ({counts[name]:,} labelled)", "black", font)
            for column, example in enumerate(self.support[name][:SUPPORT]):
                _paste(sheet, example, GAP + column * step, top + LINE)
            for column, prediction in enumerate(kept):
                left = queries_at + column * step
                _paste(sheet, prediction.path, left, top + LINE)
                draw.text((left, top + LINE + SIDE + 2), f"{prediction.confidence:.0%}", "dimgrey", font)
        header = PngInfo()
        header.add_text("Software", MARK)
        with atomic_write(path) as file:
            sheet.save(file, "PNG", pnginfo=header)


def _paste(sheet: Image.Image, file: str, left: int, top: int) -> None:
    pixels = Preprocessing(SIDE).read(file)
    if not isinstance(pixels, Unreadable):  # it may have gone since it was labelled
        sheet.paste(Image.fromarray(pixels.transpose(1, 2, 0)), (left, top))
