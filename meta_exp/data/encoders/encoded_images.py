"""Any data set of images, as the features of a frozen encoder."""

from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.episode import Shape
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.rows import RowTasks, digest_of


class EncodedImages(RowTasks):
    """The classes and splits of `images`, with each image as `[features]`.

    Args:
        images: A source such as `Folder(...)`.
        encoder: A timm name, a name on the Hugging Face hub, or a folder.
        device: Where the encoder computes.
        weights: Identifies the weights that a checkpoint was trained with. Any others are refused.

    Example:
        source = EncodedImages(Folder("photos", image_size=224), "facebook/dinov2-small")
    """

    def __init__(
        self, images: ImageTasks, encoder: str, device: torch.device | str = "cpu", weights: str | None = None
    ) -> None:
        if images.rotations > 1 or any(images.augment.values()):
            advice = "Add dataset.rotate=false" if images.rotations > 1 else "Leave dataset.augment out"
            raise UsageError(f"An encoder reads each image once, so images can't change in training. {advice}.")
        self.images, store = images, images.store
        model = Encoder(encoder, "images", device, weights)
        digest = digest_of(images.input_shape, store.images if store.digests is None else store.digests)
        names = np.repeat(list(store.counts), list(store.counts.values())).tolist()
        stored = {
            "preprocessing": images.preprocessing and asdict(images.preprocessing),
            "encoder": {"name": model.name, "weights": model.weights},
        }
        super().__init__(partial(self._encode, model, digest), names, images.splits, stored, (digest, model.digest))

    def check_splits(self, shapes: dict[Split, Shape]) -> None:
        self.images.check_splits(shapes)

    def _encode(self, model: Encoder, digest: str) -> torch.Tensor:
        return model.cached(self.images.store.intact_images(), digest)
