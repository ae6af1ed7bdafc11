"""The chosen runs' own figures, embedded for as long as a size budget lasts."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from meta_exp.report.collect import Omission
from meta_exp.runs.selection import Setting

MAX_BYTES = 4_000_000
MAX_FIGURES = 100
MAX_SIDE = 1400
REDRAWN = "curves.png"  # the page draws these itself


def embed_figures(settings: Sequence[Setting]) -> tuple[dict[Path, dict[str, str]], list[Omission]]:
    """Data addresses by run folder and name. Every setting's first seed comes before any second one."""
    queue = sorted(
        ((rank, run.folder) for setting in settings for rank, run in enumerate(setting.runs)),
        key=lambda pair: pair[0],
    )
    figures: dict[Path, dict[str, str]] = {}
    omissions = []
    sizes: list[int] = []
    full = False
    for _, folder in queue:
        for file in sorted(set(folder.figures.glob("*.png")) - {folder.figures / REDRAWN}):
            try:
                address = "" if full else _data_address(file)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                omissions.append(Omission(file, f"Skipped: the image is damaged ({error})."))
                continue
            full = full or len(sizes) == MAX_FIGURES or sum(sizes) + len(address) > MAX_BYTES
            if full:
                limit = f"{MAX_FIGURES} figures and {MAX_BYTES / 1e6:g} MB of them"
                reason = f"Not all embedded: a report holds {limit}. Report on fewer runs to see these."
                omissions.append(Omission(folder.figures, reason))
                break
            sizes.append(len(address))
            figures.setdefault(folder.path, {})[file.stem] = address
    return figures, omissions


def _data_address(file: Path) -> str:
    encoded = io.BytesIO()
    with Image.open(file, formats=["PNG"]) as image:
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        image.save(encoded, "WEBP", quality=85, method=1)  # about a third of the PNG's size
    return "data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode()
