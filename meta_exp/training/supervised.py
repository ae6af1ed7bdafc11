"""The Lightning module for classification and regression."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError, is_out_of_memory, require_choice
from meta_exp.base.ranges import QueryNorm, Split
from meta_exp.base.tracebacks import describe_error
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.devices import send
from meta_exp.core.episode import Episode
from meta_exp.core.inputs import Inputs, concatenate
from meta_exp.core.objective import infer_objective
from meta_exp.core.padding import Size, Uneven, size_of
from meta_exp.core.tasks import in_random_order, order_generators
from meta_exp.engines.audit.padding import pads_in_evaluation
from meta_exp.engines.audit.predictions import audit_predictions
from meta_exp.engines.audit.receipts import Receipts
from meta_exp.engines.choose import Choice
from meta_exp.engines.eager import Engine
from meta_exp.engines.uneven import choose_for_uneven
from meta_exp.engines.views import plain_tasks
from meta_exp.rl.tasks import TaskFamily
from meta_exp.training import distributed
from meta_exp.training.data import Batches, EpisodeDataModule, TrainingStream
from meta_exp.training.evaluation import TaskScores, describe_sizes, digest_tasks, summarise, true_and_predicted
from meta_exp.training.module import MetaModule, Outcome
from meta_exp.training.optimizers import OptimizerFactory, Schedule

ADAM = partial(torch.optim.Adam, lr=1e-3)
SURVEYED_EXAMPLES = 1000
TUNING_TASKS = 60  # or one batch, if that is more


class MetaLearner(MetaModule):
    """Meta-trains, validates and tests a supervised method under any Lightning Trainer.

    It logs `train/loss`, `train/meta_lr`, and the score as `train/NAME`, `val/NAME` and `test/NAME`, where NAME is
    `accuracy`, `mse` or the name of your own objective. After an evaluation, `summary` has all its scores.

    Args:
        algorithm: The method, such as `MAML(network)`.
        optimizer: A function from the trained weights to an optimiser.
        engine: How the tasks of a meta-batch are computed. Whichever it is, it is audited before training.
        schedule: How the learning rate falls to zero by the Trainer's last step.
        warmup_steps: The meta-steps over which the learning rate first rises.
        query_norm: Whose statistics batch norm uses on the queries: their own, or the support set's.
        train_query_norm: The same in training, if it differs.
        chunk_size: The most tasks to hold in memory at once.
        recompute: Saves memory by repeating inner steps in the backward pass.

    Examples:
        >>> module = MetaLearner(MAML(MLP((1,), 1), inner_lr=0.01), optimizer=partial(torch.optim.AdamW, lr=3e-3))
        >>> data = EpisodeDataModule(Sinusoid(), Shape(None, 10, 10), test_tasks=20)
        >>> trainer = pl.Trainer(max_steps=5, logger=False)
        >>> trainer.fit(module, data)
        >>> error = trainer.test(module, data)[0]["test/mse"]
    """

    precisions = ("32-true", "64-true", "bf16-mixed")

    def __init__(
        self,
        algorithm: Algorithm,
        optimizer: OptimizerFactory = ADAM,
        engine: Literal["auto", "loop", "vmap", "replay", "compile"] = "auto",
        schedule: Schedule = "constant",
        warmup_steps: int = 0,
        query_norm: QueryNorm = "batch",
        train_query_norm: QueryNorm | None = None,
        chunk_size: int | None = None,
        recompute: bool = False,
    ) -> None:
        super().__init__(algorithm, optimizer, schedule, warmup_steps)
        require_choice("engine", engine, "auto", "loop", "vmap", "replay", "compile")
        require_choice("query_norm", query_norm, "batch", "support")
        require_choice("train_query_norm", train_query_norm, "batch", "support", None)
        self.save_hyperparameters(ignore=["algorithm", "optimizer"])
        self.requested_engine, self.chunk_size, self.recompute = engine, chunk_size, recompute
        self.query_norm, self.train_query_norm = query_norm, train_query_norm or query_norm
        self.engine: Engine | None = None
        self.receipts = Receipts()  # Only meta-train knows all that an audit depends on, so only it keeps any.
        self._chosen_for: tuple[object, ...] = ()
        self._audited_weights: list[Tensor] = []
        self._surveyed_step: int | None = None

    @property
    def query_norms(self) -> tuple[QueryNorm, ...]:
        """The module's own, and the other one too if they can differ."""
        other: QueryNorm = "support" if self.query_norm == "batch" else "batch"
        return (self.query_norm, other)[: 1 + self.algorithm.learner.uses_batch_statistics]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self.algorithm.learner.autocast = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else None

    def prepare(self, data: EpisodeDataModule, split: Split, validations: int = 0) -> None:
        if isinstance(data.source, TaskFamily):
            raise UsageError("These are reinforcement-learning tasks. Use PolicyMetaLearner in place of MetaLearner.")
        self.adopt(data)
        if self._has_engine(for_training=split == "train"):
            return
        if split == "train" and self.algorithm.fixed_ways and data.train_shape.n_way != data.shape.n_way:
            raise UsageError(
                f"n_way={data.shape.n_way} and train_n_way={data.train_shape.n_way} must be equal: the head of "
                f"{type(self.algorithm).__name__} has one output for each class. Only anil with "
                "algorithm.zero_head=true, r2d2, proto_maml, the metric methods and the baselines train on other ways."
            )
        evaluation = self._on_device(data.example_batch("test" if split == "test" else "val"))
        with plain_tasks(self.algorithm, evaluation) as plain:
            self._check_outputs(plain, data.shape.n_way if plain is evaluation else plain.task.shape[1])
        training = self._on_device(data.example_batch("train")) if split == "train" else None
        # Training counts the test too, so that a run gets the same engine whether or not it is then tested.
        n_tasks: float = data.val_tasks if split == "val" else data.test_tasks
        if split == "train":
            n_tasks += self.total_steps * data.meta_batch_size + validations * data.val_tasks
        self._choose_engine(training, evaluation, n_tasks / distributed.world_size(), data.buckets(split))

    def training_step(self, batch: Any, batch_idx: int) -> dict[str, Any] | None:
        if not isinstance(self.trainer.train_dataloader, TrainingStream):
            batch = _shuffled(batch, "train", self.global_step)
        return super().training_step(batch, batch_idx)

    def differentiate(self, batch: Episode, progress: float) -> Outcome:
        if not self._has_engine(for_training=True):
            self._choose_engine(batch, None, self.total_steps * batch.n_tasks)
        assert self.engine is not None
        self.engine.buckets = self._buckets("train") if isinstance(batch, Uneven) else []
        values = self.engine.meta_gradient(batch, self.train_query_norm, progress)
        if distributed.world_size() > 1:
            gradients = [weight.grad for weight in self.algorithm.parameters() if weight.grad is not None]
            distributed.average([values, *gradients], batch.n_tasks)
        return Outcome(values, self.engine.metric_names)

    def score_tasks(self, batch: Episode, number: int) -> TaskScores:
        loader = self.trainer.test_dataloaders if self.trainer.testing else self.trainer.val_dataloaders
        if isinstance(loader, Batches):
            digests = loader.digests[number]
        else:
            drawn, batch = batch, _shuffled(batch, "val", number)
            digests = digest_tasks(drawn)
        if is_first_test := self.trainer.testing and not number:
            self._audit_trained_padding(batch)
        scores, labels = self._evaluate(batch, both_norms=True)
        if is_first_test:
            self._audit_trained_weights(batch)
        outcome = batch, labels[:, 0], scores[:, 0, -1]
        return TaskScores(scores, digests, true_and_predicted(*outcome), describe_sizes(*outcome))

    def on_validation_epoch_start(self) -> None:
        if not (self.trainer.sanity_checking or self.is_final):
            with self.own_arithmetic(), torch.no_grad():
                self.algorithm.survey(self._inputs_to_survey())
                self.algorithm.tune(self._score_for_tuning)
            self._surveyed_step = self.global_step

    def on_train_epoch_end(self) -> None:
        """A Trainer of the user's own may end without a validation, and the method must still know its last weights."""
        if self.data and self.global_step >= self.total_steps and self._surveyed_step != self.global_step:
            with self.own_arithmetic(), torch.no_grad():
                self.algorithm.eval().survey(self._inputs_to_survey())
            self.algorithm.train()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["engines"] = {self.device.type: self.engine_name} if self.engine else {}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.earlier_engines = checkpoint.get("engines", {})

    def __getstate__(self) -> dict[str, Any]:
        """Compiled code can't be copied or sent to another process, so a copy chooses its engine again."""
        return super().__getstate__() | {"engine": None}

    def _on_device(self, episodes: Episode) -> Episode:
        dtype = torch.float64 if self.dtype == torch.float64 else None
        return episodes.map(lambda x: send(x.to(dtype) if dtype and x.is_floating_point() else x, self.device))

    def _has_engine(self, for_training: bool) -> bool:
        is_current = self.engine is not None and self._chosen_for[1:] == self._conditions()
        return is_current and bool(self._chosen_for[0] or not for_training)

    def _conditions(self) -> tuple[object, ...]:
        """If any of these changes, the engine is chosen and audited again."""
        trained = [weight.requires_grad for weight in self._audited_weights]
        return self.device, self.dtype, self.algorithm.learner.autocast, self.total_steps, trained

    @torch.enable_grad()
    def _choose_engine(
        self, training: Episode | None, evaluation: Episode | None, n_tasks: float, buckets: Sequence[Size] = ()
    ) -> None:
        """One of the two examples may be missing. `n_tasks` is how many this process has ahead of it."""
        example = training or _as_training_tasks(evaluation)
        if self.objective is None:  # the loaders are the user's own, so there is no task source to ask
            with plain_tasks(self.algorithm, example) as plain:
                prediction, target = self._first_prediction(plain)
            self.objective = self.algorithm.objective or infer_objective(target, prediction.shape)
        steps = n_tasks / example.n_tasks if math.isfinite(n_tasks) else math.inf
        checked = evaluation and (evaluation, self.query_norms)
        options = self.chunk_size, self.recompute, checked, self.receipts
        choice = Choice(self.algorithm, example, self.train_query_norm, steps, *options)
        earlier = self.earlier_engines.get(self.device.type)
        choose = (
            partial(choose_for_uneven, choice, buckets, bool(training))
            if isinstance(example, Uneven)
            else choice.choose
        )
        self.engine, self.engine_reason, self.audit = choose(self.requested_engine, earlier)
        self._audited_weights = list(self.algorithm.parameters())
        self.engine_name, self._chosen_for = self.engine.name, (training is not None, *self._conditions())

    def _evaluate(self, episodes: Episode, both_norms: bool) -> tuple[Tensor, Tensor]:
        # Autograd can't use tensors that were made in inference mode.
        episodes = episodes.map(lambda tensor: tensor.clone() if tensor.is_inference() else tensor)
        if not self._has_engine(for_training=False):
            self._choose_engine(None, episodes, n_tasks=0)
        assert self.engine is not None
        engine = self.engine if self._may_pad() or not isinstance(episodes, Uneven) else Engine(self.algorithm)
        engine.buckets = self._buckets("test" if self.trainer.testing else "val")
        scores, labels = engine.scores_and_labels(episodes, self.query_norms[: 1 + both_norms])
        return scores.cpu(), labels

    def _buckets(self, split: Split) -> list[Size]:
        return data.buckets(split) if (data := self.data) else []

    def _may_pad(self) -> bool:
        return bool(self.audit.get("padded", {}).get("evaluation"))

    def _audit_trained_padding(self, episodes: Episode) -> None:
        """As with the other queries, a method may heed padding only once it is confident."""
        if self._may_pad():
            most = size_of(episodes).support
            self.audit["padded"]["evaluation"] = pads_in_evaluation(
                self.algorithm, episodes, self.query_norms, most, True
            )

    def _audit_trained_weights(self, episodes: Episode) -> None:
        """Some methods use the other queries only once they are confident, which first weights never are."""
        now, before = audit_predictions(self.algorithm, episodes, self.query_norms, True), self.audit["transductive"]
        self.audit["transductive"] = before | {norm: now[norm] or before.get(norm, False) for norm in now}

    def _score_for_tuning(self) -> float:
        """The method's score as it stands, on the first meta-validation tasks. Higher is better."""
        scored = [TaskScores(self._evaluate(self._on_device(batch), False)[0], []) for batch in self._tuning_batches()]
        assert self.objective is not None
        mean = summarise(distributed.gather(scored), self.objective, self.query_norm)["mean"]
        return -math.inf if mean is None else mean if self.objective.higher_is_better else -mean

    def _inputs_to_survey(self) -> Iterator[Inputs]:
        """A loader of the user's own would lose its place in training, so the validation tasks stand in for it."""
        batches = self.data.whole_training_batches() if self.data else self._tuning_batches()
        n_examples = 0
        for batch in batches:
            for share in distributed.gather([batch.map(Tensor.cpu)]):  # Every process must find the same.
                for task in map(self._on_device(share).select, range(share.n_tasks)):
                    examples = concatenate([task.support, task.query])
                    if examples.y.dim() == 1 and not examples.y.is_floating_point():
                        examples = examples.select(examples.y >= 0)  # without the padding
                    yield examples.x
                    if (n_examples := n_examples + len(examples.y)) >= SURVEYED_EXAMPLES:
                        return

    def _tuning_batches(self) -> Iterator[Episode]:
        if data := self.data:
            n_tasks = min(data.val_tasks, max(TUNING_TASKS, data.tasks_per_batch("val")))
            yield from (batch for batch in data.evaluation_batches("val", n_tasks) if batch.n_tasks)
            return
        n_tasks = 0
        for number, batch in enumerate(self.trainer.val_dataloaders or ()):
            yield _shuffled(batch, "val", number)
            if (n_tasks := n_tasks + batch.n_tasks) >= TUNING_TASKS:
                return

    def _check_outputs(self, episodes: Episode, n_way: int | None) -> None:
        assert self.objective is not None
        if self.objective.has_classes and not self.algorithm.fixed_ways and episodes.task.shape[1:] != (n_way,):
            raise UsageError("dataset: this method needs each episode's `task` to hold an id for each of its classes.")
        self.objective.check_outputs(*self._first_prediction(episodes), n_way)

    @torch.no_grad()
    def _first_prediction(self, episodes: Episode) -> tuple[Tensor, Tensor]:
        """The first task's prediction before adaptation, and its targets."""
        support, query, _ = self.algorithm.observe(episodes).select(0)
        was_training = self.algorithm.training
        try:
            prediction = self.algorithm.eval().predict(next(self.algorithm.iterates(support)), query.x)
        except Exception as error:
            if isinstance(error, UsageError) or is_out_of_memory(error):
                raise
            inputs = f"inputs of shape {list(query.x.shape)}" if isinstance(query.x, Tensor) else "these inputs"
            raise UsageError(f"The learner or the algorithm fails on {inputs}: {describe_error(error)}") from error
        finally:
            self.algorithm.train(was_training)
        return prediction, query.y


def _shuffled(batch: object, split: Split, number: int) -> Episode:
    """A batch from a loader of the user's own, whose queries may come class by class."""
    if not isinstance(batch, Episode):
        raise UsageError(f"A batch must be an Episode with a leading axis of tasks, not a {type(batch).__name__}.")
    return in_random_order(batch, order_generators(split, range(number, number + 1)) * batch.n_tasks)


def _as_training_tasks(evaluation: Episode | None) -> Episode:
    """For the audit. A pretraining method has outputs only for training classes, so the classes are renumbered."""
    assert evaluation is not None
    ids = evaluation.task
    return evaluation._replace(task=ids if ids.is_floating_point() else ids.argsort(dim=-1))
