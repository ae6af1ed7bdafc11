"""Each method against its paper's equation, stated again with stock torch layers and optimisers, in float64."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from meta_exp.algorithms import (
    ANIL,
    MAML,
    R2D2,
    Finetune,
    LearnedOptimizer,
    MAMLPlusPlus,
    MatchingNetwork,
    MetaSGD,
    NearestNeighbor,
    Oracle,
    ProtoMAML,
    ProtoNet,
    Reptile,
)
from meta_exp.algorithms.finetune import RATES
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Episode, Examples, Shape
from meta_exp.core.learner import Learner
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Sinusoid

UNEQUAL = [2, 0, 1, 0, 2, 0]  # support labels in no order, and unequal in number


@pytest.fixture(autouse=True)
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def network(float64):
    norm = nn.BatchNorm1d(5, track_running_stats=False)
    return nn.Sequential(nn.Linear(4, 5, bias=False), norm, nn.Tanh(), nn.Linear(5, 3))


@pytest.fixture
def episode(float64):
    support, query = (
        Examples(torch.randn(6, 4), torch.tensor(UNEQUAL)),
        Examples(torch.randn(9, 4), torch.arange(9) % 3),
    )
    return Episode(support, query, torch.tensor([7, 2, 5]))


def loss_of(network, examples):
    return F.cross_entropy(network(examples.x), examples.y)


def gradient_of(network, examples):
    return torch.autograd.grad(loss_of(network, examples), list(network.parameters()))


def trained(network, optimizer, batches, **options):
    network = copy.deepcopy(network).requires_grad_()
    optimizer = optimizer(network.parameters(), **options)
    for batch in batches:
        optimizer.zero_grad()
        loss_of(network, batch).backward()
        optimizer.step()
    return network


def shake(module, size=0.3):
    for weight in module.parameters():
        weight.data += size * torch.randn_like(weight)
    return module


def assert_gradient_matches_differences(algorithm, episode):
    def loss(*_):  # gradcheck moves the weights in place
        return algorithm.meta_loss(episode)[0]

    assert torch.autograd.gradcheck(loss, tuple(algorithm.parameters()), fast_mode=True)


def test_meta_sgd_steps_by_a_rate_for_each_weight(network, episode):
    method = MetaSGD(copy.deepcopy(network))
    rates = parameters_to_vector(shake(method.rule).parameters())
    gradient = parameters_to_vector(gradient_of(network, episode.support))
    vector_to_parameters(parameters_to_vector(network.parameters()) - rates * gradient, network.parameters())
    assert_close(method.meta_loss(episode)[0], loss_of(network, episode.query))
    assert_gradient_matches_differences(method, episode)


def test_anil_is_sgd_on_the_head_and_meta_learns_the_body(network, episode):
    method, (support, query, _) = ANIL(copy.deepcopy(network), inner_lr=0.3, inner_steps=3), episode
    head = trained(network[3], torch.optim.SGD, [Examples(network[:3](support.x).detach(), support.y)] * 3, lr=0.3)
    assert_close(method.meta_loss(episode)[1], head(network[:3](query.x)))
    assert_gradient_matches_differences(method, episode)


def test_anil_from_a_zero_head_trains_on_more_classes_than_the_head_has(network, episode):
    narrow = nn.Sequential(*copy.deepcopy(network[:3]), nn.Linear(network[3].in_features, 2))
    method, (support, query, _) = ANIL(narrow, inner_lr=0.3, inner_steps=3, zero_head=True), episode
    zeros = network[3]
    for weight in zeros.parameters():
        nn.init.zeros_(weight)
    head = trained(zeros, torch.optim.SGD, [Examples(network[:3](support.x).detach(), support.y)] * 3, lr=0.3)
    assert_close(method.meta_loss(episode)[1], head(network[:3](query.x)))
    method.set_ways(3)
    assert_close(method.predict(method.adapt(support), query.x), head(network[:3](query.x)))
    assert_gradient_matches_differences(method, episode)


@pytest.mark.parametrize("query_norm", ["batch", "support"])
def test_anil_is_maml_with_only_the_head_adapted(network, episode, query_norm):
    maml = MAML(Learner(copy.deepcopy(network), ["3"]), inner_lr=0.1, inner_steps=5)
    assert_close(ANIL(network).meta_loss(episode, query_norm), maml.meta_loss(episode, query_norm))


@pytest.mark.parametrize(
    ("progress", "weights"), [(0, [1 / 2, 1 / 2]), (0.05, [1 / 4, 3 / 4]), (0.1, [0, 1]), (0.5, [0, 1])]
)
def test_maml_pp_weighs_the_steps_and_has_rates_and_norms_for_each(network, episode, progress, weights):
    method = MAMLPlusPlus(copy.deepcopy(network), inner_steps=2)
    shake(method.rule, 0.05)
    expected, (scales, shifts) = 0, method.rule.values
    for step, share in enumerate(weights):
        first, _, _, last, bias = gradient_of(network, episode.support)
        moving = network[0].weight, network[3].weight, network[3].bias
        for weight, gradient, rate in zip(moving, (first, last, bias), method.rule.rates[step], strict=True):
            weight.data -= rate.data * gradient
        network[1].weight.data, network[1].bias.data = scales[step].data, shifts[step].data
        expected += share * loss_of(network, episode.query)
    method.anneal(progress)
    assert_close(method.meta_loss(episode)[0], expected)


def test_maml_pp_is_first_order_until_it_is_exact(network, episode):
    method = MAMLPlusPlus(copy.deepcopy(network), inner_lr=0.3, inner_steps=1, first_order_until=0.5)
    adapted = trained(network, torch.optim.SGD, [episode.support], lr=0.3)
    adapted[1] = network[1]
    early = method.anneal(0.49)
    method.meta_loss(episode)[0].backward()
    assert_close(method.learner.module[0].weight.grad, gradient_of(adapted, episode.query)[0])
    assert method.anneal(0.5) != early  # or a compiled engine would keep the first-order graph
    assert_gradient_matches_differences(method, episode)


@pytest.mark.parametrize(
    ("name", "optimizer", "options"),
    [("sgd", torch.optim.SGD, {}), ("adam", torch.optim.Adam, {"betas": (0.0, 0.999)})],
)
def test_reptile_moves_the_start_towards_the_trained_weights(network, episode, name, optimizer, options):
    method = Reptile(copy.deepcopy(network), inner_lr=0.05, inner_steps=3, inner_optimizer=name, inner_batch_size=3)
    x, y = episode.support
    even, odd = Examples(x[[0, 2, 4]], y[[0, 2, 4]]), Examples(x[[1, 3, 5]], y[[1, 3, 5]])
    start = parameters_to_vector(network.parameters())
    end = parameters_to_vector(trained(network, optimizer, [even, odd, even], lr=0.05, **options).parameters())
    method.meta_loss(episode)[0].backward()
    torch.optim.SGD(method.parameters(), lr=0.25).step()
    assert_close(parameters_to_vector(method.learner.parameters()), start + 0.25 * (end - start))


def test_reptile_with_whole_outer_steps_is_one_adam_over_all_its_tasks(network):
    method = Reptile(copy.deepcopy(network), inner_lr=0.05, inner_steps=2)
    first, second, unseen = (Examples(torch.randn(6, 4), torch.tensor(UNEQUAL)) for _ in range(3))
    for task in (first, second):
        method.zero_grad()
        method.meta_loss(Episode(task, task, torch.arange(3)))[0].backward()
        torch.optim.SGD(method.parameters(), lr=1).step()
    batches = [first, first, second, second, unseen, unseen]
    expected = parameters_to_vector(
        trained(network, torch.optim.Adam, batches, lr=0.05, betas=(0.0, 0.999)).parameters()
    )
    for _ in range(2):  # adapting to a task leaves no trace of it
        assert_close(parameters_to_vector(method.eval().adapt(unseen).params.values()), expected)


def test_each_of_reptiles_batches_holds_every_class():
    y = torch.arange(20).repeat_interleave(5)
    x = torch.eye(20)[y]
    method = Reptile(nn.Linear(20, 20, bias=False), inner_steps=1, inner_batch_size=10)
    moved = method.adapt(Examples(x, y)).params["weight"] - method.start()["weight"]
    assert (moved.diagonal() > 0).all()


def stock_cell(cell):
    """An nn.LSTMCell that computes with the very weights of one of ours."""
    weight, size = cell.gates.weight, cell.hidden_size
    stock = nn.LSTMCell(weight.shape[1] - size, size)
    weights = {"weight_ih": weight[:, :-size], "weight_hh": weight[:, -size:], "bias_ih": cell.gates.bias}
    return lambda x, state: torch.func.functional_call(stock, weights | {"bias_hh": torch.zeros(4 * size)}, (x, state))


@pytest.mark.parametrize("truncate_every", [None, 2])
def test_the_learned_optimizer_adds_the_output_of_a_two_layer_lstm(network, episode, truncate_every):
    method = LearnedOptimizer(copy.deepcopy(network), inner_steps=4, truncate_every=truncate_every, hidden_size=3)
    rule, names = shake(method.rule), dict(network.named_parameters())

    def loss_at(theta, examples):
        pieces = theta.split([weight.numel() for weight in names.values()])
        weights = {name: piece.view_as(names[name]) for name, piece in zip(names, pieces, strict=True)}
        return F.cross_entropy(torch.func.functional_call(network, weights, examples.x), examples.y)

    theta, first, second, expected = parameters_to_vector(network.parameters()).detach(), None, None, 0
    for step in range(4):
        if step == truncate_every:
            theta, first, second = theta.detach(), [s.detach() for s in first], [s.detach() for s in second]
        gradient = torch.func.grad(loss_at)(theta.detach(), episode.support).tolist()
        inputs = [
            (math.log(abs(g)) / 10, math.copysign(1, g)) if abs(g) >= math.exp(-10) else (-1, math.exp(10) * g)
            for g in gradient
        ]
        first = stock_cell(rule.first_layer)(torch.tensor(inputs), first)
        second = stock_cell(rule.second_layer)(first[0], second)
        theta = theta + 0.1 * rule.output(second[0])[:, 0]
        expected = expected + loss_at(theta, episode.query) / 4

    loss, learned = method.meta_loss(episode)[0], [weight for weight in method.parameters() if weight.requires_grad]
    assert set(learned) == set(rule.parameters())
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, learned), torch.autograd.grad(expected, learned))


def test_protonet_scores_by_distance_to_class_means(network, episode):
    (support, query, _), body = episode, copy.deepcopy(network[:3])
    prototypes = torch.stack([body(support.x)[support.y == label].mean(dim=0) for label in range(3)])
    method = ProtoNet(network, n_outputs=3)
    assert_close(method.meta_loss(episode)[1], -(torch.cdist(body(query.x), prototypes) ** 2))
    assert_gradient_matches_differences(method, episode)


@pytest.mark.parametrize("n_support", [4, 9], ids=["Woodbury form", "more examples than features"])
@pytest.mark.parametrize("is_regression", [False, True])
def test_r2d2_predicts_by_penalised_least_squares(network, episode, n_support, is_regression):
    y = torch.randn(n_support, 3) if is_regression else torch.arange(n_support) % 3
    support, query = Examples(torch.randn(n_support, 4), y), episode.query
    episode = Episode(support, query._replace(y=torch.randn(9, 3)) if is_regression else query, episode.task)
    x, query_x = (torch.cat([network[:3](x), torch.ones(len(x), 1)], dim=1) for x in (support.x, query.x))
    # Rows of √λ I with targets of zero turn the penalty into ordinary least squares.
    targets = torch.cat([y if is_regression else 10 * F.one_hot(y), torch.zeros(6, 3)])
    head = torch.linalg.lstsq(torch.cat([x, math.sqrt(0.3) * torch.eye(6)]), targets).solution

    method = R2D2(network, ridge=0.3)
    nn.init.constant_(method.log_scale, math.log(2))
    nn.init.constant_(method.bias, 0.7)
    assert_close(method.meta_loss(episode)[1], 2 * query_x @ head + 0.7)
    assert_close(method.predict(method.adapt(support), query.x), 2 * query_x @ head + 0.7)
    assert_gradient_matches_differences(method, episode)


def test_proto_maml_is_sgd_from_protonets_classifier(network, episode):
    (support, query, _), narrow = episode, nn.Sequential(*copy.deepcopy(network[:3]), nn.Linear(5, 2))
    prototypes = torch.stack([network[:3](support.x)[support.y == label].mean(dim=0) for label in range(3)])
    network[3].weight.data, network[3].bias.data = 2 * prototypes, -(prototypes.norm(dim=1) ** 2)
    expected = trained(network, torch.optim.SGD, [support] * 2, lr=0.3)(query.x)

    method = ProtoMAML(narrow, inner_lr=0.3, inner_steps=2, second_order=True)
    assert_close(method.meta_loss(episode)[1], expected)  # It trains on more classes than its head has.
    method.set_ways(3)
    before, _, after = (method.predict(adapted, query.x) for adapted in method.iterates(support))
    assert_close(before.softmax(dim=1), (-(torch.cdist(network[:3](query.x), prototypes) ** 2)).softmax(dim=1))
    assert_close(after, expected)
    trained_weights = tuple(weight for weight in method.parameters() if weight.requires_grad)
    assert torch.autograd.gradcheck(lambda *_: method.meta_loss(episode)[0], trained_weights, fast_mode=True)


def test_first_order_proto_maml_still_learns_through_the_prototypes(network, episode):
    """With a vanishing inner rate, its meta-gradient is ProtoNet's."""
    methods = ProtoMAML(copy.deepcopy(network), inner_lr=1e-12), ProtoNet(network, n_outputs=3)
    assert_close(*(torch.autograd.grad(m.meta_loss(episode)[0], m.learner.module[0].weight) for m in methods))


def test_proto_maml_needs_a_head_with_a_bias():
    with pytest.raises(UsageError, match="a bias"):
        ProtoMAML(nn.Linear(4, 3, bias=False))


def attention_vote(queries, support, labels, scale=1.0):
    attention = (scale * F.cosine_similarity(queries[:, None], support[None], dim=-1)).softmax(dim=1)
    return attention @ F.one_hot(labels).double()


@pytest.mark.parametrize("scale", [None, 10.0])
def test_matching_is_a_vote_by_attention(network, episode, scale):
    (support, query, _), body = episode, copy.deepcopy(network[:3])
    expected = attention_vote(body(query.x), body(support.x), support.y, scale or 1)
    method = MatchingNetwork(network, n_outputs=3, cosine_scale=scale)
    loss, prediction = method.meta_loss(episode)
    assert_close(prediction.softmax(dim=1), expected)
    assert_close(loss, F.nll_loss(expected.log(), query.y))
    assert ("log_scale" in dict(method.named_parameters())) == bool(scale)
    assert_gradient_matches_differences(method, episode)


def test_matching_stays_finite_under_any_scale(network, episode):
    assert MatchingNetwork(network, n_outputs=3, cosine_scale=1e6).meta_loss(episode)[1].isfinite().all()


def test_full_context_embeddings_follow_the_appendix(network, episode):
    (support, query, _), body = episode, copy.deepcopy(network[:3])
    method = MatchingNetwork(network, n_outputs=3, full_context=True, context_steps=2)
    plain, context = body(support.x), method.context
    g = list(plain)
    for cell, order in ((context.forwards, range(6)), (context.backwards, range(5, -1, -1))):
        state = None
        for i in order:
            state = stock_cell(cell)(plain[i], state)
            g[i] = g[i] + state[0]
    g, f = torch.stack(g), []
    for x in body(query.x):
        h = c = torch.zeros(5)
        for _ in range(2):
            r = sum(a * g_i for a, g_i in zip((g @ h).softmax(dim=0), g, strict=True))
            h, c = stock_cell(context.reader)(torch.cat([x, r]), (h, c))
            h = h + x
        f.append(h)
    assert_close(method.meta_loss(episode)[1].softmax(dim=1), attention_vote(torch.stack(f), g, support.y))


def test_nearest_neighbor_takes_the_label_of_the_closest_example(network, episode):
    (support, query, _), body = episode, copy.deepcopy(network[:3])
    method = NearestNeighbor(network, n_outputs=3, n_train_classes=8)
    closest = F.cosine_similarity(body(query.x)[:, None], body(support.x)[None], dim=-1).max(dim=1)
    best = method.predict(method.adapt(support), query.x).max(dim=1)
    assert_close(best.values, closest.values)
    assert_close(best.indices, support.y[closest.indices])


@pytest.mark.parametrize("baseline", [Finetune, lambda network, **sizes: NearestNeighbor(network, 3, **sizes)])
def test_pretraining_classifies_among_all_training_classes(network, episode, baseline):
    (support, query, _), body = episode, copy.deepcopy(network[:3])
    method = baseline(network, n_train_classes=8)
    classes = torch.tensor([{0: 7, 1: 2, 2: 5}[label] for label in support.y.tolist() + query.y.tolist()])
    expected = F.cross_entropy(method.classifier(body(torch.cat([support.x, query.x]))), classes)
    assert_close(method.meta_loss(episode)[0], expected)


def test_finetune_is_sgd_from_a_head_of_zeros(network, episode):
    method = Finetune(copy.deepcopy(network), inner_lr=0.2, inner_steps=3, n_train_classes=8).eval()
    for weight in network[3].parameters():
        nn.init.zeros_(weight)
    expected = trained(network, torch.optim.SGD, [episode.support] * 3, lr=0.2)
    assert_close(method.adapt(episode.support).params, dict(expected.named_parameters()))


def test_finetune_keeps_the_best_rate_in_its_checkpoint_unless_one_is_given():
    tuned, loaded, given = (Finetune(nn.Linear(1, 1), inner_lr) for inner_lr in (None, None, 0.7))
    for method in (tuned, given):
        method.tune(lambda method=method: -abs(method.rule.lr.item() - RATES[2]))
    for method in (loaded, given):
        method.load_state_dict(tuned.state_dict())
    assert [method.rule.lr.item() for method in (tuned, loaded, given)] == [RATES[2], RATES[2], 0.7]


def test_the_oracle_is_given_amplitude_and_phase():
    class Formula(nn.Linear):
        def forward(self, inputs):
            x, amplitude, phase = inputs.split(1, dim=1)
            return amplitude * torch.sin(x - phase)

    oracle = Oracle(Formula(3, 1))
    episodes = oracle.observe(evaluation_tasks(Sinusoid(), "val", Shape(None, 5, 20), range(3)))
    assert max(oracle.meta_loss(episodes.select(task))[0] for task in range(3)) < 1e-10
