"""Whole runs under a protocol, and on a mixture."""

from pathlib import Path

import numpy as np
import pytest
import torch
from test_docs import command, write_files
from toys import GLYPHS, TINY, read_results

import meta_exp
from meta_exp import Shape, evaluation_tasks
from meta_exp.base import findings
from meta_exp.config.compose import composer, resolve
from meta_exp.data import Arrays
from meta_exp.data.protocols import AnyWayAnyShot, NoisyLabels
from meta_exp.jobs.sources import Weights, open_source
from meta_exp.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow
QUIET = ["logger=none", *TINY]
POINTS = ["dataset=arrays", "dataset.path=points.npz", "dataset.series=false", *QUIET]


@pytest.fixture(autouse=True)
def points(tmp_path):
    """30 classes, which overlap a little."""
    random, y = np.random.RandomState(0), np.arange(30).repeat(24)
    np.savez(tmp_path / "points.npz", x=2 * random.randn(30, 4)[y] + random.randn(len(y), 4), y=y)


def answers_of_checkpoint(run, shape, protocol, n_tasks):
    """For each test task, its true labels and the answers of the predictor, which knows nothing of protocols."""
    source, model = Arrays("points.npz", series=False), meta_exp.load(run)
    for number in range(n_tasks):
        support, query, _ = evaluation_tasks(source, "test", shape, range(number, number + 1), protocol).select(0)
        features = model.algorithm.learner({}, torch.cat([support.x, query.x])).detach()
        classes = support.y.unique()
        means = torch.stack([features[: len(support.y)][support.y == each].mean(dim=0) for each in classes])
        yield (
            support.y.numpy(),
            query.y.numpy(),
            classes[torch.cdist(features[len(support.y) :], means).argmin(1)].numpy(),
        )


def test_varied_tasks_are_scored_by_size_and_their_checkpoint_takes_another_protocol(meta_train):
    words = ["algorithm=protonet", "protocol=any_way_any_shot", "n_way=6", "k_shot=3", "engine=vmap", "test_tasks=20"]
    assert meta_train(*POINTS, *words, "hydra.run.dir=run") == 0
    results = read_results("run")
    test = results["test"]
    assert results["audit"]["padded"] == {"training": True, "evaluation": True} and not results["findings"]
    tasks = [*answers_of_checkpoint("run", Shape(6, 3, 20), AnyWayAnyShot(), 20)]
    accuracy = np.array([np.mean(true == answer) for _, true, answer in tasks])
    ways, shots = np.array([(given.max() + 1, np.sum(given == 0)) for given, _, _ in tasks]).T
    assert test["per_task"] == pytest.approx(accuracy)
    assert test["normalised"]["mean"] == pytest.approx(np.mean((accuracy - 1 / ways) / (1 - 1 / ways)))
    for found, sizes in ((test["by_ways"], ways), (test["by_shots"], shots)):
        expected = {str(n): (pytest.approx(accuracy[sizes == n].mean()), sum(sizes == n)) for n in np.unique(sizes)}
        assert {size: (part["mean"], part["tasks"]) for size, part in found.items()} == expected
    assert sum(sum(row.values()) for row in test["confusions"].values()) == sum(len(true) for _, true, _ in tasks)
    assert results["baseline"]["mean"] > 0.7

    noisy = ["protocol=noisy_labels", "protocol.rate=0.5", "n_way=4", "k_shot=1", "n_query=3"]
    assert meta_train("stage=test", "checkpoint=run", *noisy, "hydra.run.dir=noisy") == 0
    results = read_results("noisy")
    tasks = [*answers_of_checkpoint("run", Shape(4, 1, 3), NoisyLabels(0.5), 20)]
    assert results["test"]["per_task"] == pytest.approx([np.mean(true == answer) for _, true, answer in tasks])
    assert results["test"]["diverged"] == 0 and "by_ways" not in results["test"]
    assert results["trained_on"]["protocol"]["choice"] == "any_way_any_shot" and results["protocol"] == "noisy_labels"
    most = [np.isin(true, given).mean() for given, true, _ in tasks]
    assert min(most) < 1 and (np.array(results["baseline"]["per_task"]) <= np.array(most) + 1e-6).all()


def test_a_run_under_a_protocol_resumes_exactly(meta_train):
    words = [*POINTS, "protocol=meta_dataset", "n_way=6", "protocol.min_ways=2", "schedule=constant", "engine=loop"]
    assert meta_train(*words, "hydra.run.dir=whole") == 0
    assert meta_train(*words, "steps=2", "stage=train", "hydra.run.dir=parts") == 0
    assert meta_train("resume=parts", "steps=4", "stage=all") == 0
    assert read_results("parts")["test"] == read_results("whole")["test"]


def test_the_manuals_own_protocol_trains_and_is_drawn(meta_train):
    write_files("protocols.md")
    words = command("protocols.md", "LongTail")
    assert meta_train(*words, *GLYPHS, "logger=none", "engine=loop", "figures=default", "hydra.run.dir=run") == 0
    assert read_results("run")["protocol"] == "custom" and Path("run/figures/episode.png").exists()
    from long_tail import LongTail

    support = evaluation_tasks(Arrays("points.npz"), "test", Shape(4, 8, 1), range(1), LongTail()).support
    assert sorted(support.y[0].bincount().tolist()) == [1, 2, 4, 8]


def test_a_mixture_scores_each_data_set_and_keeps_what_one_teaches_out_of_anothers_test(meta_train):
    data = dict(np.load("points.npz"))
    trained = Arrays("points.npz").splits["train"][0]
    # The other data set has new classes, and in its test split also a renamed copy of one that is trained on.
    x = np.concatenate([data["x"] + 0.5, data["x"][data["y"] == int(trained)]])
    y = np.array([f"other{n}" for n in data["y"]] + ["copy"] * 24)
    np.savez(
        "other.npz",
        x=x,
        y=y,
        split=np.where(np.arange(len(y)) < 24 * 24, np.where(np.arange(len(y)) < 120, "val", "train"), "test"),
    )
    parts = "dataset.of=[{dataset:arrays,path:points.npz,series:false},{dataset:arrays,path:other.npz,series:false}]"
    words = ["dataset=mixture", parts, "dataset.held_out=[other]", "learner=mlp", "algorithm=protonet", "engine=loop"]
    assert meta_train(*words, *QUIET, "test_tasks=12", "hydra.run.dir=run") == 0
    results = read_results("run")
    test, by_dataset = results["test"], results["test"]["by_dataset"]
    assert [*results["val"]["by_dataset"]] == ["points"] and [*by_dataset] == ["other", "points"]
    assert sum(part["mean"] * part["tasks"] for part in by_dataset.values()) == pytest.approx(12 * test["mean"])
    of_other = sum(sum(row.values()) for name, row in test["confusions"].items() if name.startswith("other"))
    assert of_other == 25 * by_dataset["other"]["tasks"]
    assert "copy" not in test["confusions"] and "copy" in results["findings"][0]["message"]

    assert meta_train("stage=test", "checkpoint=run", "hydra.run.dir=again") == 0
    assert read_results("again")["test"] == test


def test_a_mixture_reads_all_tables_alike_and_says_if_one_is_held_out_in_name_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = np.load("points.npz")
    for name, shift, columns in (("first", 0, "abcd"), ("turned", 3, "dcba"), ("foreign", 0, "abcz")):
        x = data["x"][:, ::-1] if name == "turned" else data["x"]
        rows = np.column_stack([x + shift, [f"{name}{n}" for n in data["y"]]])
        np.savetxt(f"{name}.csv", rows, "%s", ",", header=",".join([*columns, "label"]), comments="")

    def opened(*names, held_out, weights=None):
        listed = ",".join(f"{{dataset:table,path:{name}.csv}}" for name in names)
        words = ["dataset=mixture", f"dataset.of=[{listed}]", f"dataset.held_out=[{held_out}]"]
        with composer() as configs:
            config = resolve(configs.compose(words))
        with findings.collecting() as found:
            return open_source(config, weights=weights), config, found

    source, config, found = opened("turned", "first", held_out="turned")
    first, turned = source.parts["first"], source.parts["turned"]
    scales = torch.tensor([scale for _, scale in first.reader.numbers.values()])
    torch.testing.assert_close(turned.inputs, first.inputs + 3 / scales)
    assert not found
    with pytest.raises(meta_exp.UsageError, match=r'for foreign: .* lacks columns .* "d"'):
        opened("first", "foreign", held_out="")

    checkpoint = Checkpoint(config, source.describe_data(Shape(5, 1, 5)), {}, {}, [])
    weights = Weights(checkpoint, "test", checkpoint.history("run"))
    again, _, found = opened("turned", "first", held_out="first", weights=weights)
    assert torch.equal(again.parts["turned"].inputs, turned.inputs)
    assert [(each.kind, each.message.split(",")[0]) for each in found] == [("seen_classes", "first is held out")]
