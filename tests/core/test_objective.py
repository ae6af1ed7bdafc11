"""Objectives against torch's own losses, and how sources, algorithms and checkpoints come by one."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from own_tasks import ErrorRate, Huber
from torch import nn
from torch.testing import assert_close

from meta_exp import Classification, Episode, Examples, Objective, Regression, Shape, TaskSource, UsageError, algorithms
from meta_exp.core.objective import Return, task_loss, task_score
from meta_exp.core.stored_objective import restore_objective, store_objective
from meta_exp.data import Sinusoid
from meta_exp.engines.eager import Engine
from meta_exp.engines.trace.engine import TracedEngine
from meta_exp.learners import MLP
from meta_exp.rl import methods as rl


@pytest.mark.parametrize("objective", [None, Classification()])
def test_a_label_at_each_token_gives_cross_entropy_without_the_padding(objective):
    scores, labels = torch.randn(4, 4, 4), torch.randint(4, (4, 4))
    labels[1, 2:] = labels[3, 1:] = -100
    assert_close(task_loss(scores, labels, objective), F.cross_entropy(scores.flatten(0, 1), labels.flatten()))
    assert_close(task_score(scores, labels, objective), (scores.argmax(-1) == labels).sum() / 11)


def test_outputs_and_targets_that_differ_by_an_axis_are_not_broadcast():
    prediction, target = torch.randn(5, 1), torch.arange(5)
    assert_close(task_loss(prediction, target), F.mse_loss(prediction[:, 0], target.float()))
    assert_close(task_loss(prediction, target.float(), Huber(1.0)), F.huber_loss(prediction[:, 0], target.float()))


@pytest.mark.parametrize(
    ("outputs", "target", "objective", "message"),
    [
        ((3, 3), torch.ones(3, 3).long(), None, "Set algorithm.objective"),
        ((3, 2), torch.ones(3, 1).long(), None, "Set algorithm.objective"),
        ((3, 1), torch.ones(3).bool(), None, "Set algorithm.objective"),
        ((3, 3), torch.ones(3), None, "one output for each target"),
        ((3, 3), torch.ones(3), Classification(), "integer label"),
        ((3, 4, 2), torch.ones(3).long(), Classification(), "integer label"),
    ],
)
def test_what_is_ambiguous_or_does_not_fit_is_refused(outputs, target, objective, message):
    with pytest.raises(UsageError, match=message):
        task_loss(torch.zeros(outputs), target, objective)


def test_outputs_are_checked_against_the_targets_and_the_ways():
    Classification().check_outputs(torch.zeros(6, 4, 3), torch.zeros(6, 4), 3)
    Regression().check_outputs(torch.zeros(6), torch.zeros(6, 1), None)
    for objective, n_way in ((Classification(), 3), (Regression(), None)):
        with pytest.raises(UsageError, match=r"shape \[6, 2\]"):
            objective.check_outputs(torch.zeros(6, 2), torch.zeros(6), n_way)
    assert Classification().diverged_score == 0
    assert math.isnan(ErrorRate().diverged_score)


REGRESSORS = {
    "maml": algorithms.MAML,
    "maml_pp": algorithms.MAMLPlusPlus,
    "anil": lambda network: algorithms.ANIL(network, zero_head=True),
    "reptile": lambda network: algorithms.Reptile(network, inner_batch_size=2),
    "finetune": algorithms.Finetune,
    "oracle": algorithms.Oracle,
}


@pytest.mark.parametrize("name", REGRESSORS)
def test_each_method_follows_its_objective_and_not_the_dtype(name):
    class Halved(Objective):
        name = "halved"

        def loss(self, prediction, target):
            return F.mse_loss(prediction, target / 2)

    method, x, y = REGRESSORS[name](MLP((1,), 2, [4])), torch.randn(2, 6, 1), torch.randint(3, (2, 6, 2))
    expected = method.meta_loss(Episode(*map(Examples, x, y / 2), torch.zeros(3)))
    method.objective = Halved()
    assert_close(method.meta_loss(Episode(*map(Examples, x, y), torch.zeros(3))), expected)


def test_a_recording_follows_a_change_of_objective():
    maml, episodes = algorithms.MAML(MLP((1,), 1, [4]), 0.1), Sinusoid().sample("val", Shape(None, 3, 3), 1, None)
    traced = TracedEngine(Engine(maml))
    for maml.objective in (Regression(), Huber(0.1), Huber(2.0)):
        assert_close(traced.meta_gradient(episodes, "batch"), Engine(maml).meta_gradient(episodes, "batch"))


def test_which_methods_suit_an_objective():
    methods = (algorithms.MAML, algorithms.ProtoNet, algorithms.Oracle, rl.MAML)
    table = [[method.suits(objective) for method in methods] for objective in (ErrorRate(), Huber(1), Return())]
    assert table == [[True, True, False, False], [True, False, True, False], [False, False, False, True]]


def test_a_source_with_a_bad_objective_is_refused():
    class Source(TaskSource):
        sample = None

    def source(*bases, **attributes):
        return type("Own", bases, attributes)()

    for attributes, message in [
        ({"metric": "mse"}, "set objective = "),
        ({"objective": type("Inverted", (ErrorRate,), {"name": "accuracy"})()}, "already means something else"),
        ({"objective": Huber}, "must be an instance"),
        ({"objective": Huber(1), "sizes": lambda self, shape: {}}, "remember its objective"),
    ]:
        with pytest.raises(UsageError, match=message):
            source(Source, **attributes).check("val", Shape(None, 1, 1))


def through_a_file(objective):
    torch.save(store_objective(objective), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_a_stored_objective_brings_its_code_only_with_trust():
    prediction, target, labels = torch.randn(5, 2), torch.randn(5, 2), torch.tensor([0, 1, 1, 0, 1])
    expected = F.huber_loss(prediction, target, delta=0.3)
    assert_close(restore_objective(through_a_file(Huber(0.3)), trust=True).loss(prediction, target), expected)
    assert type(restore_objective(through_a_file(Regression()), trust=False)) is Regression

    own_score = restore_objective(through_a_file(ErrorRate()), trust=False)
    assert (own_score.name, own_score.has_classes, isinstance(own_score, ErrorRate)) == ("error", True, False)
    assert_close(own_score.loss(prediction, labels), F.cross_entropy(prediction, labels))

    for stored, trust, message in [
        (through_a_file(Huber(0.3)), False, "trust=true"),
        (through_a_file(Huber(0.3)) | {"class": "moved:Huber"}, True, "can't be imported"),
        (through_a_file(Huber(nn.Identity())), True, "couldn't be stored"),
    ]:
        with pytest.raises(UsageError, match=message):
            restore_objective(stored, trust).loss(prediction, target)
