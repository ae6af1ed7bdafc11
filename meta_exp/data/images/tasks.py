"""N-way, K-shot episodes from a store of images."""

import copy
import math
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.description import Splits
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
from meta_exp.data.images.augment import Augment, augmented, changes_images, windows
from meta_exp.data.images.encoded import EncodedImages
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.images.store import ImageStore
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.samplers import Drawn
from meta_exp.data.splits import Trained
from meta_exp.data.tasks import ExampleTasks


class ImageTasks(ExampleTasks):
    """Episodes with pixels in [0, 1], and their examples in label order.

    With `rotate`, each class of an episode is turned by a multiple of 90°. Splits are by class before turning,
    so all rotations of a class stay in its split. An episode's `task` numbers its classes in the split, with
    a number for each pose. `augment` applies to the train split alone. `preprocessing` is how `meta-predict` is to
    read an image file. `where` names an image in a message, by its place in the store.
    """

    most_shuffled = math.inf  # Stored runs were scored on episodes that came from shuffling, however large the classes.
    equal_by_chance = False

    def __init__(
        self,
        store: ImageStore,
        splits: Splits,
        rotate: bool = False,
        preprocessing: Preprocessing | None = None,
        augment: Augment | None = None,
        trained: Trained | None = None,
        where: Callable[[int], str] = LabelledExamples.where,
    ) -> None:
        self.augment = augment or {}
        if self.augment.get("flip") and self.augment.get("mirror_classes"):
            raise UsageError("dataset.augment: flip would undo mirror_classes. Switch one of them off.")
        self.device = torch.device("cpu")
        self.store, self.images = store, store.images
        self.rotations = 4 if rotate else 1
        labels = np.repeat(np.array(list(store.counts), object), list(store.counts.values())).tolist()
        examples = LabelledExamples(
            {}, store.images, labels, hashes=store.hashes, equal_by_chance=self.equal_by_chance, where=where
        )
        super().__init__(examples, splits, ImageReader(preprocessing) if preprocessing else None, trained)

    def _read(self, split: Split, shape: Shape, drawn: Drawn, generator: torch.Generator) -> Episode:
        classes, indices = drawn
        poses = torch.randint(self._poses(split), classes.shape, generator=generator)

        if self.store.unchecked is not None:
            self.images = self.store.intact_images(indices)
        window = self.augment.get("window", 1) if split == "train" else 1
        # These are [tasks, ways, examples, channels, rows, columns].
        images = send(windows(self.images, indices, window, generator), self.device)
        turns = poses % self._turns(split)
        if self.rotations > 1:
            self._turn(images, turns)
        if self._poses(split) > self._turns(split):
            mirrored = self._places(poses >= self._turns(split))
            images[mirrored] = images[mirrored].flip(-1)

        def examples(pixels: Tensor) -> Examples:
            labels = torch.arange(pixels.shape[1], device=pixels.device).repeat_interleave(pixels.shape[2])
            # CUDA computes x / 255 as this product, which rounds otherwise. So every device is given the product.
            x = pixels.flatten(1, 2) * (1 / 255)
            if split == "train":
                x = augmented(x.flatten(0, 1), self.augment, generator).view(x.shape)
                if self.augment.get("turn_classes"):
                    # This comes last, because a later flip would make a quarter turn look like three quarters.
                    self._turn(x.view(pixels.shape), turns)
            return Examples(x, labels.repeat(len(classes), 1))

        support, query = images.split([shape.k_shot, shape.n_query], dim=2)
        return Episode(examples(support), examples(query), classes * self._poses(split) + poses)

    def check(self, split: Split, shape: Shape) -> None:
        super().check(split, shape)
        self._check_turns(split)

    def sizes(self, shape: Shape) -> dict[str, object]:
        return super().sizes(shape) | {"n_train_classes": len(self.splits["train"]) * self._poses("train")}

    def through_encoder(self, encoder: str, device: torch.device | str) -> TaskSource:
        if self.rotations > 1 or changes_images(self.augment):
            advice = "Add dataset.rotate=false" if self.rotations > 1 else "Leave dataset.augment out"
            raise UsageError(f"An encoder reads each image once, so images can't change in training. {advice}.")
        return EncodedImages(self, self.store, encoder, device)

    def with_whole_inputs(self) -> Self:
        whole = copy.copy(self)
        whole.augment = self.augment | {"window": 1}
        return whole

    def to(self, device: torch.device) -> "ImageTasks":
        self.device = device
        if device.type == "cuda" and self.images.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self.images = self.store.intact_images().to(device)
        return self

    def _digested(self) -> object:
        return self.store.images if self.store.hashes is None else self.store.hashes

    def _check_turns(self, split: Split) -> None:
        # Only training is refused, because weights that were trained with turn_classes may be tested on any data.
        if split == "train" and self.rotations > 1 and self.augment.get("turn_classes"):
            raise UsageError(
                "dataset.augment.turn_classes would add nothing, because dataset.rotate turns the classes already. "
                "Leave it out. To turn only the training classes, and test on upright ones, add dataset.rotate=false."
            )
        rows, columns = self.input_shape[-2:]
        if self._turns(split) > 1 and rows != columns:
            raise UsageError(
                f"Only square images can be turned, and these have {rows} rows and {columns} columns. "
                "Make them square, or switch off rotate and turn_classes."
            )

    def _places(self, chosen: Tensor) -> tuple[Tensor, ...]:
        """The indices of the chosen classes. They are found on the CPU, which would have to wait for a GPU."""
        return send(chosen.nonzero().T, self.device).unbind()

    def _turn(self, images: Tensor, turns: Tensor) -> None:
        """Turn `[tasks, ways, ...]` in place, each class by its number of quarter turns."""
        for turn in (1, 2, 3):
            turned = self._places(turns == turn)
            images[turned] = images[turned].rot90(turn, dims=(-2, -1))

    def _turns(self, split: Split) -> int:
        return 4 if split == "train" and self.augment.get("turn_classes") else self.rotations

    def _poses(self, split: Split) -> int:
        """The number of classes that one class becomes through rotating and mirroring."""
        return self._turns(split) * (2 if split == "train" and self.augment.get("mirror_classes") else 1)
