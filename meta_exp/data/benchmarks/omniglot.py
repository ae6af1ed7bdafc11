"""Omniglot (Lake, Salakhutdinov and Tenenbaum, 2015): 1,623 characters of 50 alphabets, each drawn 20 times."""

import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from meta_exp.base.errors import UsageError
from meta_exp.base.locks import file_lock
from meta_exp.base.ranges import Split
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.preprocessing import Picture, Preprocessing, hash_image
from meta_exp.data.images.store import Contents, ImageStore, file_fingerprint
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.splits import Trained, shuffled, split_classes

PARTS = ("images_background", "images_evaluation")
SIZE = 28
CHARACTERS, DRAWINGS = 1623, 20
ALPHABETS_FOR_VALIDATION = 5


class Omniglot(ImageTasks):
    """Handwritten characters (Lake, Salakhutdinov and Tenenbaum, 2015), as images `[1, 28, 28]` with bright ink.

    Args:
        data_dir: The folder that holds `omniglot/`. The data is downloaded there if it is missing.
        split: `"characters"` is the papers' split, of all characters shuffled into 1100 / 100 / 423. `"alphabets"` is
            harder, as no alphabet is in two splits: the 20 evaluation alphabets test, and 5 of the other 30 validate.
        rotate: Whether each class of an episode is turned by a random multiple of 90°.
        augment: Random changes to the training images, such as `{"flip": True, "crop": 0.1}`.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.

    Examples:
        >>> Omniglot("data").input_shape
        (1, 28, 28)
    """

    is_benchmark = True
    equal_by_chance = True  # Two people drew Braille's single dot on the very same pixels.

    def __init__(
        self,
        data_dir: str,
        split: Literal["characters", "alphabets"] = "characters",
        rotate: bool = True,
        augment: Augment | None = None,
        trained: Trained | None = None,
    ) -> None:
        sources = _find(Path(data_dir)) or _download(Path(data_dir) / "omniglot")
        files = [file for source in sources for file in ([source] if source.is_file() else _drawings(source))]
        store = ImageStore.cached("omniglot", file_fingerprint(files), lambda: _contents(sources))
        names = list(store.counts)
        splits = split_classes(names, 1100, 100) if split == "characters" else _split_alphabets(names)
        super().__init__(store, splits, rotate, Preprocessing(SIZE, 1, "stretch", bright_ink=True), augment, trained)


def _find(data_dir: Path) -> list[Path] | None:
    """Each part as an archive or a folder. torchvision keeps them in omniglot-py/."""
    roots = [data_dir / name for name in ("omniglot", "omniglot/omniglot-py", "omniglot-py", ".")]
    candidates = [[root / name for root in roots for name in (f"{part}.zip", part)] for part in PARTS]
    found = [next((path for path in paths if path.exists()), None) for paths in candidates]
    return [path for path in found if path] if all(found) else None


def _download(folder: Path) -> list[Path]:
    from torchvision.datasets import Omniglot as Official
    from torchvision.datasets.utils import download_url

    partial = folder / "download"  # an archive cut short must not be found as if it were whole
    try:
        partial.mkdir(parents=True, exist_ok=True)
        with file_lock(partial / "lock"):
            for part in PARTS:
                name = f"{part}.zip"
                if not (folder / name).exists():
                    download_url(f"{Official.download_url_prefix}/{name}", partial, name, Official.zips_md5[part])
                    (partial / name).rename(folder / name)
    except (OSError, RuntimeError) as error:
        raise UsageError(
            f"Omniglot isn't under data_dir, and the download failed ({error}). Put {PARTS[0]}.zip and "
            f"{PARTS[1]}.zip from https://github.com/brendenlake/omniglot/tree/master/python into {folder}, "
            "or set data_dir to the folder that holds your omniglot/."
        ) from error
    return [folder / f"{part}.zip" for part in PARTS]


def _drawings(folder: Path) -> list[Path]:
    return sorted(folder.rglob("[!.]*.png"))


def _contents(sources: list[Path]) -> Contents:
    drawings: dict[tuple[str, str], Path | zipfile.Path] = {}
    for part, source in zip(PARTS, sources, strict=True):
        try:
            files = _archived(source) if source.is_file() else _drawings(source)
        except zipfile.BadZipFile as error:
            raise UsageError(f"{source} is damaged ({error}). Replace it, or remove it to download it.") from error
        for file in files:
            *_, alphabet, character, name = Path(str(file)).parts
            drawings[f"{part}/{alphabet}/{character}", name] = file

    counts = Counter(name for name, _ in sorted(drawings))
    if len(counts) != CHARACTERS or set(counts.values()) != {DRAWINGS}:
        raise UsageError(
            f"{sources[0]} and {sources[1]} hold {len(drawings):,} images of {len(counts):,} characters, but "
            f"Omniglot has {DRAWINGS} each of {CHARACTERS:,}. Replace them with complete copies."
        )
    return Contents(dict(counts), (1, SIZE, SIZE), _decode([drawings[key] for key in sorted(drawings)]))


def _archived(archive: Path) -> list[zipfile.Path]:
    root = zipfile.Path(archive)
    return [root / name for name in root.root.namelist() if Path(name).match("[!.]*.png")]


def _decode(files: list[Path | zipfile.Path]) -> Iterator[Picture]:
    for file in files:
        try:
            with file.open("rb") as stream:
                image = Image.open(stream).convert("L")  # Pillow wouldn't filter a one-bit image when resizing it.
        except (OSError, zipfile.BadZipFile) as error:
            raise UsageError(f"{file} can't be read ({error}). Replace it with a good copy.") from error
        pixels = 255 - np.asarray(image.resize((SIZE, SIZE), Image.Resampling.LANCZOS))
        yield Picture(pixels, hash_image(image), image.width * image.height)


def _split_alphabets(names: list[str]) -> dict[Split, list[str]]:
    def alphabet(name: str) -> str:
        return name.rpartition("/")[0]

    background = [name for name in names if name.startswith(PARTS[0])]
    held_out = shuffled({alphabet(name) for name in background})[:ALPHABETS_FOR_VALIDATION]
    return {
        "train": [name for name in background if alphabet(name) not in held_out],
        "val": [name for name in background if alphabet(name) in held_out],
        "test": [name for name in names if name.startswith(PARTS[1])],
    }
