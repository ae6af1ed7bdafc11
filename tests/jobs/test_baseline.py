"""The baseline gets what the learner gets."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import read_results

from meta_exp import Shape, evaluation_tasks
from meta_exp.data import Arrays

RUN = ["dataset=arrays", "dataset.path=data.npz", "dataset.series=false", "algorithm=protonet", "logger=none"]
RUN += ["figures=none", "engine=loop", "val_tasks=15", "test_tasks=20", "hydra.run.dir=run"]


class KnowsWhereToLook(nn.Module):
    """Like a pretrained network, it finds the telling part of its input before any meta-training."""

    def __init__(self, n_outputs):
        super().__init__()
        self.gain, self.head = nn.Parameter(torch.ones(4)), nn.Linear(4, n_outputs)

    def forward(self, x):
        return self.head(self.gain * x[:, :4])


def save_classes(kind):
    random = np.random.default_rng(0)
    x = np.repeat(random.normal(size=(30, 32)), 10, axis=0)
    if kind == "lengths vary":
        x = (x + random.normal(size=x.shape)) * random.lognormal(0, 0.8, (300, 1))
    else:
        x[:, 4:] = random.normal(size=(300, 28))
    np.savez("data.npz", x=x, y=np.repeat(np.arange(30), 10))


def test_the_class_mean_has_the_scaling_that_validation_prefers(meta_train):
    save_classes("lengths vary")
    assert meta_train(*RUN, "steps=0") == 0
    baseline = read_results("run")["baseline"]
    assert (baseline["name"], baseline["inputs"]) == ("nearest class mean", "at unit length")
    assert baseline["verdict"] != "better"
    support, query, _ = evaluation_tasks(Arrays("data.npz", series=False), "test", Shape(5, 1, 5), range(20))
    cosines = F.normalize(query.x, dim=2) @ F.normalize(support.x, dim=2).mT
    assert baseline["per_task"] == pytest.approx((cosines.argmax(dim=2) == query.y).double().mean(dim=1).tolist())


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.slow
def test_what_a_network_knew_beforehand_is_not_credited_to_meta_learning(meta_train, steps):
    save_classes("mostly noise")
    learner = ["learner=custom", f"learner._target_={__name__}.KnowsWhereToLook"]
    assert meta_train(*RUN, *learner, f"steps={steps}", "validate_start=false") == 0
    assert meta_train("stage=test", "checkpoint=run", "trust=true", "hydra.run.dir=again") == 0
    for baseline in (read_results(run)["baseline"] for run in ("run", "again")):
        assert (baseline["name"], baseline["verdict"]) == ("the method before meta-training", "within noise")
        assert baseline["mean"] == 1
