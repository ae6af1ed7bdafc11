"""Opening a run's data: its `dataset` section, through its encoder, and for a test as its checkpoint read it."""

import torch

from meta_exp.base.errors import UsageError
from meta_exp.config.build import build_source
from meta_exp.config.keys import Config
from meta_exp.core.episode import TaskSource
from meta_exp.data import Text
from meta_exp.data.encoders.encoded_images import EncodedImages
from meta_exp.data.encoders.encoder import SIDE
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.splits import Trained
from meta_exp.jobs.new_classes import source_for_test
from meta_exp.runs.checkpoint import Checkpoint

# A checkpoint has settled these.
READING_KEYS = ("features", "ignore", "categorical", "series", "length", "val_classes", "test_classes")


def open_source(config: Config, device: torch.device | str = "cpu", tested: Checkpoint | None = None) -> TaskSource:
    encoder = config["encoder"]
    offered = {"encoder": encoder, "device": device, "has_classes": config["n_way"] is not None}
    if tested and "reader" in tested.sizes:
        _refuse_other_reading(config, tested.config)
        source = build_source(config, **offered, trained=Trained(tested.sizes, tested.classes))
    elif tested:
        source = source_for_test(config, tested)
    else:
        source = build_source(config, **offered, **({"usual_size": SIDE} if encoder else {}))
    if not encoder or isinstance(source, Text):
        return source
    if not isinstance(source, ImageTasks):
        name = config["choices"]["dataset"]
        raise UsageError(f"An encoder reads texts or images, and dataset={name} has neither. Leave encoder out.")
    return EncodedImages(source, encoder, device, tested.sizes["encoder"]["weights"] if tested else None)


def _refuse_other_reading(config: Config, trained: Config) -> None:
    if config["dataset"]["_target_"] != trained["dataset"]["_target_"]:
        raise UsageError(
            f"The checkpoint reads only dataset={trained['choices']['dataset']}. Name another dataset.path."
        )
    now, before = config["dataset"], trained["dataset"]
    changed = [key for key in READING_KEYS if now.get(key) != before.get(key)]
    if changed := changed + ["group"] * (bool(now.get("group")) != bool(before.get("group"))):
        raise UsageError(
            f"dataset.{changed[0]}: a test reads its data as the checkpoint's was read. Leave the key out."
        )
