"""Scoring a checkpoint on a folder of images that it wasn't trained on."""

import logging
from dataclasses import fields, replace
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.config.build import build_source
from meta_exp.config.keys import Config
from meta_exp.core.episode import TaskSource
from meta_exp.data.images.files import given_splits
from meta_exp.data.images.folder import checked_levels, decode_visibly
from meta_exp.data.images.labels import Layout, list_images
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.listing import Listing
from meta_exp.data.splits import USUAL_WAYS
from meta_exp.runs.checkpoint import Checkpoint

log = logging.getLogger(__name__)
SPLIT_SIZES = ("val_classes", "test_classes")


def source_for_test(config: Config, checkpoint: Checkpoint) -> TaskSource:
    """The test split of the config's data. A folder that can't be split for training is all test classes."""
    options, stored = config["dataset"], checkpoint.sizes.get("preprocessing")
    if options["_target_"] != "meta_exp.data.Folder" or not stored:
        return build_source(config)
    root = Path(options["path"])
    layout = Layout(**{field.name: options[field.name] for field in fields(Layout)})
    listing = list_images(root, options["encoding"], layout=layout, legacy=options["legacy"])
    reader = Preprocessing(**stored)
    if not (names := _test_only_classes(listing, options, checkpoint)):
        source = build_source(config)
        if not reader.bright_ink:
            return source
        names = source.class_names()["test"]  # A folder can't be told to invert drawings, as this network needs.

    reader = replace(
        reader,
        size=options["image_size"] or reader.size,
        levels=checked_levels(options["levels"]),
        **{key: options[key] for key in ("channels", "fit", "background")},
    )
    decoded = decode_visibly(root, listing, reader, options["legacy"])
    if decoded.unreadable:
        files = name_some(decoded.unreadable, 10, "\n  ")
        if not options["skip_unreadable"]:
            raise UsageError(f"Unreadable images. Replace them, or add dataset.skip_unreadable=true.\n  {files}")
        log.warning("Skipped, as unreadable:\n  %s", files)
    names = [name for name in names if decoded.store.counts[name] >= options["min_images"]]
    log.info("\n  ".join([f"{root} is tested on {len(names)} classes: {name_some(names)}", *decoded.notes]))
    return ImageTasks(decoded.store, {"train": [], "val": [], "test": names}, preprocessing=reader)


def _test_only_classes(listing: Listing, options: Config, checkpoint: Checkpoint) -> list[str] | None:
    """None if the folder is split as for training, which keeps the score comparable with a run that trained on it."""
    if listing.splits and not options["resplit"]:
        given = given_splits(listing, Path(options["path"]), " Add dataset.resplit=true to pool them.")
        return None if given["train"] else given["test"]
    names = sorted(listing.files)
    if options["test_classes"] == len(names):
        return names
    is_training_data = {name for split in checkpoint.classes.values() for name in split} <= {*names}  # or unknown
    is_divided_otherwise = any(options[key] != checkpoint.config["dataset"].get(key) for key in SPLIT_SIZES)
    return None if is_training_data or is_divided_otherwise or len(names) >= 3 * USUAL_WAYS else names
