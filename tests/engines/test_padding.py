"""Padding changes no gradient and no answer, and a method that it would change is run without it."""

import copy

import methods
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from own_tasks import PrototypeStart

from meta_exp import Episode, Examples, UsageError, log_metric
from meta_exp.algorithms import MAML, ProtoNet, Reptile
from meta_exp.core.inputs import concatenate
from meta_exp.core.padding import PADDING, Size, Uneven, bucket_for, fit_buckets, real_size, resized
from meta_exp.engines.audit.padding import PaddedLoop
from meta_exp.engines.choose import Choice
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.uneven import choose_for_uneven
from meta_exp.engines.views import Padded, Unpadded
from meta_exp.learners import MLP, Conv4

UNPADDED = {"reptile", "matching_fce"}  # They read the support set by position.
# The labels of the support set and of the queries. The last task's class 1 has lost its support.
LABELS = [([0, 0, 0, 1, 2, 2], [2, 0, 1, 1]), ([0, 1, 1], [1, 0, 0, 1, 1, 0, 1]), ([0, 0, 2, 2], [1, 2, 0, 1, 2])]


def plain_tasks(shape=(1, 8, 8)):
    def examples(labels):
        return Examples(torch.rand(1, len(labels), *shape, dtype=torch.float64), torch.tensor([labels]))

    return [Episode(examples(s), examples(q), torch.tensor([[6, 0, 3][: max(q) + 1]])) for s, q in LABELS]


def join(tasks):
    ids = [F.pad(task.task, (0, 3 - task.task.shape[1]), value=PADDING) for task in tasks]
    return concatenate([resized(Uneven(*task[:2], own), Size(6, 7)) for task, own in zip(tasks, ids, strict=True)])


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-10)


def outcome(engine, episodes, query_norm):
    engine.algorithm.objective = ProtoNet.objective
    engine.algorithm.train()
    values = engine.meta_gradient(episodes, query_norm)
    gradients = [weight.grad.clone() for weight in engine.algorithm.parameters() if weight.grad is not None]
    engine.algorithm.eval()
    scores, labels = engine.scores_and_labels(episodes, (query_norm,))
    return values, gradients, scores, labels * (episodes.query.y >= 0)[:, None]


@torch.no_grad()
def class_scores(view, task, query_norm):
    with view.running():
        support, query, _ = view.episode
        scores = view.class_scores(view.algorithm.predict(view.algorithm.adapt(support), query.x, query_norm))
    return scores[: real_size(task).queries].softmax(dim=1)


@pytest.mark.parametrize("name", sorted(methods.CLASSIFIERS.keys() - UNPADDED))
def test_padding_changes_no_gradient_and_no_answer(name):
    method, episodes = methods.build(name), join(plain_tasks())
    query_norm = "support" if name in ("anil", "protonet", "meta_sgd") else "batch"
    found, expected = (outcome(kind(method), episodes, query_norm) for kind in (VmapEngine, Engine))
    assert_same(found[:2], expected[:2])
    if name != "tim":  # It reads the queries together, and so is evaluated without padding.
        assert_same(found[2:], expected[2:])
        for task in map(episodes.select, range(3)):
            assert_same(*(class_scores(kind(method, task, False), task, query_norm) for kind in (Padded, Unpadded)))


@pytest.mark.parametrize("name", ["maml", "protonet", "proto_maml", "r2d2"])
def test_the_loop_computes_what_a_method_built_for_the_smaller_task_does(name):
    method, task = methods.build(name), plain_tasks()[2]
    smaller = copy.deepcopy(method)
    smaller.set_ways(2)
    if name == "maml":
        for own, whole in zip(
            smaller.learner.module.head.parameters(), method.learner.module.head.parameters(), strict=True
        ):
            own.data = whole.data[[0, 2]]
    support = Examples(task.support.x, task.support.y // 2)
    answerable = Examples(task.query.x[:, [1, 2, 4]], torch.tensor([[1, 0, 1]]))
    padded = join([task, *plain_tasks()]).select(slice(1))

    (loss, score), gradients, scores = methods.outcome(Engine(method), padded)
    (own_loss, own_score), own_gradients, _ = methods.outcome(
        Engine(smaller), Episode(support, answerable, task.task[:, ::2])
    )
    assert_same((loss, score, gradients[0]), (own_loss, own_score * 3 / 5, own_gradients[0]))
    answers = 2 * smaller.predict(smaller.adapt(support.select(0)), task.query.x[0]).argmax(dim=1)
    assert_same(scores[0, 0, -1], (answers == task.query.y[0]).double().mean())


@pytest.mark.slow
def test_compiled_code_serves_every_size_with_a_few_programs_in_one_block_of_memory():
    method = methods.build("maml", torch.nn.Sequential(Conv4((1, 8, 8), 3, width=3).block1, MLP((48,), 3, [])))
    method.inner_steps = method.test_inner_steps = 1
    engine, episodes = CompiledEngine(method), join(plain_tasks())
    engine.buckets = [Size(4, 7), Size(7, 8)]
    assert_same(outcome(engine, episodes, "batch"), outcome(Engine(method), episodes, "batch"))
    assert len(engine.recordings) == 4 and all(engine.recordings.values())
    assert len({instance.block.data_ptr() for instance in engine.workspaces[0].instances.values()}) == 1


class Centred(ProtoNet):
    """Padding reaches its mean of the support set."""

    def remember(self, features, members):
        return super().remember(features - features.mean(dim=0), members)


class Transductive(ProtoNet):
    def compare(self, features, memory):
        return super().compare(features if self.training else features - features.mean(dim=0), memory)


class Watched(ProtoNet):
    def remember(self, features, members):
        log_metric("length", features.norm(dim=1))
        return super().remember(features, members)


class LargeOnly(ProtoNet):
    def remember(self, features, members):
        return super().remember(features * (1 + (len(features) > 20)), members)


class Unguarded(ProtoNet):
    def remember(self, features, members):
        return {"prototypes": members @ features / members.sum(dim=1, keepdim=True)}


def reptile_with_small_steps(network, n_way):
    """Padding changes only which examples share a batch, and only in large tasks."""
    return Reptile(network, inner_lr=1e-4, inner_steps=2)


def choose(method, engine="auto"):
    episodes = join(plain_tasks((4,))).map(lambda x: x.float() if x.is_floating_point() else x)
    method.objective = ProtoNet.objective
    choice = Choice(method, episodes, "batch", steps=1, evaluation=(episodes, ("batch",)))
    return choose_for_uneven(choice, [Size(6, 7), Size(30, 30)], True, engine, None)


@pytest.mark.parametrize(
    ("kind", "padded"),
    [(ProtoNet, [True, True]), (Transductive, [True, False])]
    + [(kind, [False, False]) for kind in (Centred, Watched, LargeOnly, Unguarded, reptile_with_small_steps)],
)
def test_a_method_is_padded_only_where_that_changes_nothing(kind, padded):
    engine, reason, audit = choose(kind(MLP((4,), 3, [5]), 3))
    assert [*audit["padded"].values()] == padded and engine.name == ("vmap" if padded[0] else "loop")
    assert ("padding" in reason) == (not all(padded)) and audit["transductive"] == {"batch": kind is Transductive}
    assert audit["finite_differences"] == "agree"


def test_what_cant_be_run_rightly_is_refused():
    with pytest.raises(UsageError, match="engine=vmap can't be used under this protocol"):
        choose(Centred(MLP((4,), 3, [5]), 3), "vmap")
    with pytest.raises(UsageError, match="when a class has no support"):
        choose(PrototypeStart(MLP((4,), 3, [5])))


def test_a_class_without_support_is_a_wrong_answer_even_if_the_method_has_no_score_for_it():
    episodes = join(plain_tasks((4,))).select(slice(2, 3))
    sure = MAML(MLP((4,), 3, []))
    sure.learner.module.head.bias.data[1] = 100
    for method in (sure, Unguarded(MLP((4,), 3, [5]), 3)):
        method.objective = ProtoNet.objective
        for kind in (Engine, PaddedLoop):
            scores, labels = kind(method.double().eval()).scores_and_labels(episodes, ("batch",))
            assert (labels != 1).all()
            assert_same(scores[0, 0, -1], (labels[0, 0] == episodes.query.y[0]).sum().double() / 5)


def test_a_dozen_buckets_hold_every_task_with_a_third_more_examples_at_most():
    ways, shots = np.random.RandomState(0).randint([2, 1], 21, (1400, 2)).T
    sizes = [Size(int(n * k), int(20 * n)) for n, k in zip(ways, shots, strict=True)]
    buckets = fit_buckets(sizes[:400], 12)
    padded = [bucket_for(size, buckets) for size in [*sizes[400:], Size(900, 20)]]
    assert (np.array(padded) >= [*sizes[400:], Size(900, 20)]).all() and len({*padded}) <= 14
    assert np.sum(padded[:-1]) < 4 / 3 * np.sum(sizes[400:])
