"""Tasks from several data sets."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, Split
from meta_exp.core.description import ClassContents, Description, Splits
from meta_exp.core.episode import Episode, Examples, Shape, TaskSource
from meta_exp.core.inputs import concatenate
from meta_exp.core.objective import Classification
from meta_exp.core.protocol import KnowsClassSizes, Plan, Rules, plan_task
from meta_exp.core.tasks import evaluation_generators
from meta_exp.data.hashes import digest_of
from meta_exp.data.listing import SPLITS
from meta_exp.data.tasks import ExampleTasks


class Mixture(KnowsClassSizes):
    """Each task has the classes of one data set, and every data set is equally likely. Each is scored apart, too.

    Images are resized to the largest data set's size, and grey ones get three channels if any data set has colour.
    Other inputs must have one shape.

    Args:
        of: The data sets by name. In a config it is a list of choices of `dataset`, each of which may come with keys
            of its own, as in `[omniglot, {dataset: folder, path: photos}]`.
        held_out: The names of those that are tested, but neither trained nor validated on.
        image_size: The side to which images are resized instead.
        input_shape: The shape that existing weights need. A run supplies it.

    Examples:
        >>> source = meta_exp.data.Mixture({"glyphs": Glyphs()}, image_size=16)
        >>> training_tasks(source, Shape(5, 1, 2), n_tasks=4, seed=0, step=0).support.x.shape
        torch.Size([4, 5, 1, 16, 16])
    """

    objective = Classification()

    def __init__(
        self,
        of: list[str | dict[str, Any]] | dict[str, Any],
        held_out: Sequence[str] = (),
        image_size: Count | None = None,
        input_shape: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(of, dict):
            raise UsageError("Mixture takes a dictionary of task sources by name. Only a config may list names.")
        if unknown := [name for name in held_out if name not in of]:
            raise UsageError(f"dataset.held_out: {unknown[0]} isn't in dataset.of, which has {', '.join(of)}.")
        for name, part in of.items():
            if not isinstance(part, ExampleTasks) or part.targets is not None or not part.input_shape:
                raise UsageError(
                    f"dataset.of: {name} can't be mixed. A mixture takes images, features or rows whose tasks are "
                    "draws of classes, and no groups, tokens or generated tasks."
                )
        self.parts: dict[str, ExampleTasks] = dict(of)
        self.trained = [name for name in of if name not in held_out]
        if not self.trained:
            raise UsageError("dataset.of needs a data set that isn't held out, as in 'dataset.of=[omniglot,cifar_fs]'.")
        self.largest = max(self.trained, key=lambda name: self.parts[name].input_shape[1:])
        self.input_shape = self._common_shape(image_size, input_shape and tuple(input_shape))

    @cached_property
    def data_digest(self) -> str:  # type: ignore[override]
        return digest_of(self.trained, self.input_shape, [part.data_digest for part in self.parts.values()])

    def sample(self, split: Split, shape: Shape, n_tasks: int, generator: torch.Generator) -> Episode:
        names = self._draw_names(split, n_tasks, generator)
        drawn = {name: self.parts[name].sample(split, shape, names.count(name), generator) for name in sorted({*names})}
        return concatenate([self._unified(name, split, episodes) for name, episodes in drawn.items()])

    def plan(self, split: Split, rules: Rules, generator: torch.Generator) -> Plan:
        (name,) = self._draw_names(split, 1, generator)
        own = plan_task(self.parts[name], split, rules, generator)
        return own._replace(read=lambda: self._unified(name, split, own.read()))

    def task_datasets(self, split: Split, n_tasks: int) -> list[str]:
        return [self._draw_names(split, 1, each)[0] for each in evaluation_generators(split, range(n_tasks))]

    def check(self, split: Split, shape: Shape) -> None:
        for name in self._names(split):
            self.parts[name].check(split, shape)

    def check_splits(self, shapes: dict[Split, Shape]) -> None:
        for name, part in self.parts.items():
            try:
                part.check_splits({split: shape for split, shape in shapes.items() if name in self._names(split)})
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None

    def sizes(self, shape: Shape) -> dict[str, object]:
        each = [self.parts[name].sizes(shape) for name in self.trained]
        sizes = each[0] | {
            "input_shape": self.input_shape,
            "n_train_classes": sum(self._class_counts["train"].values()),
        }
        if means := [mean for own in each if isinstance(mean := own.get("input_mean"), Tensor)]:
            sizes["input_mean"] = torch.stack(means).mean(dim=0)
        return sizes

    def class_names(self) -> Splits:
        return {
            split: [each for name in self._names(split) for each in self.parts[name].splits[split]] for split in SPLITS
        }

    def describe_data(self, shape: Shape) -> Description:
        """New examples are read as those of the largest data set were."""
        reader = self.parts[self.largest].reader
        stored = reader.stored() if reader else None
        if stored and len(self.input_shape) == 3 and "preprocessing" in stored:
            stored["preprocessing"] |= {"channels": self.input_shape[0], "size": self.input_shape[1]}
        return replace(super().describe_data(shape), reader=stored, contents=self._seen(), digest=self.data_digest)

    def with_whole_inputs(self) -> Self:
        whole = copy.copy(self)
        whole.parts = {name: part.with_whole_inputs() for name, part in self.parts.items()}
        return whole

    def for_baseline(self) -> TaskSource | None:
        return None if all(part.is_benchmark for part in self.parts.values()) else self

    def to(self, device: torch.device) -> "Mixture":
        for part in self.parts.values():
            part.to(device)
        return self

    def _names(self, split: Split) -> list[str]:
        return list(self.parts) if split == "test" else self.trained

    def _draw_names(self, split: Split, n_tasks: int, generator: torch.Generator) -> list[str]:
        names = self._names(split)
        return [names[place] for place in torch.randint(len(names), (n_tasks,), generator=generator).tolist()]

    @cached_property
    def _class_counts(self) -> dict[Split, dict[str, int]]:
        """In training, each pose of a class counts as a class."""
        counts = {split: {name: len(self.parts[name].splits[split]) for name in self._names(split)} for split in SPLITS}
        poses: dict[str, Any] = {
            name: self.parts[name].sizes(Shape(1, 1, 1))["n_train_classes"] for name in self.trained
        }
        return counts | {"train": poses}

    def _unified(self, name: str, split: Split, episodes: Episode) -> Episode:
        """With the mixture's input shape, and with ids that go on from those of the data sets before."""
        counts = self._class_counts[split]
        first = sum(list(counts.values())[: list(counts).index(name)])
        ids = episodes.task // (1 if split == "train" else getattr(self.parts[name], "rotations", 1))
        support, query = (Examples(self._resized(x), y) for x, y in episodes[:2])
        return Episode(support, query, first + ids)

    def _resized(self, x: Tensor) -> Tensor:
        if x.shape[2:] == self.input_shape:
            return x
        images = x.flatten(0, 1) if x.shape[2] == self.input_shape[0] else x.flatten(0, 1).mean(dim=1, keepdim=True)
        images = F.interpolate(images, self.input_shape[1:], mode="bilinear", antialias=True)
        return images.expand(-1, *self.input_shape).contiguous().unflatten(0, x.shape[:2])

    def _common_shape(self, image_size: int | None, needed: Sequence[int] | None) -> tuple[int, ...]:
        shapes = {name: part.input_shape for name, part in self.parts.items()}
        if all(len(shape) == 3 and shape[0] in (1, 3) for shape in shapes.values()):
            own = max(shapes[name][0] for name in self.trained), *shapes[self.largest][1:]
            channels, *sides = needed if needed and len(needed) == 3 else own
            return channels, *([image_size] * 2 if image_size else sides)
        if len({*shapes.values()}) > 1:
            listed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            raise UsageError(f"dataset.of: only images can be brought to one shape, and these inputs have {listed}.")
        if image_size:
            raise UsageError("dataset.image_size: the learner's inputs aren't images. Leave the key out.")
        return shapes[self.largest]

    def _seen(self) -> ClassContents | None:
        """A sample of the classes that the weights see, by which a later test recognises them."""
        parts = [self.parts[name] for name in self.trained]
        found = [own.sample({*p.splits["train"], *p.splits["val"]}) for p in parts if (own := p.class_contents())]
        if not found:
            return None
        tensors = concatenate([(each.hashes, each.counts, each.sizes) for each in found])
        names = [name for each in found for name in each.names]
        return ClassContents(names, tensors[0], tensors[1], tensors[2], max(each.fewest_shared for each in found))
