"""Inputs that are pytrees, with every method and on every engine."""

import pytest
import torch
from methods import CLASSIFIERS, build, outcome, three_way_episodes
from own_tasks import Reader, Sentences
from torch import nn
from torch.testing import assert_close

from meta_exp import Episode, Examples, Shape, UsageError, evaluation_tasks
from meta_exp.algorithms import Oracle
from meta_exp.engines.choose import Choice
from meta_exp.engines.cpu.engine import CompiledEngine
from meta_exp.engines.eager import Engine, VmapEngine
from meta_exp.engines.trace.engine import TracedEngine
from meta_exp.learners import Conv4

SHAPE = Shape(3, 2, 2)


class Reassembling(Conv4):
    def forward(self, x):
        return super().forward(torch.cat([x["top"], *x["bottom"]], dim=-2))


def with_inputs(function, episodes):
    return Episode(*(Examples(function(x), y) for x, y in episodes[:2]), episodes.task)


def in_pieces(x):
    return {"top": x[..., :4, :], "bottom": (x[..., 4:6, :], x[..., 6:, :])}


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_method_treats_an_image_in_pieces_as_the_whole(name):
    episodes, whole = three_way_episodes(), build(name)
    pieces = build(name, Reassembling((1, 8, 8), 3, width=3, head_init="xavier"))
    pieces.load_state_dict(whole.state_dict())
    assert_close(outcome(VmapEngine(pieces), with_inputs(in_pieces, episodes)), outcome(Engine(whole), episodes))


def test_a_recording_tells_a_dicts_tensors_by_key_and_not_by_order():
    class Difference(nn.Linear):
        def forward(self, x):
            return super().forward((x["a"] - x["b"]).flatten(1))

    method = build("maml", Difference(64, 3))
    traced = TracedEngine(VmapEngine(method))
    for order in (lambda x: {"a": x, "b": x * x}, lambda x: {"b": x * x, "a": x}):
        episodes = with_inputs(order, three_way_episodes())
        assert_close(outcome(traced, episodes), outcome(Engine(method), episodes))


@pytest.mark.parametrize("tagged", [False, True])
@pytest.mark.slow
def test_ids_and_masks_pass_the_audit_and_compile(tagged):
    method, episodes = build("maml", Reader(3, tagged)), evaluation_tasks(Sentences(tagged), "val", SHAPE, range(3))
    chosen = Choice(method, episodes, "batch", evaluation=(episodes, ("batch",))).choose("vmap")
    assert chosen.audit["finite_differences"] == "agree"
    for engine in (chosen.engine, CompiledEngine(method, chunk_size=2, batched=tagged)):
        assert_close(outcome(engine, episodes), outcome(Engine(method), episodes))


def test_pretraining_on_tokens_is_cross_entropy_over_the_class_ids():
    episode = evaluation_tasks(Sentences(tagged=True), "val", SHAPE, range(1)).select(0)
    finetune = build("finetune", Reader(3, tagged=True))
    ids, mask = (torch.cat([episode.support.x[key], episode.query.x[key]]) for key in ("ids", "mask"))
    scores = finetune.classifier(finetune.learner.module.embedding(ids[mask]).tanh())
    assert_close(finetune.meta_loss(episode)[0], nn.functional.cross_entropy(scores, ids[mask] % 3))
    with pytest.raises(UsageError, match="one label for each example"):
        build("protonet", Reader(3, tagged=True)).meta_loss(episode)
    with pytest.raises(UsageError, match="one row of features for each example"):
        build("r2d2", Reader(3, tagged=True)).meta_loss(episode)


def test_evaluation_tasks_are_the_same_in_any_batch():
    together = evaluation_tasks(Sentences(), "test", SHAPE, range(3))
    assert (together.n_tasks, len(together.tensors())) == (3, 7)
    assert_close(together.select(slice(2, 3)), evaluation_tasks(Sentences(), "test", SHAPE, range(2, 3)))


def test_an_input_that_is_not_made_of_tensors_is_refused():
    class Raw(Sentences):
        def sample(self, *arguments):
            return with_inputs(lambda x: x | {"text": "hello"}, super().sample(*arguments))

    with pytest.raises(UsageError, match="holds a str"):
        evaluation_tasks(Raw(), "val", SHAPE, range(2))


def test_an_oracle_appends_the_task_to_the_first_tensor():
    examples = Examples((torch.zeros(1, 2, 1), torch.ones(1, 2, 5)), torch.zeros(1, 2, 1))
    seen = Oracle(nn.Linear(2, 1)).observe(Episode(examples, examples, torch.tensor([[7.0]])))
    assert_close(seen.query.x, (torch.tensor([[[0.0, 7.0]] * 2]), torch.ones(1, 2, 5)))
