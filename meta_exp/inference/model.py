"""A trained checkpoint or a frozen encoder, and the image classifiers that it adapts into."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.config.build import build_algorithm, refuse_foreign_code
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.objective import Classification, Regression
from meta_exp.core.stored_objective import restore_objective
from meta_exp.data import restore_reader
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.readers import LabelledExamples, Reader
from meta_exp.evaluation.calibration import Validated
from meta_exp.inference.network import device_of
from meta_exp.inference.predictor import Predictor
from meta_exp.inference.task import Task
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.origin import config_dir_of

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Prediction:
    """The answer for one image.

    Attributes:
        path: The image's file.
        label: The predicted class.
        confidence: The estimated probability that the label is right.
        familiarity: From 0 to 1. It is low for an image that is unlike the support set.

    Examples:
        >>> predictions = list(meta_exp.load("run").adapt("support").predict("query"))
        >>> strangest = min(predictions, key=lambda prediction: prediction.familiarity)
    """

    path: str
    label: str
    confidence: float
    familiarity: float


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
    return Model(
        algorithm.to(device).eval(),
        restore_reader(stored.description.reader) if stored.description.reader else None,
        None if stored.calibration is None else [Validated(**each) for each in stored.calibration],
        _validation_of(stored),
    )


def _validation_of(stored: Checkpoint) -> Validated | None:
    """The run's score for these very weights, with queries that are normalised as they are in prediction."""
    if not (best := stored.progress.get("best")) or best["step"] != stored.progress["step"]:
        return None
    score = best["other_norm"] if best["query_norm"] == "batch" and best["other_norm"] else best
    if score["mean"] is None or stored.config["protocol"]:  # A protocol's tasks are unlike the user's.
        return None
    return Validated(stored.config["n_way"], stored.config["k_shot"], score["mean"], score["ci95"])


@dataclass(frozen=True)
class Model:
    """A trained method, and how its training data was read. `load` gives one.

    Attributes:
        algorithm: The method, in eval mode. `meta_exp.adapt` adapts it to tensors.
        reader: How it reads files of images, texts, tables or arrays, if it was trained on them.
        calibration: The temperatures that meta-validation found. With None, confidence is a plain softmax.
        validation: The score that selected these weights.

    Examples:
        >>> model = meta_exp.load("run")  # trained on colour images of 32 pixels
        >>> classifier = model.adapt("support")
        >>> model.read(["support/cat/0.png", "support/dog/0.png"]).shape
        torch.Size([2, 3, 32, 32])
    """

    algorithm: Algorithm
    reader: Reader | None = None
    calibration: list[Validated] | None = None
    validation: Validated | None = None

    @property
    def preprocessing(self) -> Preprocessing | None:
        """How it reads image files, if it was trained on them."""
        return self.reader.preprocessing if isinstance(self.reader, ImageReader) else None

    @cached_property
    def encoder(self) -> Encoder | None:
        """The frozen model between those images and the learner, if there is one."""
        if isinstance(self.reader, ImageReader) and self.reader.encoder:
            return Encoder(self.reader.encoder, "images", device_of(self.algorithm), self.reader.weights)
        return None

    def read(self, files: Iterable[Place]) -> Tensor:
        """Image files as the network takes them: `[images, channels, rows, columns]` in [0, 1].

        Args:
            files: The images' paths.
        """
        if not (paths := self._images(files).x):
            raise UsageError("There are no files to read. Name at least one.")
        return replace(self._image_reader, encoder=None).inputs(list(paths))

    def adapt(
        self,
        support: Place | Mapping[str, Iterable[Place]],
        *,
        skip_unreadable: bool = False,
        encoding: str = "utf-8",
        mix: str = "support",
    ) -> "Classifier":
        """Adapt to labelled images. The model stays as it is.

        Args:
            support: A folder of class folders, a table of paths and labels, or the files of each label.
            skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
            encoding: The encoding of a table's file.
            mix: The mix of classes that the confidence assumes: that of the `"support"` set, or `"equal"`.
        """
        reader, classes = self._image_reader, None
        if isinstance(support, Mapping):
            pairs = [(file, name) for name, files in support.items() for file in self._images(files).x]
            classes, examples = (
                list(support),
                LabelledExamples({}, [*(file for file, _ in pairs)], [name for _, name in pairs]),
            )
        else:
            examples = reader.read(Path(support), True, encoding)
        return Classifier(
            self, Predictor(self.algorithm, reader, self.calibration, examples, mix, skip_unreadable, classes)
        )

    def predict_rows(
        self, support: Place, query: Place, *, encoding: str = "utf-8", mix: str = "support"
    ) -> dict[str, list[Any]]:
        """Adapt to a file of texts, a table or arrays, and predict the rows of another.

        Args:
            support: The labelled examples, in the form of the training data.
            query: The examples to predict.
            encoding: The encoding of a text file.
            mix: As for `adapt`.

        Returns:
            The columns that `meta-predict` writes, each as a list with one value for each query.

        Examples:
            >>> columns = meta_exp.load("pupils_run").predict_rows("known_pupils.csv", "new_pupils.csv")
            >>> len(columns["prediction"]) == len(columns["age"])
            True
        """
        examples = self.file_reader.read(Path(support), True, encoding)
        queries = self.file_reader.read(Path(query), False, encoding)
        predictor = Predictor(self.algorithm, self.file_reader, self.calibration, examples, mix)
        return predictor.table(queries, predictor.share_out(queries))[1]

    def network_of(self, task: Task) -> nn.Module:
        """The task's network, with any encoder of images in front of it."""
        if self.encoder:
            return nn.Sequential(self.encoder.network(), task.network).to(task.device).eval()
        return task.network

    @property
    def file_reader(self) -> Reader:
        if self.reader is None:
            raise UsageError(
                "This checkpoint wasn't trained on image files, texts, a table or arrays, so it can't read them. In "
                "Python, meta_exp.adapt(meta_exp.load(checkpoint).algorithm, x, y) adapts it to tensors."
            )
        return self.reader

    @property
    def _image_reader(self) -> ImageReader:
        if not isinstance(reader := self.file_reader, ImageReader):
            raise UsageError("This checkpoint wasn't trained on image files. Call predict_rows(support, query).")
        return reader

    def _images(self, files: Place | Iterable[Place]) -> LabelledExamples:
        if isinstance(files, str | os.PathLike):
            return self._image_reader.read(Path(files), labelled=False)
        return LabelledExamples({}, [os.fspath(file) for file in files])


class Classifier:
    """A model after adaptation to labelled images. `Model.adapt` gives one.

    Attributes:
        classes (list[str]): The labels, in the order of the network's outputs.
        network (nn.Module): An ordinary module in eval mode, from `Model.read`'s images to scores `[images, classes]`.
        temperature (float): The softmax of the scores over this gives probabilities, for equally common classes.
        transductive (bool): Whether a query's answer depends on the other queries.

    Examples:
        >>> classifier = meta_exp.load("run").adapt("support")
        >>> classifier.classes
        ['cat', 'dog']
        >>> labels = {prediction.path: prediction.label for prediction in classifier.predict("query")}
    """

    def __init__(self, model: Model, predictor: Predictor) -> None:
        self.classes, self.temperature = predictor.classes, predictor.task.temperature
        self.transductive, self._model, self._predictor = predictor.transductive, model, predictor

    @cached_property
    def network(self) -> nn.Module:
        """An ordinary module in eval mode, from what `Model.read` gives to class scores."""
        return self._model.network_of(self._predictor.task)

    def predict(self, query: Place | Iterable[Place], *, skip_unreadable: bool = False) -> Iterator[Prediction]:
        """Label images. They are read as the iterator is consumed.

        Args:
            query: An image's path, several paths, a folder of images, or a table of paths.
            skip_unreadable: Leaves out files that can't be decoded, instead of refusing them.
        """
        images = self._model._images(query)
        for row, answer in self._predictor.answers(images, self._predictor.share_out(images), skip_unreadable):
            yield Prediction(str(images.x[row]), *answer)
