"""mini-ImageNet (Vinyals et al., 2016), with the split of Ravi and Larochelle (2017)."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from meta_exp.base import findings
from meta_exp.base.cache import cache_folder
from meta_exp.base.errors import UsageError
from meta_exp.base.locks import file_lock
from meta_exp.base.ranges import Split
from meta_exp.data.benchmarks.on_disk import find_benchmark, report_unless_standard
from meta_exp.data.hub_data import PARQUET, HubData
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.files import DecodedFiles
from meta_exp.data.images.labels import Layout, list_pictures, list_table
from meta_exp.data.images.preprocessing import SUFFIXES, Preprocessing
from meta_exp.data.images.store import file_fingerprint
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.listing import SPLITS, Listing, list_folder, visible_entries
from meta_exp.data.splits import Trained, given_splits

PREPROCESSING = Preprocessing(84, fit="stretch")
WORDNET_IDS: dict[Split, str] = {
    "train": """
        n01532829 n01558993 n01704323 n01749939 n01770081 n01843383 n01910747 n02074367 n02089867 n02091831 n02101006
        n02105505 n02108089 n02108551 n02108915 n02111277 n02113712 n02120079 n02165456 n02457408 n02606052 n02687172
        n02747177 n02795169 n02823428 n02966193 n03017168 n03047690 n03062245 n03207743 n03220513 n03337140 n03347037
        n03400231 n03476684 n03527444 n03676483 n03838899 n03854065 n03888605 n03908618 n03924679 n03998194 n04067472
        n04243546 n04251144 n04258138 n04275548 n04296562 n04389033 n04435653 n04443257 n04509417 n04515003 n04596742
        n04604644 n04612504 n06794110 n07584110 n07697537 n07747607 n09246464 n13054560 n13133613
    """,
    "val": """
        n01855672 n02091244 n02114548 n02138441 n02174001 n02950826 n02971356 n02981792 n03075370 n03417042 n03535780
        n03584254 n03770439 n03773504 n03980874 n09256479
    """,
    "test": """
        n01930112 n01981276 n02099601 n02110063 n02110341 n02116738 n02129165 n02219486 n02443484 n02871525 n03127925
        n03146219 n03272010 n03544143 n03775546 n04146614 n04149813 n04418357 n04522168 n07613480
    """,
}
STANDARD = {split: names.split() for split, names in WORDNET_IDS.items()}
LAYOUTS = "train.csv, val.csv and test.csv beside images/, or train/, val/ and test/ with a folder for each class"


class MiniImageNet(ImageTasks):
    """mini-ImageNet, as images that are stretched to `[3, 84, 84]`. ImageNet's terms allow no automatic download.

    Args:
        data_dir: The folder that holds `mini_imagenet/`. That has train.csv, val.csv and test.csv beside `images/`,
            or it has train, val and test folders of class folders.
        skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
        augment: Random changes to the training images, such as `{"flip": True, "crop": 0.1}`.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.
        path: Another place to read it from: a zip or tar archive of such a folder, or a Hugging Face data set.

    Examples:
        >>> MiniImageNet("data").input_shape
        (3, 84, 84)
    """

    is_benchmark = True

    def __init__(
        self,
        data_dir: str,
        skip_unreadable: bool = False,
        augment: Augment | None = None,
        trained: Trained | None = None,
        path: str | None = None,
    ) -> None:
        root, listing = _open(Path(path)) if path else _find(data_dir)
        # Some copies put every class in each split, for ordinary classification.
        is_by_picture = listing.splits.get("train") == {name for names in STANDARD.values() for name in names}
        splits = dict(STANDARD) if is_by_picture else given_splits(root, *listing.names_and_splits())
        if empty := [split for split in SPLITS if not splits[split]]:
            raise UsageError(f"{root / empty[0]} holds no class folders with images. Replace it with a complete copy.")
        decoded = DecodedFiles.of(root, listing, PREPROCESSING, skip_unreadable)
        super().__init__(decoded.store, splits, False, PREPROCESSING, augment, trained, decoded.files.__getitem__)
        self.log_summary(str(root), listing.notes)
        report_unless_standard(self, "mini-ImageNet")
        if strangers := [(name, split) for split in SPLITS for name in splits[split] if name not in STANDARD[split]]:
            findings.report(
                findings.Kind.UNUSUAL_DATA,
                f"{len(strangers)} classes of this copy, such as {strangers[0][0]} in {strangers[0][1]}, don't have "
                "the WordNet ID of a class of that split in Ravi and Larochelle's lists. It may be another split.",
            )


def _find(data_dir: str) -> tuple[Path, Listing]:
    for root in find_benchmark(data_dir, "miniimagenet"):
        if listing := _list(root):
            return root, listing
    raise UsageError(
        f"mini-ImageNet isn't in {Path(data_dir) / 'mini_imagenet'}, and ImageNet's terms allow no automatic download. "
        f"That folder needs {LAYOUTS}. Once you have accepted the terms, you can also name an archive or a data set "
        "on the Hugging Face hub as dataset.path. dataset=cifar_fs downloads by itself."
    )


def _open(path: Path) -> tuple[Path, Listing]:
    if path.is_file() and path.suffix not in PARQUET:
        root = _unpacked(path)
        while not (listing := _list(root)):
            folders = [entry for entry in visible_entries(root) if entry.is_dir()]
            if len(folders) != 1:
                raise UsageError(f"dataset.path: {path} must hold {LAYOUTS}.")
            root = Path(folders[0])
        return root, listing
    if any(path.name.endswith(tuple(suffixes)) for _, suffixes, _ in shutil.get_unpack_formats()) and not path.exists():
        raise UsageError(f"dataset.path: there is no archive {path}.")
    return path, _list(path) or list_pictures(HubData.load(str(path)), Layout())


def _list(root: Path) -> Listing | None:
    if (root / "images").is_dir() and all((root / f"{split}.csv").is_file() for split in SPLITS):
        listing = Listing()
        for split in SPLITS:
            for name, files in list_table(root / f"{split}.csv", layout=Layout(image_folder="images")).files.items():
                listing.add(name, files, split)
        return listing
    has_classes = all(any(path.is_dir() for path in root.glob(f"{split}/*")) for split in ("train", "test"))
    return list_folder(root, SUFFIXES) if has_classes else None


def _unpacked(archive: Path) -> Path:
    """The archive's contents in the cache. A killed run leaves nothing under the folder's name."""
    folder = cache_folder() / f"unpacked-{file_fingerprint([archive])[:16]}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if not folder.exists():
            try:
                # The filter keeps a tar file's members inside the folder, which a zip file's always are.
                options: Any = {} if archive.suffix == ".zip" else {"filter": "data"}
                shutil.unpack_archive(archive, Path(scratch, "contents"), **options)
                Path(scratch, "contents").rename(folder)
            except Exception as error:  # Each kind of compression has errors of its own.
                raise UsageError(f"dataset.path: {archive} can't be unpacked into {folder.parent}: {error}") from error
    return folder
