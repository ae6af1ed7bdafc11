"""Each protocol's draws against its definition, and the episodes that they become."""

import numpy as np
import pytest
import scipy.stats
import torch
from own_tasks import Sentences

from meta_exp import Protocol, Shape, UsageError, evaluation_tasks, training_tasks
from meta_exp.base import findings
from meta_exp.core.padding import PADDING
from meta_exp.core.tasks import evaluation_plans
from meta_exp.data import Mixture, Sinusoid
from meta_exp.data.images.store import ImageStore
from meta_exp.data.images.tasks import ImageTasks
from meta_exp.data.protocols import AnyWayAnyShot, ImbalancedQueries, MetaDataset, NoisyLabels
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.tasks import ExampleTasks
from meta_exp.training import EpisodeDataModule
from meta_exp.training.evaluation import digest_tasks

ANY, META, FIXED = Shape(20, 20, 20), Shape(50, 100, 10), Shape(5, 2, 6)
SIZED = [(AnyWayAnyShot(), ANY), (MetaDataset(), META), (ImbalancedQueries(), FIXED)]
UNLIKELY = 1e-3  # The draws are seeded, so a test that passes does so every time.


def numbered(sizes):
    """An example is its class's number and its own. Every class is in the test split."""
    classes = np.repeat(np.arange(len(sizes)), sizes)
    x = torch.tensor(np.stack([classes, np.arange(len(classes))], axis=1)).float()
    names = [f"c{number:02}" for number in range(len(sizes))]
    examples = LabelledExamples({}, x, [names[number] for number in classes])
    return ExampleTasks(examples, {"train": [], "val": [], "test": names})


def patients(with_times):
    """An example is its group, its class and its time. Each of 6 groups has 3 classes of about 40 examples."""
    random = np.random.RandomState(0)
    x = torch.tensor(np.stack([random.randint(6, size=720), random.randint(3, size=720), np.arange(720)], axis=1))

    class Patients(ExampleTasks):
        fixed_classes = ["a", "b", "c"]  # noqa: RUF012

    groups, times = [f"g{group}" for group in x[:, 0].tolist()], x[:, 2].numpy() if with_times else None
    splits = {"train": [], "val": [], "test": sorted({*groups})}
    return Patients(LabelledExamples({}, x.float(), groups=groups, times=times), splits, targets=x[:, 1])


def real(examples):
    return examples.select(examples.y != PADDING)


def draws(protocol, shape, n_classes, class_size, n=3000):
    random = np.random.RandomState(0)
    ways = [protocol.ways(shape, n_classes, random) for _ in range(n)]
    return np.array(ways), [protocol.sizes(shape, np.full(each, class_size), random) for each in ways]


def is_uniform(values, low, high):
    return {*values} == {*range(low, high + 1)} and scipy.stats.chisquare(np.bincount(values)[low:]).pvalue > UNLIKELY


def test_any_way_any_shot_is_uniform_and_independent_within_what_the_data_has():
    ways, sizes = draws(AnyWayAnyShot(), ANY, n_classes=64, class_size=40)
    shots, queries = np.array(sizes).T
    assert is_uniform(ways, 2, 20) and is_uniform(shots, 1, 20) and {*queries} == {20}
    assert scipy.stats.pearsonr(ways, shots).pvalue > UNLIKELY

    ways, sizes = draws(AnyWayAnyShot(3, 2), ANY, n_classes=16, class_size=21, n=500)
    shots, queries = np.array(sizes).T
    assert is_uniform(ways, 3, 16) and is_uniform(shots, 2, 11) and {*queries} == {10}


def test_meta_dataset_follows_the_papers_equations():
    ways, sizes = draws(MetaDataset(), META, n_classes=64, class_size=600)
    assert is_uniform(ways, 5, 50) and {queries for _, queries in sizes} == {10}
    assert all(shots.min() >= 1 and shots.sum() <= 500 for shots, _ in sizes)
    # With N large classes, the size is N ⌈100 β⌉ up to 500. Rounding each class down then takes less than N from it.
    totals = np.array([shots.sum() for shots, _ in sizes])
    share_at_limit = np.mean(1 - np.ceil(500 / ways - 1) / 100)
    assert np.mean(totals > 500 - ways) == pytest.approx(share_at_limit, abs=0.025)

    random, protocol = np.random.RandomState(0), MetaDataset(max_support=10**6)
    shots = np.array(
        [protocol.sizes(Shape(2, 10**4, 10), np.array([10**5, 3 * 10**5]), random)[0] for _ in range(2000)]
    )
    assert scipy.stats.kstest(shots.sum(axis=1), "uniform", (0, 2 * 10**4)).pvalue > UNLIKELY
    # The log ratio of two shares is that of the classes' sizes, plus the difference of two uniform draws.
    large = shots[shots.sum(axis=1) > 2000]
    ratios = np.log(large[:, 1] / large[:, 0] / 3) / np.log(4)
    assert scipy.stats.kstest(ratios, "triang", (0.5, -1, 2)).pvalue > UNLIKELY

    shots, queries = protocol.sizes(META, np.array([7, 600, 600, 600, 600]), random)
    assert queries == 3 and 1 <= shots[0] <= 4


def test_imbalanced_queries_follow_the_dirichlet_distribution_unless_a_class_is_too_small():
    with findings.collecting() as found:
        _, sizes = draws(ImbalancedQueries(alpha=2.0), Shape(5, 1, 15), n_classes=20, class_size=600, n=2000)
    queries = np.array([each for _, each in sizes])
    assert {*queries.sum(axis=1)} == {75} and not found
    jitter = np.random.RandomState(1).uniform(-0.5, 0.5, len(queries))
    for own in queries.T:  # A class's share has the distribution Beta(α, 4 α).
        assert scipy.stats.kstest((own + jitter) / 75, "beta", (2, 8)).pvalue > UNLIKELY

    with findings.collecting() as found:
        _, sizes = draws(ImbalancedQueries(), Shape(5, 1, 15), n_classes=20, class_size=20, n=20)
    assert all(each.sum() == 75 and each.max() <= 19 for _, each in sizes)
    assert [finding.kind for finding in found] == ["unusual_data"]


def test_noise_is_symmetric_leaves_the_queries_clean_and_doesnt_show_in_the_order():
    source, shape = numbered([12] * 8), Shape(4, 6, 2)
    support, query, task = evaluation_tasks(source, "test", shape, range(200), NoisyLabels(0.3))
    clean = evaluation_tasks(source, "test", shape, range(200))
    assert torch.equal(task, clean.task) and torch.equal(task.gather(1, query.y), query.x[..., 0].long())
    assert torch.equal(support.x[..., 1].sort().values, clean.support.x[..., 1].sort().values)

    true = (support.x[..., :1] == task[:, None]).long().argmax(dim=-1)
    shifts = ((support.y - true) % 4).flatten().bincount()
    assert scipy.stats.chisquare(shifts, 4800 * np.array([0.7, 0.1, 0.1, 0.1])).pvalue > UNLIKELY
    assert (support.y.diff() >= 0).all()
    assert (true != support.y)[:, [0, -1]].double().mean(dim=0).tolist() == pytest.approx([0.3, 0.3], abs=0.1)


@pytest.mark.parametrize(("protocol", "shape"), SIZED)
def test_episodes_have_their_planned_sizes_and_distinct_examples_whatever_their_batch(protocol, shape):
    source = numbered([1, 9, 30, 45, 60, 60, 120, 300, 2000])
    episodes = evaluation_tasks(source, "test", shape, range(12), protocol)
    for number, plan in enumerate(evaluation_plans(source, "test", shape, 12, protocol)):
        support, query, ids = episodes.select(number)
        assert (ids >= 0).sum() == len({*ids[ids >= 0].tolist()} - {0}) == len(plan.sizes.shots)
        for (x, y), planned in zip(map(real, (support, query)), plan.sizes, strict=True):
            assert y.bincount(minlength=len(planned)).tolist() == planned.tolist()
            assert torch.equal(ids[y], x[:, 0].long())
        numbers = torch.cat([real(support).x, real(query).x])[:, 1]
        assert len(numbers.unique()) == len(numbers)
    assert not all((real(episodes.select(n).query).y.diff() >= 0).all() for n in range(12))
    assert digest_tasks(episodes)[5:7] == digest_tasks(evaluation_tasks(source, "test", shape, range(5, 7), protocol))


def test_imbalanced_tasks_have_the_support_sets_of_the_balanced_ones():
    source = numbered([60] * 9)
    balanced, imbalanced = (evaluation_tasks(source, "test", FIXED, range(5), p) for p in (None, ImbalancedQueries()))
    assert torch.equal(balanced.support.x.sort(dim=1).values, imbalanced.support.x.sort(dim=1).values)


@pytest.mark.parametrize("with_times", [False, True])
@pytest.mark.parametrize("protocol", [AnyWayAnyShot(), MetaDataset(min_ways=3), ImbalancedQueries()])
def test_a_groups_task_has_all_classes_and_its_support_set_comes_first(protocol, with_times):
    source, shape = patients(with_times), Shape(3, 5, 4)
    episodes = evaluation_tasks(source, "test", shape, range(15), protocol)
    groups = EpisodeDataModule(source, shape, protocol=protocol).task_groups("test", 15)
    for number, group in enumerate(groups):
        support, query = map(real, episodes.select(number)[:2])
        x = torch.cat([support.x, query.x])
        assert {*x[:, 0].tolist()} == {group} and len(x[:, 2].unique()) == len(x)
        assert torch.equal(x[:, 1].long(), torch.cat([support.y, query.y])) and {*support.y.tolist()} == {0, 1, 2}
        assert support.x[:, 2].max() < query.x[:, 2].min() or not with_times


@pytest.mark.parametrize("protocol", [AnyWayAnyShot(), MetaDataset(2, 12), ImbalancedQueries(), NoisyLabels()])
def test_a_users_own_source_follows_a_protocol_by_seed_and_step(protocol):
    first, again, other = (training_tasks(Sentences(), Shape(4, 3, 3), 3, 0, step, protocol) for step in (7, 7, 8))
    assert digest_tasks(first) == digest_tasks(again) != digest_tasks(other)
    for number in range(3):
        (x, y), ids = real(first.select(number).query), first.task[number]
        assert torch.equal(x["ids"][:, 0], ids[y])


def test_a_protocol_that_cant_be_followed_is_refused():
    class Greedy(Protocol):
        def sizes(self, shape, available, random):
            return available, 1

    class Fractional(Protocol):
        def sizes(self, shape, available, random):
            return available / 2, 1

    class Wide(Protocol):
        def ways(self, shape, n_classes, random):
            return n_classes

    class Unlabelled(Protocol):
        def labels(self, true, n_way, random):
            return true - 1

    class Regular(ImbalancedQueries):  # whose is_regular it inherits
        def labels(self, true, n_way, random):
            return true // 2

    for source, shape, protocol, message in [
        (numbered([9] * 6), FIXED, Greedy(), "Greedy.sizes asked for"),
        (numbered([9] * 6), FIXED, Fractional(), "whole number"),
        (numbered([40] * 6), FIXED, Regular(), "Regular's tasks differ in size, or lack a class"),
        (numbered([9] * 6), FIXED, Wide(), "from 1 to 5"),
        (numbered([9] * 6), FIXED, Unlabelled(), "from 0 to 4"),
        (numbered([9] * 6), FIXED, AnyWayAnyShot(min_ways=6), "protocol.min_ways=6"),
        (Sentences(tagged=True), FIXED, NoisyLabels(), "one label for each example"),
        (Sinusoid(), Shape(None, 5, 5), NoisyLabels(), "applies to classes"),
    ]:
        with pytest.raises(UsageError, match=message):
            evaluation_tasks(source, "test", shape, range(1), protocol)


def flat_images(name, first, shape, rotate=False):
    """Nine classes of six images. All pixels of an image are the number of its class."""
    counts = {f"{name}{number}": 6 for number in range(9)}
    pixels = torch.arange(first, first + 9).repeat_interleave(6).byte().view(-1, 1, 1, 1).expand(-1, *shape)
    splits = {split: [*counts][3 * n : 3 * n + 3] for n, split in enumerate(("train", "val", "test"))}
    return ImageTasks(ImageStore(pixels.contiguous(), counts), splits, rotate)


@pytest.mark.parametrize("protocol", [None, AnyWayAnyShot()])
def test_a_mixture_draws_each_task_from_one_data_set_and_only_tests_a_held_out_one(protocol):
    parts = {"a": ("a", 0, (1, 4, 4), True), "b": ("b", 10, (3, 6, 6)), "c": ("c", 20, (3, 8, 8))}
    source, shape = Mixture({name: flat_images(*own) for name, own in parts.items()}, held_out=["c"]), Shape(3, 2, 2)
    assert source.sizes(shape)["n_train_classes"] == 3 * 4 + 3

    def classes_of(examples):
        return (255 * examples.x.mean(dim=(1, 2, 3))).round().long().tolist()

    training = training_tasks(source, shape, 60, 0, 0, protocol)
    assert training.support.x.shape[2:] == (3, 6, 6)
    meanings = {
        pair
        for support, _, ids in map(training.select, range(60))
        for pair in zip(ids[real(support).y].tolist(), classes_of(real(support)), strict=True)
    }
    assert meanings == {(id, id // 4) for id in range(12)} | {(12 + n, 10 + n) for n in range(3)}

    tests, names = evaluation_tasks(source, "test", shape, range(60), protocol), source.task_datasets("test", 60)
    assert scipy.stats.chisquare([names.count(name) for name in "abc"]).pvalue > UNLIKELY
    for number, name in enumerate(names):
        query, ids = real(tests.select(number).query), tests.task[number]
        listed = [source.class_names()["test"][id] for id in ids[query.y]]
        assert listed == [f"{name}{each - parts[name][1]}" for each in classes_of(query)]
    assert {*source.task_datasets("val", 60)} == {"a", "b"}
