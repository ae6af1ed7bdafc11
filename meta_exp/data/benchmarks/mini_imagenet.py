"""mini-ImageNet (Vinyals et al., 2016), with the split of Ravi and Larochelle (2017)."""

from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.data.benchmarks.on_disk import find_benchmark, report_unless_standard
from meta_exp.data.images.augment import Augment
from meta_exp.data.images.files import DecodedFiles
from meta_exp.data.images.labels import Layout, list_table
from meta_exp.data.images.preprocessing import SUFFIXES, Preprocessing
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.listing import SPLITS, Listing, list_folder
from meta_exp.data.splits import Trained, given_splits

PREPROCESSING = Preprocessing(84, fit="stretch")


class MiniImageNet(ImageTasks):
    """mini-ImageNet, as images that are stretched to `[3, 84, 84]`. ImageNet's terms allow no automatic download.

    Args:
        data_dir: The folder that holds `mini_imagenet/`. That has train.csv, val.csv and test.csv beside `images/`,
            or it has train, val and test folders of class folders.
        skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
        augment: Random changes to the training images, such as `{"flip": True, "crop": 0.1}`.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.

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
    ) -> None:
        root, listing = _find(data_dir)
        splits = given_splits(root, *listing.names_and_splits())
        if empty := [split for split in SPLITS if not splits[split]]:
            raise UsageError(f"{root / empty[0]} holds no class folders with images. Replace it with a complete copy.")
        decoded = DecodedFiles.of(root, listing, PREPROCESSING, skip_unreadable)
        super().__init__(decoded.store, splits, False, PREPROCESSING, augment, trained, decoded.files.__getitem__)
        self.log_summary(str(root), listing.notes)
        report_unless_standard(self, "mini-ImageNet")


def _find(data_dir: str) -> tuple[Path, Listing]:
    for root in find_benchmark(data_dir, "miniimagenet"):
        if (root / "images").is_dir() and all((root / f"{split}.csv").is_file() for split in SPLITS):
            listing = Listing()
            for split in SPLITS:
                for name, files in list_table(
                    root / f"{split}.csv", layout=Layout(image_folder="images")
                ).files.items():
                    listing.add(name, files, split)
            return root, listing
        if (root / "train").is_dir() and (root / "test").is_dir():
            return root, list_folder(root, SUFFIXES)
    raise UsageError(
        f"mini-ImageNet isn't in {Path(data_dir) / 'mini_imagenet'}, and ImageNet's terms allow no automatic download. "
        "That folder needs train.csv, val.csv and test.csv beside images/, or train/, val/ and test/ with a folder "
        "for each class. Set data_dir if it is elsewhere. dataset=cifar_fs downloads by itself."
    )
