"""A trained checkpoint or a frozen encoder, and the image classifiers that it adapts into."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.config.build import build_algorithm, refuse_foreign_code
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Examples
from meta_exp.core.objective import Classification, Regression
from meta_exp.core.stored_objective import restore_objective
from meta_exp.data import restore_reader
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.images.preprocessing import Preprocessing, Unreadable
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.readers import Reader
from meta_exp.evaluation.calibration import Validated
from meta_exp.inference.image_files import Place, list_queries, list_support, warn_if_unsuited
from meta_exp.inference.network import support_rows
from meta_exp.inference.rows import RowPredictor
from meta_exp.inference.task import Task
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.origin import config_dir_of

log = logging.getLogger(__name__)
MAX_SUPPORT_PIXELS = 20_000_000  # Adapting holds the activations of the whole support set at once.
MAX_ENCODED_IMAGES = 100_000  # With an encoder, only their features are held.
PIXELS_PER_BATCH = 250_000


class _Fields(NamedTuple):
    path: str
    label: str
    confidence: float  # the estimated probability that the label is right


class Prediction(_Fields):
    """The answer for one image. It unpacks into `path, label, confidence`, and has a `familiarity` besides.

    Attributes:
        path (str): The image's file.
        label (str): The predicted class.
        confidence (float): The estimated probability that the label is right.
        familiarity: From 0 to 1. It is low for an image that is unlike the support set.

    Examples:
        >>> predictions = list(meta_exp.load("run").adapt("support").predict("query"))
        >>> path, label, confidence = predictions[0]
        >>> strangest = min(predictions, key=lambda prediction: prediction.familiarity)
    """

    familiarity: float = math.nan


def load(checkpoint: Place, *, trust: bool = False, device: str | torch.device = "cpu") -> "Model":
    """Load a trained method.

    Args:
        checkpoint: A checkpoint's file, or a run folder, which stands for its best checkpoint.
        trust: Lets the checkpoint import code from outside meta_exp, as a method or a learner of your own needs.
        device: Where the method computes.

    Examples:
        >>> model = meta_exp.load("run")
        >>> type(model.algorithm).__name__
        'MAML'
    """
    path = Path(checkpoint)
    stored = Checkpoint.load(path)
    if not trust:  # the data set isn't built, so its code needs no trust
        refuse_foreign_code([stored.config["algorithm"], stored.config["learner"]], path)
    elif config_dir := config_dir_of(path):
        sys.path.append(config_dir)
    with torch.random.fork_rng(devices=[]):  # the first weights are thrown away
        algorithm = build_algorithm(stored.config, stored.description.sizes | {"download": False})
    if not (algorithm.suits(Classification()) or algorithm.suits(Regression())):
        raise UsageError(f"{path} holds a policy, which learns from rollouts. Evaluate it with meta-train stage=test.")
    stored.load_into(algorithm)
    if stored.description.objective:
        algorithm.objective = restore_objective(stored.description.objective, trust)
    else:  # only classification has a number of ways
        algorithm.objective = Regression() if stored.config["n_way"] is None else Classification()
    reader = restore_reader(stored.description.reader) if stored.description.reader else None
    images = reader if isinstance(reader, ImageReader) else None
    return Model(
        algorithm.to(device).eval(),
        images and images.preprocessing,
        Encoder(images.encoder, "images", device, images.weights) if images and images.encoder else None,
        None if images else reader,
        None if stored.calibration is None else [Validated(**each) for each in stored.calibration],
        _validation_of(stored),
    )


def _validation_of(stored: Checkpoint) -> Validated | None:
    """The run's score for these very weights, with queries that are normalised as they are in prediction."""
    if not (best := stored.progress.get("best")) or best["step"] != stored.progress["step"]:
        return None
    score = best["other_norm"] if best["query_norm"] == "batch" and best["other_norm"] else best
    if score["mean"] is None:
        return None
    return Validated(stored.config["n_way"], stored.config["k_shot"], score["mean"], score["ci95"])


@dataclass(frozen=True)
class Model:
    """A trained method, and how its training data was read. `load` gives one.

    Attributes:
        algorithm: The method, in eval mode. `meta_exp.adapt` adapts it to tensors.
        preprocessing: How it reads image files, if it was trained on them.
        encoder: The frozen model between those images and the learner, if there is one.
        reader: How it reads texts, tables or arrays, if it was trained on them.
        calibration: The temperatures that meta-validation found. With None, confidence is a plain softmax.
        validation: The score that selected these weights.

    Examples:
        >>> model = meta_exp.load("run")  # trained on colour images of 32 pixels
        >>> classifier = model.adapt("support")
        >>> model.read(["support/cat/0.png", "support/dog/0.png"]).shape
        torch.Size([2, 3, 32, 32])
    """

    algorithm: Algorithm
    preprocessing: Preprocessing | None
    encoder: Encoder | None = None
    reader: Reader | None = None
    calibration: list[Validated] | None = None
    validation: Validated | None = None

    def read(self, files: Iterable[Place]) -> Tensor:
        """Image files as the network takes them: `[images, channels, rows, columns]` in [0, 1].

        Args:
            files: The images' paths.
        """
        if not (paths := list_queries(files)):
            raise UsageError("There are no files to read. Name at least one.")
        return _as_inputs([pixels for _, pixels in self._decode(paths, skip_unreadable=False)])

    def adapt(
        self, support: Place | Mapping[str, Iterable[Place]], *, skip_unreadable: bool = False, encoding: str = "utf-8"
    ) -> "Classifier":
        """Adapt to labelled images. The model stays as it is.

        Args:
            support: A folder of class folders, a table of paths and labels, or the files of each label.
            skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
            encoding: The encoding of a table's file.
        """
        preprocessing, listed = self._image_reader, list_support(support, encoding)
        paths = [file for files in listed.values() for file in files]
        self._refuse_too_many(len(paths))
        batches = self._batches(paths, skip_unreadable)
        inputs = {file: x for files, batch in batches for file, x in zip(files, batch, strict=True)}
        classes = {name: [file for file in files if file in inputs] for name, files in listed.items()}
        if empty := [name for name, files in classes.items() if not files]:
            raise UsageError(f"These support classes have no readable image: {name_some(empty)}. Add one to each.")
        if len(classes) < 2:
            raise UsageError(f"The support set needs two classes or more, but has only: {name_some(classes)}.")
        warn_if_unsuited(list(inputs), preprocessing)
        y = torch.tensor([label for label, files in enumerate(classes.values()) for _ in files])
        self._refuse_too_many(len(support_rows(self.algorithm, y)))
        x = torch.stack([inputs[file] for files in classes.values() for file in files])
        return Classifier(self, classes, Task(self.algorithm, Examples(x, y), self.calibration, bool(self.encoder)))

    def predict_rows(self, support: Place, query: Place, *, encoding: str = "utf-8") -> dict[str, list[Any]]:
        """Adapt to a file of texts, a table or arrays, and predict the rows of another.

        Args:
            support: The labelled examples, in the form of the training data.
            query: The examples to predict.
            encoding: The encoding of a text file.

        Returns:
            The columns that `meta-predict` writes, each as a list with one value for each query.

        Examples:
            >>> columns = meta_exp.load("pupils_run").predict_rows("known_pupils.csv", "new_pupils.csv")
            >>> len(columns["prediction"]) == len(columns["age"])
            True
        """
        if self.reader is None:
            raise UsageError("This checkpoint wasn't trained on texts, a table or arrays. For images, call adapt.")
        predictor = RowPredictor(self.algorithm, self.reader, self.calibration, Path(support), encoding)
        return predictor.predict(self.reader.read(Path(query), labelled=False, encoding=encoding))

    @property
    def _image_reader(self) -> Preprocessing:
        if self.preprocessing is None:
            way = "meta_exp.adapt(meta_exp.load(checkpoint).algorithm, x, y) adapts it to tensors"
            way = "predict_rows(support, query) reads its kind of file" if self.reader else way
            raise UsageError(f"This checkpoint wasn't trained on image files, so it can't read them. In Python, {way}.")
        return self.preprocessing

    def _refuse_too_many(self, n_images: int) -> None:
        if n_images > (
            most := MAX_ENCODED_IMAGES if self.encoder else MAX_SUPPORT_PIXELS // self._image_reader.size**2
        ):
            raise UsageError(
                f"The support set counts as {n_images:,} images, and the limit at this image size is {most:,}. "
                "Keep fewer of the largest classes."
            )

    def _batches(self, files: list[str], skip_unreadable: bool) -> Iterator[tuple[list[str], Tensor]]:
        """The readable files, a few at a time, with the learner's inputs for them."""
        images = self._decode(files, skip_unreadable)
        while batch := list(islice(images, max(1, min(64, PIXELS_PER_BATCH // self._image_reader.size**2)))):
            x = _as_inputs([pixels for _, pixels in batch])
            yield [path for path, _ in batch], self.encoder(x) if self.encoder else x

    def _decode(self, paths: list[str], skip_unreadable: bool) -> Iterator[tuple[str, np.ndarray]]:
        """After an unreadable file that isn't to be skipped, the rest are read only to name all such files at once."""
        unreadable = []
        for path, pixels in zip(paths, self._image_reader.read_all(paths), strict=True):
            if isinstance(pixels, Unreadable):
                unreadable.append(f"{path}: {pixels.reason}")
            elif skip_unreadable or not unreadable:
                yield path, pixels
        names = name_some(unreadable, 200, "\n  ")
        if unreadable and (not skip_unreadable or len(unreadable) == len(paths)):
            advice = "Replace them" + ("" if len(unreadable) == len(paths) else ", or add skip_unreadable=true")
            raise UsageError(f"Unreadable images ({len(unreadable):,}). {advice}.\n  {names}")
        if unreadable:
            log.warning("Skipped, as unreadable:\n  %s", names)


class Classifier:
    """A model after adaptation to labelled images. `Model.adapt` gives one.

    Attributes:
        classes (list[str]): The labels, in the order of the network's outputs.
        network (nn.Module): An ordinary module in eval mode, from `Model.read`'s images to scores `[images, classes]`.
        temperature (float): The confidence is the softmax of the scores after they are divided by this.

    Examples:
        >>> classifier = meta_exp.load("run").adapt("support")
        >>> classifier.classes
        ['cat', 'dog']
        >>> labels = {path: label for path, label, confidence in classifier.predict("query")}
    """

    def __init__(self, model: Model, support: dict[str, list[str]], task: Task) -> None:
        self.classes, self.support, self.temperature = list(support), support, task.temperature
        self._model, self._task = model, task

    @cached_property
    def network(self) -> nn.Module:
        """An ordinary module in eval mode, from what `Model.read` gives to class scores."""
        if encoder := self._model.encoder:
            return nn.Sequential(encoder.network(), self._task.network).to(self._task.device).eval()
        return self._task.network

    def predict(self, query: Place | Iterable[Place], *, skip_unreadable: bool = False) -> Iterator[Prediction]:
        """Label images. They are read as the iterator is consumed.

        Args:
            query: An image's path, several paths, a folder of images, or a table of paths.
            skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
        """
        for paths, x in self._model._batches(list_queries(query), skip_unreadable):
            for path, (label, confidence, familiarity) in zip(paths, self._task.classify(x), strict=True):
                prediction = Prediction(path, self.classes[label], confidence)
                prediction.familiarity = familiarity
                yield prediction


def _as_inputs(images: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(images)).contiguous() * (1 / 255)
