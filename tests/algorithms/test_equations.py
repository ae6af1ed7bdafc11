"""Each method against its paper's equation, stated again with stock torch layers and optimisers, in float64."""

import copy
import functools
import math

import pytest
import scipy.optimize
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.testing import assert_close

from meta_exp.algorithms import (
    ANIL,
    BOIL,
    MAML,
    R2D2,
    TIM,
    Finetune,
    InContext,
    LearnedOptimizer,
    Logistic,
    MAMLPlusPlus,
    MatchingNetwork,
    MetaBaseline,
    MetaCurvature,
    MetaSGD,
    NearestNeighbor,
    Oracle,
    ProtoMAML,
    ProtoNet,
    Reptile,
    SimpleShot,
)
from meta_exp.algorithms.ensemble import Ensemble
from meta_exp.algorithms.finetune import RATES
from meta_exp.algorithms.logistic import logistic_regression
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Episode, Examples, Shape
from meta_exp.core.learner import Learner
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Sinusoid
from meta_exp.learners import MLP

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


def means_of(features, labels):
    return torch.stack([features[labels == label].mean(dim=0) for label in range(3)])


@pytest.mark.parametrize("centre", [True, False])
def test_simpleshot_takes_the_nearest_mean_of_centred_features_of_unit_length(network, episode, centre):
    method, body, (support, query, _) = SimpleShot(copy.deepcopy(network), 3, 8, centre), network[:3], episode
    surveyed = [torch.randn(n, 4) for n in (3, 7)]
    with torch.no_grad():
        method.survey(surveyed)
    mean = centre * (body(surveyed[0]).sum(dim=0) + body(surveyed[1]).sum(dim=0)) / 10
    means = means_of(F.normalize(body(support.x) - mean), support.y)
    expected = -torch.cdist(F.normalize(body(query.x) - mean), means).square()
    assert_close(method.predict(method.adapt(support), query.x), expected)


@pytest.mark.parametrize(("n_way", "n", "width", "penalty"), [(5, 5, 30, 1.0), (20, 100, 40, 1.0), (3, 900, 6, 0.3)])
def test_logistic_regression_finds_the_optimum_that_lbfgs_does(n_way, n, width, penalty):
    labels = torch.cat([torch.arange(n_way), torch.randint(n_way, (n - n_way,)) // 2])
    x = F.normalize(torch.randn(n_way, width)[labels] + torch.randn(n, width) + 1)

    def loss_and_gradient(vector):
        w = torch.tensor(vector).view(width + 1, n_way).requires_grad_()
        loss = F.cross_entropy(x @ w[1:] + w[0], labels, reduction="sum") + penalty / 2 * w[1:].square().sum()
        return loss.item(), torch.autograd.grad(loss, w)[0].flatten().numpy()

    start = [0.0] * (width + 1) * n_way
    best = torch.tensor(scipy.optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=1e-12).x)
    best, found = best.view(width + 1, n_way), logistic_regression(x, F.one_hot(labels).double(), penalty)
    expected = (x @ best[1:] + best[0]).softmax(dim=1)
    assert_close((x @ found["weights"] + found["intercepts"]).softmax(dim=1), expected, rtol=0, atol=0.01)


def test_logistic_fits_five_fixed_views_of_each_image():
    images, labels = torch.rand(2, 1, 16, 16), torch.arange(2)
    method = Logistic(MLP((1, 16, 16), 2, hidden=[]), 2, 8, penalty=0.5, augment=True)
    views, memory = (adapted := method.adapt(Examples(images, labels))).support.x.view(5, 2, 1, 16, 16), adapted.params
    moved = [each.roll((by, by), (2, 3)) for each in (images, images.flip(3)) for by in (1, -1)]
    assert_close(views[..., 1:-1, 1:-1], torch.stack([images, *moved])[..., 1:-1, 1:-1])
    x, y = F.normalize(views.view(10, -1)), F.one_hot(labels.repeat(5))
    residuals = y - method.predict(adapted, views.flatten(0, 1)).softmax(dim=1)
    assert_close(x.T @ residuals, 0.5 * memory["weights"])  # The gradient is zero.
    with pytest.raises(UsageError, match="aren't images"):
        method.adapt(Examples(images.flatten(1), labels))


@pytest.mark.parametrize(("alpha", "weights"), [(None, (1, 10, 1)), (3.0, (1, 1, 1))])
def test_tim_is_adam_on_the_papers_loss(network, episode, alpha, weights):
    method, (support, query, _) = TIM(copy.deepcopy(network), 3, 8, alpha, inner_lr=0.02, inner_steps=8), episode
    known, unknown = (F.normalize(network[:3](x)).detach() for x in (support.x, query.x))
    w = means_of(known, support.y).requires_grad_()

    def logits(x):
        return -15 / 2 * (x[:, None] - w).square().sum(dim=2)

    def entropy(p):
        return (1 - (p**alpha).sum(-1)) / (alpha - 1) if alpha else torch.distributions.Categorical(p).entropy()

    optimizer = torch.optim.Adam([w], lr=0.02)
    for _ in range(8):
        p = logits(unknown).softmax(dim=1)
        terms = F.cross_entropy(logits(known), support.y), -entropy(p.mean(dim=0)), entropy(p).mean()
        optimizer.zero_grad()
        sum(weight * term for weight, term in zip(weights, terms, strict=True)).backward()
        optimizer.step()
    assert_close(method.predict(method.adapt(support), query.x), logits(unknown))


def test_meta_baseline_trains_a_classifier_and_then_a_scaled_cosine_to_the_means(network, episode):
    method, body, (support, query, ids) = MetaBaseline(copy.deepcopy(network), 3, 8, 0.5), network[:3], episode
    assert method.anneal(0.49)
    of_all_classes = method.classifier(body(torch.cat([support.x, query.x])))
    assert_close(method.meta_loss(episode)[0], F.cross_entropy(of_all_classes, ids[torch.cat([support.y, query.y])]))
    assert not method.anneal(0.5)
    cosines = F.cosine_similarity(body(query.x)[:, None], means_of(body(support.x), support.y), dim=2)
    assert_close(method.meta_loss(episode)[0], F.cross_entropy(10 * cosines, query.y))


def test_boil_is_sgd_on_the_body_and_meta_learns_the_head(network, episode):
    method = BOIL(copy.deepcopy(network), inner_lr=0.3, inner_steps=2)
    adapted = trained(network, lambda ws, lr: torch.optim.SGD(list(ws)[:-2], lr), [episode.support] * 2, lr=0.3)
    assert_close(method.meta_loss(episode)[1], adapted(episode.query.x))
    assert_gradient_matches_differences(method, episode)
    method.set_ways(2)
    assert_close(method.learner({}, episode.query.x), network(episode.query.x)[:, :2])
    with pytest.raises(UsageError, match="has rows for 2 classes"):
        method.set_ways(3)


def test_boil_replaces_a_head_of_zeros_through_which_nothing_would_adapt(network):
    nn.init.zeros_(network[3].weight)
    BOIL(network)
    assert_close(network[3].weight @ network[3].weight.T, torch.eye(3))


def test_meta_curvature_multiplies_each_gradient_by_a_kronecker_product(episode):
    network = nn.Sequential(nn.Unflatten(1, (2, 1, 2)), nn.Conv2d(2, 4, (3, 2), padding=1), nn.Tanh(), nn.Flatten())
    method = MetaCurvature(copy.deepcopy(network.append(nn.Linear(12, 3))), inner_lr=0.3)
    gradients = gradient_of(network, episode.support)
    for weight, gradient, factors in zip(network.parameters(), gradients, shake(method.rule).factors, strict=True):
        matrix = functools.reduce(torch.kron, factors) if weight.dim() > 1 else factors[0].diag()
        weight.data -= 0.3 * (matrix @ gradient.flatten()).view_as(weight)
    assert_close(method.meta_loss(episode)[1], network(episode.query.x))
    assert_gradient_matches_differences(method, episode)


@pytest.mark.parametrize("has_classes", [True, False])
def test_in_context_is_one_transformer_over_all_examples_that_attends_only_to_the_support_set(episode, has_classes):
    support, query, _ = episode
    y = support.y if has_classes else torch.randn(6, 3)
    method = shake(InContext(MLP((4,), 3, hidden=[6]), layers=2, heads=2, head_size=3))
    tokens, bias = method.learner({}, torch.cat([support.x, query.x])), torch.zeros(2, 15, 15)
    if not has_classes:
        tokens = tokens + F.pad(method.embed_target(y), (0, 0, 0, 9))
    for block in method.blocks:
        bias[:, :, 6:] = -math.inf
        bias[:, :6, :6] = block.class_bias[:, None, None] * (y[:, None] == y) if has_classes else 0
        projections, x = (block.query, block.key, block.value), F.rms_norm(tokens, [6], eps=1e-6)
        read = F.scaled_dot_product_attention(*(each(x).view(15, 2, 3).transpose(0, 1) for each in projections), bias)
        tokens = tokens + block.gains[0] * block.output(torch.cat(list(read), dim=1))
        tokens = tokens + block.gains[1] * block.feed_forward(F.rms_norm(tokens, [6], eps=1e-6))
    expected = method.head(tokens[6:])
    if has_classes:
        attention = (method.log_scale.exp() * F.cosine_similarity(tokens[6:, None], tokens[:6], dim=2)).softmax(dim=1)
        expected = (attention @ F.one_hot(y).double()).log()
    order = torch.tensor([3, 5, 0, 1, 4, 2])
    assert_close(method.predict(method.adapt(Examples(support.x, y).select(order)), query.x), expected)


@pytest.mark.parametrize("kind", [SimpleShot, Logistic, MetaBaseline, functools.partial(TIM, inner_steps=3), InContext])
def test_an_empty_class_and_a_row_of_padding_change_no_other_score(episode, kind):
    (support, query, _), network = episode, MLP((4,), 3, hidden=[6])
    method = shake(kind(network) if kind is InContext else kind(network, 3, 8))
    expected = method.predict(method.adapt(support), query.x)
    method.set_ways(4)
    padded = Examples(torch.cat([support.x, torch.randn(1, 4)]), torch.cat([support.y, torch.tensor([-1])]))
    scores = method.predict(method.adapt(padded), query.x)
    assert_close(scores[:, :3], expected)
    assert scores.isfinite().all()


def test_an_ensemble_of_classifiers_averages_their_probabilities(network, episode):
    members, (support, query, _) = [ProtoNet(shake(copy.deepcopy(network)), 3) for _ in range(3)], episode
    expected = sum(member.predict(member.adapt(support), query.x).softmax(dim=1) for member in members) / 3
    assert_close((method := Ensemble(members)).predict(method.adapt(support), query.x), expected.log())
