"""Any data set of images, as the features of a frozen encoder."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from meta_exp.core.episode import TaskSource
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.hashes import digest_of
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.images.store import ImageStore
from meta_exp.data.tasks import ExampleTasks


class EncodedImages(ExampleTasks):
    """The classes and splits of `images`, with each image of their `store` as `[features]`."""

    def __init__(self, images: ExampleTasks, store: ImageStore, encoder: str, device: torch.device | str) -> None:
        reader, trained = images.reader, images.trained
        self.store, self.model = (
            store,
            Encoder(encoder, "images", device, trained.weights_of(encoder) if trained else None),
        )
        self.pixels_digest = digest_of(images.input_shape, store.images if store.digests is None else store.digests)
        self.few_classes_advice = images.few_classes_advice
        if isinstance(reader, ImageReader):
            reader = replace(reader, encoder=self.model.name, weights=self.model.weights)
        super().__init__(images.examples, images.splits, reader, trained)

    @cached_property
    def inputs(self) -> Tensor:
        return self.model.cached(self.store.intact_images(), self.pixels_digest)

    def through_encoder(self, encoder: str, device: torch.device | str) -> TaskSource:
        return self if encoder == self.model.name else super().through_encoder(encoder, device)

    def _digested(self) -> object:
        return self.pixels_digest, self.model.digest
