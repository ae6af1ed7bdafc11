"""Other people's networks: exact meta-gradients, and pretrained weights with their own normalisation."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.testing import assert_close
from toys import TINY, random_episodes

import meta_exp
from meta_exp import Learner, UsageError
from meta_exp.algorithms import MAML
from meta_exp.config.compose import composer, resolve
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.learners import Timm, Torchvision


class Rows(nn.Module):
    """Reads an image as a sequence of rows."""

    def __init__(self, *layers):
        super().__init__()
        self.body, self.head = nn.Sequential(*layers), nn.Linear(64, 3)

    def forward(self, x):
        return self.head(self.body(x[:, 0]).flatten(1))


def with_statistics(module):
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.5, 2)
    return module


def tied():
    first, second, norm = nn.Linear(8, 8), nn.Linear(8, 8), nn.BatchNorm1d(8)
    second.weight = first.weight
    return Rows(first, norm, nn.Tanh(), second, norm, nn.Tanh(), first)


NETWORKS = {
    "new statistics": lambda: Rows(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh()),
    "trained statistics": lambda: with_statistics(Rows(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())),
    "attention": lambda: Rows(nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=True), nn.RMSNorm(8)),
    "tied": tied,
    "frozen": lambda: Rows(nn.Linear(8, 8).requires_grad_(False), nn.Tanh(), nn.Linear(8, 8)),
    "dropout": lambda: Rows(nn.Linear(8, 8), nn.Tanh(), nn.Dropout(0.3)),
}


def loss_after_ordinary_sgd(network, episode, names, frozen_statistics):
    """No code of ours: a copy of the module, and torch's optimiser."""
    network = copy.deepcopy(network).train(not frozen_statistics)
    sgd = torch.optim.SGD([network.get_parameter(name) for name in names], lr=0.125)
    torch.manual_seed(1)
    for _ in range(2):
        sgd.zero_grad()
        F.cross_entropy(network(episode.support.x), episode.support.y).backward()
        sgd.step()
    return F.cross_entropy(network(episode.query.x), episode.query.y).item()


@pytest.mark.parametrize("layers", [["*"], ["head"]], ids=str)
@pytest.mark.parametrize("engine", [Engine, VmapEngine])
@pytest.mark.parametrize("kind", NETWORKS)
def test_meta_gradients_match_finite_differences_of_ordinary_sgd(kind, engine, layers):
    network, episodes = NETWORKS[kind]().double(), random_episodes(1)
    maml = MAML(Learner(copy.deepcopy(network), layers), 0.125, inner_steps=2).double()
    before = copy.deepcopy(maml.state_dict())
    torch.manual_seed(1)
    engine(maml).meta_gradient(episodes, "batch")
    assert_close(maml.state_dict(), before, rtol=0, atol=0)

    adapted = [
        name for name, w in network.named_parameters() if w.requires_grad and (layers == ["*"] or "head" in name)
    ]
    for name, weight in network.named_parameters():
        gradient = maml.learner.module.get_parameter(name).grad
        if not weight.requires_grad:
            assert gradient is None
            continue
        direction, start, losses = torch.randn_like(weight), weight.data, []
        for sign in (1, -1):
            weight.data = start + sign * 1e-6 * direction
            losses.append(loss_after_ordinary_sgd(network, episodes.select(0), adapted, kind == "trained statistics"))
        weight.data = start
        assert (gradient * direction).sum() == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5, abs=1e-7), name


@pytest.mark.parametrize("kind", ["trained statistics", "attention", "dropout"])
def test_they_evaluate_and_export(kind):
    maml, episodes = MAML(NETWORKS[kind](), 0.1).double().eval(), random_episodes(2)
    assert_close(*(engine(maml).scores(episodes, ("support",)) for engine in (Engine, VmapEngine)))
    support, query, _ = episodes.select(0)
    exported = torch.export.export(meta_exp.adapt(maml, *support), (query.x,)).module()
    assert_close(exported(query.x), maml.predict(maml.adapt(support), query.x, "support"))


def test_a_tied_weight_answers_to_each_of_its_names():
    assert Learner(tied(), ["body.3"]).adapted_names == ["body.0.weight", "body.3.bias"]
    assert "body.0.weight" not in Learner(tied(), ["*", "-body.3"]).adapted_names


@pytest.mark.slow
def test_timm_weights_bring_their_normalisation_and_a_checkpoint_needs_them_no_more(meta_train):
    timm = pytest.importorskip("timm")
    original = with_statistics(timm.create_model("test_resnet", num_classes=1000)).eval()
    torch.save(original.state_dict(), "weights.pt")
    keys = ["learner=timm", "learner.name=test_resnet", "learner.weights=weights.pt", "learner.resize=28"]
    keys += ["learner.freeze=[body]", "n_query=1", "logger=none", "engine=loop", "stage=train", "hydra.run.dir=run"]
    assert meta_train(*keys, *TINY, "n_way=2", "train_n_way=2") == 0
    Path("weights.pt").unlink()

    learner, x = meta_exp.load("run").algorithm.learner, torch.rand(2, 1, 28, 28)
    assert not learner.uses_batch_statistics
    assert learner.module.head.weight.any()
    normalise = torchvision.transforms.Normalize(original.pretrained_cfg["mean"], original.pretrained_cfg["std"])
    features = original.forward_head(original.forward_features(normalise(x.expand(-1, 3, -1, -1))), pre_logits=True)
    assert_close(learner({}, x), learner.module.head(4 * F.normalize(features)))


def test_torchvision_weights_bring_their_normalisation(monkeypatch):
    original = with_statistics(torchvision.models.shufflenet_v2_x0_5()).eval()
    monkeypatch.setattr(torchvision.models._api, "load_state_dict_from_url", lambda *_, **__: original.state_dict())
    network = Torchvision((3, 96, 96), 5, "shufflenet_v2_x0_5", feature_norm=None).eval()
    original.fc, x = nn.Identity(), torch.rand(2, 3, 96, 96)
    network.head = nn.Identity()
    normalise = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert_close(network(x), original(normalise(x)), rtol=1e-3, atol=1e-9)


def test_a_vit_takes_another_size_and_dinov2_defaults_to_224():
    assert Timm((3, 8, 8), 2, "test_vit", pretrained=False, resize=32)(torch.rand(1, 3, 8, 8)).shape == (1, 2)
    with composer() as configs:
        learner = configs.compose(["learner=timm"]).learner
        assert learner.resize is None
        learner.name = "vit_small_patch14_dinov2.lvd142m"
        assert learner.resize == 224


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "resnet19"}, "Did you mean resnet1"),
        ({"name": "hf-hub:someone/model"}, "isn't one of"),
        ({"weights": "missing.pt"}, "isn't a file"),
        ({"name": "test_vit", "pretrained": False, "resize": 40}, "must be a multiple of 16"),
        ({"name": "mixer_s32_224", "pretrained": False, "resize": 32}, "takes only 224"),
        ({"name": "test_resnet", "pretrained": False, "freeze": ["layer1"]}, "The layers are: body, head"),
    ],
)
def test_bad_options_of_timm(options, message):
    pytest.importorskip("timm")
    with pytest.raises(UsageError, match=message):
        Timm((3, 32, 32), 5, **options)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["timm", "torchvision"])
def test_a_pretrained_learner_has_its_own_rates_which_the_command_line_beats(learner):
    def compose(*keys):
        with composer() as configs:
            return resolve(configs.compose([f"learner={learner}", "dataset=cifar_fs", *keys]))

    assert (compose()["meta_lr"], compose()["algorithm"]["inner_lr"]) == (1e-4, 2.0)
    assert compose("algorithm=protonet", "meta_lr=0.5")["meta_lr"] == 0.5
