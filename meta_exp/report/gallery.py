"""The runs' own figures, embedded for as long as a size budget lasts."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from PIL import Image

from meta_exp.evaluation.selection import Run, remembered
from meta_exp.report.collect import Omission, stamp

MAX_BYTES = 4_000_000
MAX_FIGURES = 100
MAX_SIDE = 1400
REDRAWN = "curves.png"  # the page draws these itself


@dataclass(frozen=True)
class Picture:
    address: str
    width: int
    height: int


@dataclass(frozen=True)
class Gallery:
    pictures: dict[Path, dict[str, Picture]]  # by the run's folder and the figure's name
    left_over: set[Path]  # the folders of the runs whose figures didn't all fit
    omissions: list[Omission]

    def of(self, run: Run) -> tuple[dict[str, Picture], bool]:
        """The run's pictures, and whether some didn't fit."""
        return self.pictures.get(run.folder.path, {}), run.folder.path in self.left_over


def embed_figures(chosen: Sequence[list[Run]], others: Sequence[list[Run]] = ()) -> Gallery:
    """Each list has a setting's seeds. The chosen come first, as only a filter brings the others into view."""
    gallery = Gallery({}, set(), [])
    sizes: list[int] = []
    first_in_line = _first_seeds_first(chosen)
    for run in [*first_in_line, *_first_seeds_first(others)]:
        for file in _figure_files([run]):
            try:
                picture = None if gallery.left_over else _picture(file, stamp(file))
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                gallery.omissions.append(Omission(file, f"Skipped: the image is damaged ({error})."))
                continue
            if picture is None or len(sizes) == MAX_FIGURES or sum(sizes) + len(picture.address) > MAX_BYTES:
                gallery.left_over.add(run.folder.path)
                break
            sizes.append(len(picture.address))
            gallery.pictures.setdefault(run.folder.path, {})[file.stem] = picture
    limit = f"{MAX_FIGURES} figures and {MAX_BYTES / 1e6:g} MB of them"
    reason = f"Not all embedded: a report holds {limit}. Report on fewer runs to see these."
    gallery.omissions.extend(Omission(run.folder.figures, reason) for run in first_in_line if gallery.of(run)[1])
    return gallery


@remembered
def _figure_files(runs: Sequence[Run]) -> list[Path]:
    figures = runs[0].folder.figures
    return sorted(set(figures.glob("*.png")) - {figures / REDRAWN})


def _first_seeds_first(settings: Sequence[list[Run]]) -> list[Run]:
    ranked = [pair for runs in settings for pair in enumerate(runs)]
    return [run for _, run in sorted(ranked, key=lambda pair: pair[0])]


@lru_cache(2 * MAX_FIGURES)
def _picture(file: Path, _stamp: object) -> Picture:
    encoded = io.BytesIO()
    with Image.open(file, formats=["PNG"]) as image:
        image.thumbnail((MAX_SIDE, MAX_SIDE))
        image.save(encoded, "WEBP", quality=85, method=1)  # about a third of the PNG's size
        return Picture("data:image/webp;base64," + base64.b64encode(encoded.getvalue()).decode(), *image.size)
