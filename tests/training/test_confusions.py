"""The meta-test's confusions, against predictions that are made one task at a time."""

from collections import Counter

import pytest
import torch
from pytorch_lightning import Trainer

from meta_exp.algorithms import MAML
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data.images.store import ImageStore
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.learners import MLP
from meta_exp.training import EpisodeDataModule, MetaLearner

NAMES, SHAPE, TASKS = list("abcde"), Shape(3, 1, 2), 8


@pytest.mark.parametrize("engine", ["loop", "vmap", "compile"])
def test_each_query_is_counted_under_its_class_and_its_prediction(engine, monkeypatch):
    monkeypatch.setattr("meta_exp.engines.workload.Workload.is_tiny", lambda self: False)
    # A class's central pixel gives it away to this test, however the image is turned.
    images = torch.randint(50, 256, (20, 1, 3, 3), dtype=torch.uint8)
    images[:, 0, 1, 1] = torch.arange(5).repeat_interleave(4)
    splits = {"train": NAMES, "val": NAMES, "test": NAMES[::-1]}
    source = ImageTasks(ImageStore(images, dict.fromkeys(NAMES, 4)), splits, rotate=True)
    method = MAML(MLP((1, 3, 3), 3, hidden=[8]), inner_lr=0.5, test_inner_steps=2)
    module = MetaLearner(method, engine=engine)
    trainer = Trainer(logger=False, enable_progress_bar=False, accelerator="cpu")
    trainer.test(module, EpisodeDataModule(source, SHAPE, test_tasks=TASKS), verbose=False)

    expected = Counter()
    for number in range(TASKS):
        support, query, _ = evaluation_tasks(source, "test", SHAPE, range(number, number + 1)).select(0)
        names = [NAMES[round(255 * image[0, 1, 1].item())] for image in support.x]
        labels = method.eval().predict(method.adapt(support), query.x).argmax(dim=-1)
        expected.update((names[true], names[label]) for true, label in zip(query.y, labels, strict=True))
    found = {(true, name): n for true, row in module.summary["confusions"].items() for name, n in row.items()}
    assert found == expected
    right = sum(n for (true, name), n in found.items() if true == name)
    assert 0 < right < expected.total()
    assert module.summary["mean"] == pytest.approx(right / expected.total())
