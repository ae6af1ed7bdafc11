"""A model that needs no checkpoint: the nearest class mean, on a frozen encoder's features."""

from pathlib import Path

import torch
from torch import Tensor, nn

from meta_exp.algorithms import ProtoNet
from meta_exp.base.errors import UsageError
from meta_exp.core.learner import Params
from meta_exp.data.encoders.encoder import SIDE
from meta_exp.data.images.labels import LABEL_NAMES, PATH_NAMES, has_pictures, image_paths
from meta_exp.data.images.preprocessing import SUFFIXES, Preprocessing
from meta_exp.data.images.reader import ImageReader, image_column
from meta_exp.data.readers import Reader
from meta_exp.data.tables.table import read_table
from meta_exp.data.text_files import TextReader
from meta_exp.evaluation.calibration import POWER_OF_SHOTS
from meta_exp.inference.model import Model
from meta_exp.inference.options import Options

# With one shot, the temperature is this share of the variance of the support set's features, which have unit length.
# An encoder that spreads classes widely doesn't spread each one's examples as much, so the variance counts up to a
# limit. Both numbers were chosen on validation classes, with ResNet-18, DINOv2-S and MiniLM.
SHARE, MOST_VARIANCE = 0.25, 0.4


class NearestMean(ProtoNet):
    """It has no weights. Its scores have a first temperature, as one shot leaves no example to fit another on."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(nn.Linear(1, 1), n_outputs=2)  # A metric-based method removes this head, which leaves nothing.
        self.share = nn.Buffer(torch.tensor(SHARE, device=device))

    def remember(self, features: Tensor, members: Tensor) -> Params:
        # A query's variance around the mean of k examples is in proportion to 1 + 1 / k.
        noise = (1 + 1 / members.sum(dim=1).min()) / 2
        variance = features.var(dim=0).sum().clamp(1e-6, MOST_VARIANCE) * noise**POWER_OF_SHOTS
        return super().remember(features, members) | {"temperature": self.share * variance}

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        return super().compare(features, memory) / memory["temperature"]


def frozen_model(options: Options, device: torch.device) -> Model:
    """The support set tells whether the encoder is to read images or texts, as some can read both."""
    if not options.support.exists():
        raise UsageError(f"{options.support} doesn't exist. Name a folder of class folders, or a table with labels.")
    reader: Reader = TextReader(encoder=options.encoder)
    if options.support.is_dir() or _lists_images(options.support, options.encoding, options.support_sheet):
        reader = ImageReader(Preprocessing(SIDE, fit="stretch"), options.encoder)
    return Model(NearestMean(device).eval(), reader, calibration=[])


def _lists_images(file: Path, encoding: str, sheet: str | None) -> bool:
    if has_pictures(file):
        return True
    expected = PATH_NAMES + LABEL_NAMES
    table = read_table(file, encoding, "encoding", sheet=sheet, sheet_key="support_sheet", expected=expected)
    names = table.cells[column].drop_nulls().head(20).to_list() if (column := image_column(table)) else []
    return any(path.lower().endswith(SUFFIXES) for path in image_paths(file, names, None, []))
