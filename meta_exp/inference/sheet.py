"""A contact sheet: for each class, some support images, then its surest and least sure queries."""

from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from meta_exp.base.files import write_output
from meta_exp.base.names import printable
from meta_exp.data.images.preprocessing import Preprocessing, Unreadable
from meta_exp.inference.predictor import Predictor

SUPPORT, AT_EACH_END = 3, 5  # images in a row
SIDE, GAP, LINE = 72, 4, 20  # pixels
MOST_CLASSES = 500


def save_sheet(path: Path, predictor: Predictor, columns: dict[str, list[Any]]) -> None:
    import matplotlib  # It is slow to import, and only lends its font.

    support: dict[str, list[str]] = {name: [] for name in predictor.classes}
    queries: dict[str, list[tuple[float, str]]] = {name: [] for name in predictor.classes}
    for row, label in zip(predictor.rows, predictor.examples.y.tolist(), strict=True):
        support[predictor.classes[label]].append(str(predictor.support.x[row]))
    for file, label, confidence in zip(columns["path"], columns["label"], columns["confidence"], strict=True):
        queries[label].append((confidence, file))

    font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 13)
    step, row_height = SIDE + GAP, SIDE + 2 * LINE + GAP
    queries_at = GAP + SUPPORT * step + LINE
    sheet = Image.new("RGB", (queries_at + 2 * AT_EACH_END * step, LINE + len(support) * row_height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((GAP, 2), "Support", "dimgrey", font)
    draw.text((queries_at, 2), "Queries, from the surest to the least sure", "dimgrey", font)
    for row, (name, labelled) in enumerate(queries.items()):
        top, shown = LINE + row * row_height, sorted(labelled, reverse=True)
        del shown[AT_EACH_END:-AT_EACH_END]
        draw.line((0, top, sheet.width, top), "lightgrey")
        draw.text((GAP, top + 2), f"{printable(name)} ({len(labelled):,} labelled)", "black", font)
        for column, file in enumerate(support[name][:SUPPORT]):
            _paste(sheet, file, GAP + column * step, top + LINE)
        for column, (confidence, file) in enumerate(shown):
            _paste(sheet, file, left := queries_at + column * step, top + LINE)
            draw.text((left, top + LINE + SIDE + 2), f"{confidence:.0%}", "dimgrey", font)
    with write_output(path) as output:
        sheet.save(output, "PNG")


def _paste(sheet: Image.Image, file: str, left: int, top: int) -> None:
    pixels = Preprocessing(SIDE).read(file)
    if not isinstance(pixels, Unreadable):  # it may have gone since it was labelled
        sheet.paste(Image.fromarray(pixels.transpose(1, 2, 0)), (left, top))
