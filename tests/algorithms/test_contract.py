"""What every method owes the engines, checkpoints and `meta-predict`."""

import copy

import pytest
import torch
from methods import CLASSIFIERS, RELATIVES, build, outcome, three_way_episodes
from torch import nn
from torch.testing import assert_close
from toys import Patterns

import meta_exp
from meta_exp.algorithms import FOMAML, MAML, InContext, LSTMMetaLearner, Oracle, ProtoNet
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Examples, Shape
from meta_exp.data import Sinusoid
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.learners import MLP, Conv4, PhotoConv, ResNet12, UnitConv


@pytest.fixture
def episodes():
    return three_way_episodes()


@pytest.mark.slow
@pytest.mark.filterwarnings("error:There is a performance drop")
@pytest.mark.parametrize("name", CLASSIFIERS | RELATIVES)
def test_each_method_keeps_the_contract_and_only_tim_needs_the_other_queries(name):
    first, *_, flatten, _ = whole = Conv4((1, 8, 8), 3, width=3)
    method = build(name, whole if name == "maml" else nn.Sequential(first, flatten, nn.Linear(48, 3))).float()
    before = copy.deepcopy(method.state_dict())
    audit = meta_exp.check_method(method, Patterns(), Shape(3, 1, 2), ["vmap"])["vmap"]
    assert (audit["finite_differences"], audit["compared_with"], audit["rejected"]) == ("agree", "loop", {})
    assert audit["transductive"]["support"] == (name == "tim")
    assert_close(method.state_dict(), before, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", [InContext(MLP((1,), 1, [4]), layers=1), Oracle(MLP((3,), 1, [4]))], ids=type)
def test_a_regressor_keeps_the_contract(method):
    assert meta_exp.check_method(method, Sinusoid(), Shape(None, 3, 3), ["vmap"])["vmap"]["largest_error"] < 1e-4


class Remembering(ProtoNet):
    def remember(self, features, members):
        self.memory = super().remember(features, members)
        return {}

    def compare(self, features, memory):
        return super().compare(features, self.memory)


class TunedInPython(ProtoNet):
    scale = 1.0

    def tune(self, merit):
        self.scale = 2.0

    def compare(self, features, memory):
        return self.scale * super().compare(features, memory)


class Unsaveable(ProtoNet):
    def get_extra_state(self):
        return range(3)

    def set_extra_state(self, state):
        pass


class Projecting(ProtoNet):
    def __init__(self, learner, n_outputs):
        super().__init__(learner, n_outputs)
        self.projection = torch.randn(4, 4)


class Misspelt(ProtoNet):
    test_keys = ("temprature",)


class AlwaysThreeWays(ProtoNet):
    def set_ways(self, n_way):
        pass


class Branching(ProtoNet):
    def compare(self, features, memory):
        return super().compare(features if features.sum() > 0 else -features, memory)


@pytest.mark.parametrize(
    ("kind", "engine", "cause"),
    [
        (Remembering, "loop", "once it has adapted to another"),
        (TunedInPython, "loop", "otherwise after a save and a load"),
        (Unsaveable, "loop", "can't be saved and loaded"),
        (Projecting, "loop", "the tensor projection as a plain attribute"),
        (Misspelt, "loop", "temprature"),
        (AlwaysThreeWays, "loop", "3 scores to a task of 2 classes"),
        (Branching, None, "engine=vmap can't be used"),
    ],
)
def test_a_broken_contract_is_refused_with_its_cause(kind, engine, cause):
    with pytest.raises(UsageError, match=cause):
        meta_exp.check_method(kind(MLP((1, 8, 8), 3, [4]), 3), Patterns(), Shape(3, 1, 2), engine and [engine])


# The one reads the support set in order, and the other has a fixed row for each class.
@pytest.mark.parametrize("name", sorted({*CLASSIFIERS, *RELATIVES} - {"matching_fce", "boil"}))
def test_with_another_number_of_classes_no_label_is_special(name):
    method = build(name).eval()
    method.set_ways(4)
    x, y = torch.rand(7, 1, 8, 8, dtype=torch.float64), torch.tensor([0, 0, 0, 1, 2, 3, 3])
    renamed = torch.tensor([2, 0, 3, 1])
    scores, renamed_scores = (method.predict(method.adapt(Examples(x, labels)), x) for labels in (y, renamed[y]))
    assert scores.shape == (7, 4)
    assert scores.std(dim=1).min() > 0
    assert_close(renamed_scores[:, renamed], scores)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_same_number_of_classes_changes_nothing(name):
    method = build(name)
    before = copy.deepcopy(method.state_dict())
    method.set_ways(3)
    assert_close(method.state_dict(), before, rtol=0, atol=0)


def test_resnet12_has_twelve_layers_and_the_usual_size():
    network = ResNet12((3, 84, 84), 5, widths=(64, 160, 320, 640))
    assert sum(isinstance(layer, nn.Conv2d) and layer.kernel_size == (3, 3) for layer in network.modules()) == 12
    network.head = nn.Identity()
    assert sum(weight.numel() for weight in network.parameters()) == 12_424_320


def test_resnet12_batches_over_tasks(episodes):
    method = build("maml", ResNet12((1, 8, 8), 3, widths=(2, 2, 3, 3)))
    assert_close(outcome(VmapEngine(method), episodes), outcome(Engine(method), episodes))


@pytest.mark.parametrize(("shape", "norm"), [((1, 28, 28), True), ((3, 9, 5), False)])
def test_one_step_makes_unit_conv_a_classifier_by_cosines(shape, norm):
    network = UnitConv(shape, 3, widths=(2, 3, 3, 4), feature_norm=6.0, norm=norm).double()
    support, query = torch.rand(2, 3, *shape, dtype=torch.float64)
    body = nn.Sequential(*list(network)[:-2])
    cosines = torch.cosine_similarity(body(query)[:, None], body(support), dim=-1)
    method = MAML(network, inner_lr=0.5)
    scores = method.predict(method.adapt(Examples(support, torch.arange(3))), query)
    assert_close(scores, 0.5 * 6**2 / 3 * (cosines - cosines.mean(dim=1, keepdim=True)), rtol=0, atol=1e-3)
    assert torch.allclose(body(query)[:1], body(query[:1])) != norm


def test_photo_conv_trains_on_any_size_and_is_tested_with_each_images_mirror_image():
    network = PhotoConv((3, 20, 20), 3, widths=(4, 4, 4, 6), feature_norm=2.0).double()
    network.head = nn.Identity()
    for images in (torch.rand(3, 3, side, side + 2, dtype=torch.float64) for side in (11, 20)):
        assert_close(network.train()(images).norm(dim=1), images.new_full([3], 2.0), rtol=1e-3, atol=0)
        assert not torch.allclose(network(images), network(images.flip(-1)))
        assert_close(network.eval()(images), network(images.flip(-1)))
        assert_close(network(images)[:1], network(images[:1]))


def test_photo_conv_with_batch_norm_reads_one_view_and_becomes_a_plain_network():
    method = MAML(PhotoConv((3, 12, 12), 3, widths=(4, 4), norm=True)).double().eval()
    support, query = Examples(torch.rand(3, 3, 12, 12).double(), torch.arange(3)), torch.rand(2, 3, 12, 12).double()
    assert_close(meta_exp.adapt(method, *support)(query), method.predict(method.adapt(support), query, "support"))
    with pytest.raises(UsageError, match="only one view"):
        PhotoConv((3, 12, 12), 3, norm=True, test_window=0.5)


def test_photo_conv_takes_half_of_its_test_features_from_a_grid_of_windows():
    network = PhotoConv((3, 20, 28), 3, widths=(4, 4, 6), test_window=0.5).double()
    network.head = network.scale = nn.Identity()
    images = torch.rand(3, 3, 20, 28, dtype=torch.float64)
    one_view = network.train()
    expected = (one_view(images) + one_view(images.flip(-1))) / 4
    for row in range(3):
        for column in range(3):
            window = images[..., 5 * row : 5 * row + 10, 7 * column : 7 * column + 14]
            expected += one_view(window.flip(-1) if (row + column) % 2 else window) / 18
    assert_close(network.eval()(images), expected)
    assert_close(network(images[:1]), expected[:1])


@pytest.mark.parametrize("kind", [LSTMMetaLearner, FOMAML])
def test_a_zero_head_adapts_but_is_never_meta_learned(episodes, kind):
    method = kind(Conv4((1, 8, 8), 3, width=3, head_init="xavier"), inner_steps=2, zero_head=True).double()
    Engine(method).meta_gradient(episodes, "batch")
    start, *_, end = (adapted.params for adapted in method.iterates(episodes.select(0).support))
    assert (start["head.weight"].any(), start["head.weight"].grad, end["head.weight"].any()) == (False, None, True)
    assert start["block1.conv.weight"].grad.any()
