"""Confidence and the accuracy to expect with a rare class, against simulated queries whose classes are known."""

import csv
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import save
from torch import nn

import meta_exp
from meta_exp import Examples
from meta_exp.algorithms import MAML, MatchingNetwork, NearestNeighbor, ProtoNet
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.tables.columns import TableReader
from meta_exp.evaluation.rehearsal import Rehearsal
from meta_exp.inference.frozen import NearestMean
from meta_exp.inference.task import Task

FEATURES = 36


def linear(n_inputs=FEATURES):
    network = nn.Sequential(nn.Flatten(), head := nn.Linear(n_inputs, 2))
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return network


METHODS = {
    "protonet": lambda: ProtoNet(linear(), 2),
    "maml": lambda: MAML(linear(), 0.5, inner_steps=2),
    "nearest_neighbor": lambda: NearestNeighbor(linear(), 2, 3),
    "matching": lambda: MatchingNetwork(linear(), 2, cosine_scale=10.0),
    "encoder": lambda: NearestMean(torch.device("cpu")),
}


def draw(means, sizes):
    y = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return Examples(means[y] + torch.randn(len(y), FEATURES), y)


def assert_holds(labels, confidence, truth, expected_accuracy, rare):
    """The figures come from adapting to fewer examples than there are, so they may err a little further downwards."""
    is_right = (labels == truth).float()
    for chosen in (labels == rare, labels != rare):
        assert -0.17 < confidence[chosen].mean() - is_right[chosen].mean() < 0.12
    assert -0.11 < expected_accuracy - is_right.mean() < 0.06


@pytest.mark.slow
@pytest.mark.parametrize("mix", ["support", "equal"])
@pytest.mark.parametrize(
    ("method", "sizes"),
    [*((method, [24, 24, 1]) for method in METHODS), ("protonet", [9, 5, 2])],
    ids=str,
)
def test_the_figures_hold_for_the_stated_mix_and_a_rare_class_is_still_found(method, sizes, mix):
    rare, outcomes, expected = len(sizes) - 1, [], []
    for _ in range(8):
        means = 0.45 * torch.randn(len(sizes), FEATURES)
        task = Task(METHODS[method](), draw(means, sizes), [], mix=mix)
        x, y = draw(means, [20 * size if mix == "support" else 100 for size in sizes])
        outcomes.append(torch.cat([torch.tensor(task.classify(x))[:, :2], y[:, None]], dim=1))
        expected.append(np.divide(*task.rehearsal.held_out.tally(task.mix)))
    labels, confidence, truth = torch.cat(outcomes).T
    assert_holds(labels, confidence, truth, np.mean(expected), rare)
    assert (labels[truth == rare] == rare).float().mean() > 0.55  # A prototype of one example found about a tenth.


def test_a_prototypes_handicap_is_the_variance_within_a_class():
    support = draw(0.3 * torch.randn(4, FEATURES), [40, 40, 10, 2])
    assert Rehearsal(ProtoNet(linear(), 4), support).handicap == pytest.approx(FEATURES, rel=0.25)


def as_images(name, examples):
    for number, (x, y) in enumerate(zip(*examples, strict=True)):
        save(Path(name, str(int(y)), f"{number}.png"), (128 + 25 * x).clamp(0, 255).byte().view(6, 6).numpy())
    return name


def as_table(name, examples):
    header = ",".join([*(f"x{n}" for n in range(FEATURES)), "y"])
    np.savetxt(
        file := f"{name}.csv",
        torch.cat([examples.x, examples.y[:, None]], dim=1),
        "%g",
        ",",
        header=header,
        comments="",
    )
    return file


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "reader"),
    [
        (as_images, ImageReader(Preprocessing(6, channels=1))),
        (as_table, TableReader("y", numbers={f"x{n}": (0.0, 1.0) for n in range(FEATURES)})),
    ],
    ids=["images", "table"],
)
def test_the_command_writes_and_tells_figures_that_hold(meta_predict, monkeypatch, capsys, write, reader):
    model = meta_exp.Model(ProtoNet(linear(), 2).eval(), reader, calibration=[])
    monkeypatch.setattr("meta_exp.inference.job.load", lambda *_, **__: model)
    means = 0.25 * torch.randn(2, FEATURES)
    keys = [
        f"support={write('support', draw(means, [190, 10]))}",
        f"query={write('query', query := draw(means, [570, 30]))}",
    ]

    def run(*more):
        assert meta_predict("checkpoint=run", *keys, *more) == 0
        _, *rows = csv.reader(Path("predictions.csv").read_text().splitlines())
        return *torch.tensor([[float(row[-3]), float(row[-2])] for row in rows]).T, capsys.readouterr().out

    labels, confidence, said = run()
    assert_holds(labels, confidence, query.y, float(re.search(r"to expect is ([\d.]+)%", said)[1]) / 100, rare=1)
    assert "as common as in the support set" in said
    same_labels, if_equal, said = run("mix=equal")
    assert torch.equal(same_labels, labels)
    assert if_equal[labels == 1].mean() > confidence[labels == 1].mean() + 0.3
    assert "all classes are equally common" in said


def test_with_times_an_example_is_answered_only_from_earlier_ones():
    times = torch.randperm(40)
    x, y = torch.randn(40, FEATURES), (times % 3 == 0).long()

    def scores(x):
        return Rehearsal(ProtoNet(linear(), 2), Examples(x, y), times.double()).held_out.scores

    # The later half is answered four rows at a time, and the last four rows change.
    before, after = scores(x), scores(x + 5 * (times >= 36)[:, None])
    assert (before != after).any(dim=1).tolist() == [False] * 16 + [True] * 4
