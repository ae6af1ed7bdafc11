"""The order of an episode's examples tells a method nothing."""

import hashlib

import pytest
import pytorch_lightning as pl
import torch
from own_tables import blobs, write_table
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader
from toys import Patterns

from meta_exp import Episode, Examples, Regression, Shape, TaskSource, evaluation_tasks, training_tasks
from meta_exp.algorithms import ProtoNet
from meta_exp.core.tasks import drawn_tasks
from meta_exp.data import Glyphs, Tabular
from meta_exp.training import EpisodeDataModule, MetaLearner

SHAPE = Shape(3, 2, 2)


class SortedByTarget(TaskSource):
    objective, input_shape = Regression(), (1,)

    def sample(self, split, shape, n_tasks, generator):
        targets = (torch.rand(n_tasks, n, 1, generator=generator).sort(dim=1).values for n in shape[1:])
        return Episode(*(Examples({"twice": 2 * y}, y) for y in targets), torch.zeros(n_tasks, 1))


class Mislabelled(Patterns):
    """The second and third support examples swap their labels. Each input is its true label."""

    def sample(self, split, shape, n_tasks, generator):
        support, query, task = super().sample(split, shape, n_tasks, generator)
        return Episode(Examples(support.y.float(), support.y[:, [0, 2, 1, 3, 4, 5]]), query, task)


class Spy(ProtoNet):
    def observe(self, episode):
        if episode.n_tasks > 2:  # The audits take one task or two.
            SEEN.append(episode.query.y)
        return episode


SEEN = []


@pytest.fixture(params=["images", "table", "own"])
def source(request, tmp_path):
    if request.param == "table":
        return Tabular(write_table(tmp_path / "kinds.csv", blobs()))
    return Glyphs() if request.param == "images" else Patterns()


def rows_of(examples):
    return [sorted(zip(x.flatten(1).tolist(), y.tolist(), strict=True)) for x, y in zip(*examples, strict=True)]


def test_each_label_is_equally_likely_in_each_row_of_the_queries(source):
    for episodes in (training_tasks(source, SHAPE, 200, 0, 0), evaluation_tasks(source, "test", SHAPE, range(200))):
        counts = torch.stack([row.bincount(minlength=3) for row in episodes.query.y.T])
        assert stats.chi2_contingency(counts).pvalue > 1e-3
        assert (episodes.support.y.diff() >= 0).all()


def test_a_task_keeps_its_examples_and_has_one_order_in_every_batch(source):
    shown, drawn = (tasks(source, "val", SHAPE, range(4)) for tasks in (evaluation_tasks, drawn_tasks))
    assert (rows_of(shown.support), rows_of(shown.query)) == (rows_of(drawn.support), rows_of(drawn.query))
    assert torch.equal(evaluation_tasks(source, "val", SHAPE, range(2, 3)).query.x[0], shown.query.x[2])


def test_the_row_of_a_regression_example_says_nothing_of_its_target():
    support, query, _ = training_tasks(SortedByTarget(), Shape(None, 4, 4), 500, 0, 0)
    for x, y in (support, query):
        assert torch.equal(x["twice"], 2 * y)
        assert y.mean(dim=0).flatten().tolist() == pytest.approx([0.5] * 4, abs=0.05)


def test_the_row_of_a_support_example_does_not_reveal_that_it_is_mislabelled():
    x, y = training_tasks(Mislabelled(), SHAPE, 500, 0, 0).support
    assert (x != y).float().mean(dim=0).tolist() == pytest.approx([0.5, 0.5, 0.5, 0.5, 0, 0], abs=0.08)


@pytest.mark.parametrize("own_loaders", [False, True])
def test_a_trainer_shuffles_too_and_hashes_the_episodes_as_they_were_drawn(own_loaders):
    drawn = drawn_tasks(Patterns(), "test", SHAPE, range(8))
    module = MetaLearner(Spy(nn.Sequential(nn.Flatten(), nn.Linear(64, 4), nn.Linear(4, 3)), 3), engine="loop")
    loader = DataLoader([drawn], batch_size=None)
    data = loader if own_loaders else EpisodeDataModule(Patterns(), SHAPE, val_tasks=8, test_tasks=8)
    trainer = pl.Trainer(max_steps=1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    for stage in (trainer.fit, trainer.test):
        SEEN.clear()
        stage(module, data)
        assert SEEN
        assert all((labels.diff() < 0).any() for labels in SEEN)
    tasks = (b"".join(tensor.numpy().tobytes() for tensor in drawn.select(n).tensors()) for n in range(8))
    digests = b"".join(hashlib.sha256(task).digest() for task in tasks)
    assert module.summary["episodes"] == hashlib.sha256(digests).hexdigest()[:16]
