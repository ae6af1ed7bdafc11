"""CIFAR-FS (Bertinetto et al., 2019): CIFAR-100's classes (Krizhevsky, 2009), split 64 / 16 / 20."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from meta_exp.base.errors import UsageError
from meta_exp.base.locks import file_lock
from meta_exp.base.names import name_some
from meta_exp.base.ranges import Split
from meta_exp.data.benchmarks.on_disk import find_benchmark, report_unless_standard
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.files import DecodedFiles
from meta_exp.data.images.preprocessing import SUFFIXES, Picture, Preprocessing, hash_image
from meta_exp.data.images.store import Contents, ImageStore, file_fingerprint
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.listing import Listing, find_files
from meta_exp.data.splits import Trained

VAL = (
    *("beaver", "beetle", "butterfly", "camel", "cattle", "crab", "crocodile", "flatfish", "lamp", "maple_tree"),
    *("motorcycle", "otter", "sea", "shark", "television", "tractor"),
)
TEST = (
    *("baby", "bed", "bicycle", "chimpanzee", "fox", "leopard", "man", "pickup_truck", "plain", "poppy", "rocket"),
    *("rose", "snail", "sweet_pepper", "table", "telephone", "wardrobe", "whale", "woman", "worm"),
)
PREPROCESSING = Preprocessing(32)
ARCHIVE = "cifar-100-python"  # torchvision's folder


class CifarFS(ImageTasks):
    """CIFAR-100's classes, split 64 / 16 / 20, as images `[3, 32, 32]`. Its own train and test sets are pooled.

    Args:
        data_dir: The folder that holds CIFAR-100, as class folders or as torchvision's archive. If it has neither,
            torchvision downloads the archive there.
        skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
        augment: Random changes to the training images, such as `{"flip": True, "crop": 0.1}`.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.

    Examples:
        >>> source = CifarFS("data", augment={"flip": True})
        >>> [len(names) for names in source.class_names().values()]
        [64, 16, 20]
    """

    is_benchmark = True

    def __init__(
        self,
        data_dir: str,
        skip_unreadable: bool = False,
        augment: Augment | None = None,
        trained: Trained | None = None,
    ) -> None:
        roots = find_benchmark(data_dir, "cifarfs", "cifar100", "cifar100dataset")
        with_folders = [root for root in roots if _has_class_folders(root, nested=root != Path(data_dir))]
        with_archive = [root for root in roots if any(root.glob(f"{ARCHIVE}*"))]
        root = next(iter(with_folders + with_archive), Path(data_dir) / "cifar_fs")
        listing = _list_classes(root) if with_folders else Listing()
        if with_folders:
            decoded = DecodedFiles.of(root, listing, PREPROCESSING, skip_unreadable)
        else:
            store = _through_torchvision(root)
            decoded = DecodedFiles(
                store, [f"{name} {n + 1}" for name, count in store.counts.items() for n in range(count)]
            )
        splits = _split(list(decoded.store.counts), root)
        super().__init__(decoded.store, splits, False, PREPROCESSING, augment, trained, decoded.files.__getitem__)
        self.log_summary(str(root), listing.notes)
        report_unless_standard(self, "CIFAR-FS")


def _has_class_folders(root: Path, nested: bool) -> bool:
    """Without `nested`, only the usual places count: `data_dir` holds other data sets too."""
    patterns = ["**/aquarium_fish"] if nested else ["aquarium_fish", "train/aquarium_fish"]
    return any(path.is_dir() for pattern in patterns for path in root.glob(pattern))


def _list_classes(root: Path) -> Listing:
    folders, notes = find_files(root, SUFFIXES)
    listing = Listing(notes=notes)
    for parts, files in folders.items():
        if parts:
            listing.add(parts[-1], files)
    _split(list(listing.files), root)  # a quick refusal, before any decoding
    return listing


def _split(names: list[str], root: Path) -> dict[Split, list[str]]:
    missing = [name for name in (*VAL, *TEST) if name not in names]
    if missing or len(names) != 100:
        without = f", without {name_some(missing)}" if missing else ""
        raise UsageError(f"{root} has {len(names)} classes{without}. It must hold CIFAR-100's 100, and no others.")
    return {"train": sorted({*names} - {*VAL, *TEST}), "val": list(VAL), "test": list(TEST)}


def _through_torchvision(root: Path) -> ImageStore:
    files = [root / ARCHIVE / name for name in ("train", "test", "meta")]
    if not all(file.is_file() for file in files):
        _read_archive(root, download=True)
    return ImageStore.cached("cifar100", file_fingerprint(files), partial(_read_archive, root, download=False))


def _read_archive(root: Path, download: bool) -> Contents:
    """torchvision compares each file with the official one's checksum before it unpickles it."""
    from torchvision.datasets import CIFAR100

    try:
        if download:
            root.mkdir(parents=True, exist_ok=True)
            with file_lock(root / ".download.lock"):
                CIFAR100(root, download=True)
        parts = [CIFAR100(root, train=train) for train in (True, False)]
    except (OSError, RuntimeError) as error:
        cause = f"isn't under data_dir, and the download failed ({error})" if download else "is damaged"
        raise UsageError(
            f"CIFAR-100 {cause}. Unpack {CIFAR100.url} into {root}, put its class folders there, "
            "or set data_dir to the folder that holds your cifar_fs/."
        ) from error
    pixels = np.concatenate([part.data for part in parts])
    labels = np.concatenate([part.targets for part in parts])
    counts = dict(zip(parts[0].classes, np.bincount(labels).tolist(), strict=True))
    images = (pixels[row] for row in np.argsort(labels, kind="stable"))
    pictures = (Picture(image.transpose(2, 0, 1), hash_image(Image.fromarray(image)), 32 * 32) for image in images)
    return Contents(counts, PREPROCESSING.shape, pictures)
