"""N-way, K-shot episodes from a store of images."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import asdict

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
from meta_exp.core.objective import Classification
from meta_exp.data.images.augment import Augment, augmented
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.store import ImageStore
from meta_exp.data.samplers import ClassSampler


class ImageTasks(TaskSource):
    """Episodes with pixels in [0, 1], and their examples in label order.

    With `rotate`, each class of an episode is turned by a multiple of 90°. Splits are by class before turning,
    so all rotations of a class stay in its split. An episode's `task` numbers its classes in the split, with
    a number for each pose. `augment` applies to the train split alone. `preprocessing` is how `meta-predict` is to
    read an image file.
    """

    objective = Classification()
    too_few_advice = ""

    def __init__(
        self,
        store: ImageStore,
        splits: dict[Split, list[str]],
        rotate: bool = False,
        preprocessing: Preprocessing | None = None,
        augment: Augment | None = None,
    ) -> None:
        self.preprocessing = preprocessing
        self.augment = augment or {}
        if self.augment.get("flip") and self.augment.get("mirror_classes"):
            raise UsageError("dataset.augment: flip would undo mirror_classes. Switch one of them off.")
        self.device = torch.device("cpu")
        self.store, self.images = store, store.images
        self.input_shape = tuple(store.images.shape[1:])
        self.splits = splits
        self.rotations = 4 if rotate else 1
        # Stored runs were scored on episodes that came from shuffling, however large the classes.
        self.sampler = ClassSampler(store.counts, splits, most_shuffled=math.inf)
        self.starts, self.counts = self.sampler.starts, self.sampler.counts

    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        self.check_splits({split: shape})
        classes, indices = self.sampler.draw(split, shape, n_tasks, generator)
        poses = torch.randint(self._poses(split), classes.shape, generator=generator)

        if self.store.unchecked is not None:
            self.images = self.store.intact_images(indices)
        # These are [tasks, ways, examples, channels, rows, columns].
        images = send(self.images[send(indices, self.images.device)], self.device)
        turns = poses % self._turns(split)
        if self.rotations > 1:
            self._turn(images, turns)
        if self._poses(split) > self._turns(split):
            mirrored = self._places(poses >= self._turns(split))
            images[mirrored] = images[mirrored].flip(-1)

        def examples(pixels: Tensor) -> Examples:
            labels = torch.arange(pixels.shape[1], device=pixels.device).repeat_interleave(pixels.shape[2])
            # A product rounds alike on every device; CUDA would replace a division with one.
            x = pixels.flatten(1, 2) * (1 / 255)
            if split == "train":
                x = augmented(x.flatten(0, 1), self.augment, generator).view(x.shape)
                if self.augment.get("turn_classes"):
                    # This comes last, because a later flip would make a quarter turn look like three quarters.
                    self._turn(x.view(pixels.shape), turns)
            return Examples(x, labels.repeat(n_tasks, 1))

        support, query = images.split([shape.k_shot, shape.n_query], dim=2)
        return Episode(examples(support), examples(query), classes * self._poses(split) + poses)

    def check(self, split: Split, shape: Shape) -> None:
        super().check(split, shape)
        self._check_turns(split)
        prefix = "train_" if split == "train" else ""
        counts = self.counts[split]
        if problem := self.too_few_classes(split, shape):
            raise UsageError(problem)
        if shape.k_shot + shape.n_query > counts.min():
            raise UsageError(
                f"{prefix}k_shot={shape.k_shot} and {prefix}n_query={shape.n_query} need "
                f"{shape.k_shot + shape.n_query} images of a class, but the {split} split has a class of "
                f"{counts.min()}. Their sum can be at most {counts.min()}."
            )

    def too_few_classes(self, split: Split, shape: Shape) -> str | None:
        key, n = "train_n_way" if split == "train" else "n_way", len(self.splits[split])
        if (shape.n_way or 0) <= n:
            return None
        return f"{key}={shape.n_way}, but the {split} split has {n} classes. Use at most {n}{self.too_few_advice}."

    def sizes(self, shape: Shape) -> dict[str, object]:
        return {
            **super().sizes(shape),
            "n_train_classes": len(self.splits["train"]) * self._poses("train"),
            "preprocessing": self.preprocessing and asdict(self.preprocessing),
        }

    def class_names(self) -> dict[Split, list[str]]:
        return self.splits

    def to(self, device: torch.device) -> "ImageTasks":
        self.device = device
        if device.type == "cuda" and self.images.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self.images = self.store.intact_images().to(device)
        return self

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


def shuffled(names: Iterable[str]) -> list[str]:
    """A fixed pseudo-random order, which depends on the names alone and on no library's generator."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def split_classes(names: Iterable[str], n_train: int, n_val: int) -> dict[Split, list[str]]:
    order = shuffled(names)
    return {"train": order[:n_train], "val": order[n_train : n_train + n_val], "test": order[n_train + n_val :]}
