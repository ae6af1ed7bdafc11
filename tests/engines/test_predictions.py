"""The audit of what a query's answer depends on."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import GLYPHS, Patterns, read_results

import meta_exp
from meta_exp import Shape, UsageError
from meta_exp.algorithms import MAML, ProtoNet
from meta_exp.base import findings
from meta_exp.learners import Conv4


class Blind(ProtoNet):
    def compare(self, features, memory):
        scores = super().compare(features, memory)
        guess = torch.arange(len(scores)) * self.n_way // len(scores)
        return 1e-3 * scores.tanh() + 10.0 * (guess[:, None] == torch.arange(self.n_way))


class Positional(ProtoNet):
    """Its position embedding starts at zero, so it follows the order only once it has been trained."""

    def __init__(self, learner, n_outputs):
        super().__init__(learner, n_outputs)
        self.places = nn.Parameter(torch.zeros(50, self.n_features))

    def compare(self, features, memory):
        return super().compare(features + self.places[: len(features)], memory)


class Neighbourly(ProtoNet):
    def compare(self, features, memory):
        return super().compare(features + features.roll(1, 0) + features.roll(-1, 0), memory)


class Peeking(ProtoNet):
    def observe(self, episode):
        x, y = episode.query
        return episode._replace(query=episode.query._replace(x=x + y[..., None, None, None]))


class Relabelling(ProtoNet):
    def observe(self, episode):
        return episode._replace(query=episode.query._replace(y=0 * episode.query.y))


class Balancing(ProtoNet):
    def compare(self, features, memory):
        return F.log_softmax(F.log_softmax(super().compare(features, memory), dim=1), dim=0)


class Masking(ProtoNet):
    def compare(self, features, memory):
        scores = super().compare(features, memory)
        return scores.masked_fill(scores == scores.amin(dim=1, keepdim=True), -1e9)


class MaskingBalanced(Masking, Balancing):
    pass


class MaskingBlind(Masking, Blind):
    pass


class BalancingInTheEnd(Balancing):
    def __init__(self, learner, n_outputs):
        super().__init__(learner, n_outputs)
        self.progress = nn.Buffer(torch.zeros(()))

    def anneal(self, progress):
        self.progress.fill_(progress)

    def compare(self, features, memory):
        return (Balancing if self.progress else ProtoNet).compare(self, features, memory)


class Sampling(ProtoNet):
    def compare(self, features, memory):
        return super().compare(F.dropout(features, 0.5), memory)


class SamplingAndCentring(Sampling):
    def compare(self, features, memory):
        return super().compare(features - features.mean(dim=0), memory)


def audit(method, query_norm="support"):
    with findings.collecting() as found:
        report = meta_exp.audit(method, Patterns(), Shape(3, 1, 3), "loop", query_norm)
    return report["transductive"][query_norm], [finding.kind for finding in found]


def plain():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Linear(8, 3))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (Blind, "order of the queries"),
        (MaskingBlind, "order of the queries"),
        (Positional, "order of the queries"),
        (Neighbourly, "order of the queries"),
        (Peeking, "change with the queries' labels"),
        (Relabelling, "changes the labels"),
    ],
)
def test_a_method_that_follows_places_or_labels_is_refused(kind, cause):
    with pytest.raises(UsageError, match=cause):
        audit(kind(plain(), 3))


def test_a_method_is_transductive_if_and_only_if_a_query_depends_on_the_others():
    with_norm = MAML(Conv4((1, 8, 8), 3, width=4))
    assert audit(with_norm, "batch") == audit(Balancing(plain(), 3)) == (True, [])
    assert audit(with_norm, "support") == audit(ProtoNet(plain(), 3), "batch") == (False, [])


def test_a_huge_score_for_a_masked_class_hides_nothing():
    assert [audit(kind(plain(), 3))[0] for kind in (Masking, MaskingBalanced)] == [False, True]


def test_a_random_method_is_measured_and_its_order_is_a_finding():
    assert audit(Sampling(plain(), 3)) == (False, ["unconfirmed_audit"])
    assert audit(SamplingAndCentring(plain(), 3)) == (True, ["unconfirmed_audit"])


@pytest.mark.parametrize(("query_norm", "is_transductive"), [("batch", True), ("support", False)])
@pytest.mark.slow
def test_a_run_records_the_mark_and_a_clean_one_has_no_findings(meta_train, capsys, query_norm, is_transductive):
    assert meta_train(*GLYPHS, "logger=none", "engine=loop", f"query_norm={query_norm}", "hydra.run.dir=run") == 0
    assert (read_results("run")["transductive"], read_results("run")["findings"]) == (is_transductive, [])
    output = capsys.readouterr().out
    assert "query_norm=batch †" in output
    assert "query_norm=support †" not in output


@pytest.mark.slow
def test_the_trained_weights_are_audited_again(meta_train):
    method = ["algorithm=protonet", f"algorithm._target_={__name__}.BalancingInTheEnd", "query_norm=support"]
    assert meta_train(*GLYPHS, *method, "logger=none", "engine=loop", "hydra.run.dir=run") == 0
    assert read_results("run")["transductive"] is True
