"""The adapted network, against the method's own predictions and through torch.export."""

import copy
import inspect

import numpy as np
import pytest
import torch
from pictures import class_folders
from torch import nn
from torch.testing import assert_close

import meta_exp
from meta_exp import Examples, UsageError, algorithms
from meta_exp.core.algorithm import Algorithm
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.reader import ImageReader
from meta_exp.learners import MLP, Conv4

BUILT_IN = [getattr(algorithms, name) for name in algorithms.__all__]
CLASSIFIERS = [method for method in BUILT_IN if "accuracy" in method.metrics]
EXPORTED = [each for each in CLASSIFIERS if each.predict is not Algorithm.predict and each is not algorithms.TIM]
SIZES = {"n_outputs": 3, "n_train_classes": 7, "full_context": True, "inner_steps": 2}


def build(method):
    options = {name: value for name, value in SIZES.items() if name in inspect.signature(method).parameters}
    return method(Conv4((1, 8, 8), 3, width=3, head_init="xavier"), **options).eval()


@pytest.mark.parametrize("method", CLASSIFIERS, ids=lambda method: method.__name__)
def test_each_method_gives_a_plain_network_that_predicts_as_it_does(method):
    algorithm, x, y = build(method), torch.rand(6, 1, 8, 8), torch.tensor([0, 0, 1, 1, 2, 2])
    before, queries = copy.deepcopy(algorithm.state_dict()), torch.rand(5, 1, 8, 8)
    with torch.no_grad():
        expected = algorithm.predict(algorithm.adapt(Examples(x, y)), queries, "support")
    network = meta_exp.adapt(algorithm, x, y)
    assert not any(isinstance(layer, meta_exp.Learner) or layer.training for layer in network.modules())
    assert (type(network) is Conv4) == (method.predict is Algorithm.predict)
    assert_close(network(queries), expected, atol=1e-4, rtol=1e-4)
    if method is not algorithms.TIM:
        assert_close(network(queries[:1]), expected[:1], atol=1e-4, rtol=1e-4)

    for labels in ([1, 0, 0, 0, 0, 0], [4, 3, 2, 1, 0, 4])[: 1 if method is algorithms.BOIL else 2]:
        assert meta_exp.adapt(algorithm, x, torch.tensor(labels))(queries).shape == (5, max(labels) + 1)
    assert_close(algorithm.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", [algorithms.MAML, *EXPORTED])
def test_each_kind_of_network_exports_for_any_batch_size(method):
    network, queries = meta_exp.adapt(build(method), torch.rand(3, 1, 8, 8), [0, 1, 2]), torch.rand(5, 1, 8, 8)
    exported = torch.export.export(network, (queries,), dynamic_shapes=({0: torch.export.Dim.AUTO},)).module()
    assert_close(exported(queries[:4]), network(queries[:4]))


@pytest.mark.parametrize("method", [algorithms.MAML, algorithms.MatchingNetwork, algorithms.ProtoNet])
def test_more_copies_of_an_example_give_its_class_no_advantage(method):
    network = MLP((4,), 2, [8])
    algorithm, (x, queries) = method(network) if method is algorithms.MAML else method(network, 2), torch.rand(2, 2, 4)
    even = meta_exp.adapt(algorithm, x, torch.tensor([0, 1]))
    with torch.inference_mode():
        uneven = meta_exp.adapt(algorithm, x[[1, 0, 1, 1]], torch.tensor([1, 0, 1, 1]))
    assert_close(uneven(queries), even(queries))


def test_regression_is_one_step_of_sgd():
    network, (x, y) = MLP((1,), 1, [4]), torch.randn(2, 5, 1)
    adapted = meta_exp.adapt(algorithms.MAML(network, inner_lr=0.1), x, y)
    nn.functional.mse_loss(network(x), y).backward()
    torch.optim.SGD(network.parameters(), lr=0.1).step()
    assert_close(adapted.state_dict(), network.state_dict())


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (1.0, [0, 2], "no gap"),
        (1.0, [0, 0], "two or more"),
        (1.0, [0], "2 inputs and 1"),
        (torch.inf, [0, 1], "x holds an infinite value"),
        (1e38, [0, 1], "diverged"),
    ],
)
def test_bad_support_sets_are_refused(x, y, message):
    with pytest.raises(UsageError, match=message):
        meta_exp.adapt(algorithms.MAML(MLP((1,), 2)), torch.full((2, 1), x), torch.tensor(y))


def test_a_norm_that_is_called_twice_predicts_but_has_no_plain_network(tmp_path):
    norm = nn.BatchNorm2d(3)
    maml = algorithms.MAML(nn.Sequential(norm, nn.Conv2d(3, 3, 3), norm, nn.Flatten(), nn.Linear(108, 2)))
    classifier = meta_exp.Model(maml, ImageReader(Preprocessing(8))).adapt(class_folders(tmp_path, ["a", "b"]))
    assert [prediction.label for prediction in classifier.predict(tmp_path)] == list("aaabbb")
    with pytest.raises(UsageError, match="one batch norm twice"):
        classifier.network  # noqa: B018


def test_numpy_arrays_and_string_labels_adapt_as_tensors_and_their_sorted_places_do():
    maml, x = algorithms.MAML(MLP((4,), 2), 0.5), np.random.default_rng(0).random((4, 4))
    expected = meta_exp.adapt(maml, torch.tensor(x).float(), torch.tensor([1, 0, 2, 1])).state_dict()
    for labels in (["dog", "cat", "emu", "dog"], np.array(["dog", "cat", "emu", "dog"], dtype=object)):
        network = meta_exp.adapt(maml, x[::-1].copy()[::-1], labels)
        assert network.classes == ["cat", "dog", "emu"]
        assert_close(network.state_dict(), expected)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[0.0], [np.nan]], ["a", "b"], r"x holds NaN at \[1, 0\]"),
        ([[0.0], [1.0]], [np.nan, 0.5], r"y holds NaN at \[0\]"),
        ([[0.0], [1.0]], ["a", np.nan], r"y\[1\] is nan"),
        ([["red"], ["blue"]], [0, 1], "x must hold only numbers"),
    ],
)
def test_a_missing_value_is_named(x, y, message):
    with pytest.raises(UsageError, match=message):
        meta_exp.adapt(algorithms.MAML(MLP((1,), 1)), np.array(x), y)
