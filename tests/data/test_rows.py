"""Tables and arrays as episodes: what is drawn, what is scaled by what, and what is refused."""

import logging
from collections import Counter

import numpy as np
import pytest
import torch
from own_tables import blobs, shops, waves, write_table
from scipy import stats

from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Examples, Shape
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Arrays, Tabular, restore_reader
from meta_exp.data.samplers import ClassSampler, Pool
from meta_exp.data.splits import Trained
from meta_exp.evaluation.baselines import ShrunkenRidge, nearest_class_mean
from meta_exp.evaluation.intervals import mean_and_interval, verdict
from meta_exp.runs.results import Interval

GROUPED = {"target": "sales", "group": "shop"}
POINTS = Shape(None, 5, 4)


@pytest.fixture
def table(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    return lambda columns, **options: Tabular(write_table(tmp_path / "table.csv", columns), **options)


def rows_of(source, x):
    """The row of the file that each example of `x` came from."""
    return (x.flatten(2)[:, :, None] == source.inputs.flatten(1)).all(dim=-1).int().argmax(dim=-1)


@pytest.mark.parametrize("most_shuffled", [1000, 0])
def test_rows_are_drawn_evenly_without_repeats_and_small_classes_sit_out(most_shuffled):
    pool = Pool(["a", "small", "b", "other"], np.repeat(range(4), [6, 2, 9, 5]), np.ones(22, bool))
    sampler = ClassSampler(pool, {"train": ["a", "small", "b"]}, most_shuffled)
    task, rows = sampler.draw("train", Shape(2, 1, 2), 3000, torch.Generator().manual_seed(0))
    assert task.sort().values.unique(dim=0).tolist() == [[0, 2]]
    assert (rows.sort().values.diff() > 0).all()
    for place, expected in ((0, range(6)), (2, range(8, 17))):
        counts = Counter(rows[task == place][:, 0].tolist())
        assert sorted(counts) == list(expected)
        assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_a_task_is_one_group_of_its_split_with_its_own_targets(table):
    columns = shops()
    source = table(columns, **GROUPED)
    reader = restore_reader(source.reader.stored())
    assert sorted(name for names in source.splits.values() for name in names) == sorted(set(columns["shop"]))
    for split, names in source.splits.items():
        support, query, _ = evaluation_tasks(source, split, POINTS, range(20))
        rows = rows_of(source, torch.cat([support.x, query.x], dim=1)).numpy()
        groups = [names[place] for place in source.task_groups(split, POINTS, 20)]
        assert [set(each) for each in np.array(columns["shop"])[rows]] == [{group} for group in groups]
        assert all(len(set(each)) == 9 for each in rows)
        y = torch.cat([support.y, query.y], dim=1)[..., 0] * reader.target_scale + reader.target_mean
        assert y.numpy() == pytest.approx(columns["sales"][rows], abs=1e-3)


def test_scales_and_categories_come_from_the_training_split_alone(table):
    columns = shops()
    source = table(columns, **GROUPED)
    is_training = np.isin(columns["shop"], source.splits["train"])
    changed = columns | {
        "size": np.where(is_training, columns["size"].astype(str), np.where(columns["size"] > 0, "", "99")),
        "colour": np.where(is_training, columns["colour"], "mauve"),
        "sales": np.where(is_training, columns["sales"], -columns["sales"]),
    }
    other = table(changed, **GROUPED)
    assert other.reader.stored() == source.reader.stored()
    assert other.inputs[is_training].equal(source.inputs[is_training])
    assert torch.allclose(other.sizes(POINTS)["input_mean"], source.inputs[is_training].mean(dim=0), atol=1e-6)
    size = columns["size"][is_training]
    assert source.inputs[is_training, 0].numpy() == pytest.approx((size - size.mean()) / size.std(), abs=1e-6)
    assert other.inputs[~is_training].unique(dim=0).tolist() == [[0, 0, 0, 0], [10, 0, 0, 0]]


def test_a_new_file_reads_as_the_training_file_did(table, tmp_path):
    columns = shops()
    columns["size"] = np.where(columns["size"] > 1, "", columns["size"].astype(str))
    source = table(columns, **GROUPED)
    assert source.inputs[:, 1].tolist() == (columns["size"] == "").tolist()
    new = {"Colour": np.char.upper(columns["colour"][:9]), "note": ["x"] * 9, "size": columns["size"][:9]}
    write_table(tmp_path / "new.csv", new)
    reader = restore_reader(source.reader.stored())
    assert reader.read(tmp_path / "new.csv", labelled=False).x.equal(source.inputs[:9])
    with pytest.raises(UsageError, match='lacks the target, the column "sales"'):
        reader.read(tmp_path / "new.csv", labelled=True)


def test_columns_that_would_give_the_class_away_are_left_out_or_named(table, caplog):
    columns = blobs()
    n = len(columns["label"])
    extra = {"n": range(n), "SampleID": np.arange(n) * 7, "file": [f"{i}.png" for i in range(n)]}
    extra["when"] = [f"2024-01-{1 + row // 8}" for row in range(n)]
    source = table(columns | extra | {"code": np.arange(n) // 8})
    assert list(source.reader.numbers) == ["width", "height", "mass"]
    assert "hold free text: n, SampleID, file, when" in caplog.text
    assert caplog.text.count("restates the target") == 1 and '"code" restates' in caplog.text
    assert list(table(columns | extra, features=["*t*", "n"], ignore="height").reader.numbers) == [
        "width",
        "n",
    ]


def test_groups_with_classes_get_as_many_rows_of_each(table):
    columns = shops(n_rows=40)
    columns["sales"] = np.where(columns["size"] > 0.7, "high", "low")
    source = table(columns, **GROUPED)
    support, _, task = evaluation_tasks(source, "test", Shape(2, 3, 2), range(10))
    assert (source.fixed_classes, task[0].tolist(), support.y[0].tolist()) == (
        ["high", "low"],
        [0, 1],
        [0] * 3 + [1] * 3,
    )
    assert (columns["sales"][rows_of(source, support.x)] == ["high"] * 3 + ["low"] * 3).all()
    with pytest.raises(UsageError, match="Set n_way=2"):
        source.check("test", Shape(5, 1, 1))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {}, 'dataset.target=COLUMN.*"shop", "size"'),
        ({}, {"target": "sales"}, "holds no classes.*dataset.group"),
        ({}, {"target": "colour", "group": "shop", "has_classes": False}, "add n_way=3"),
        ({}, GROUPED | {"ignore": ["weight"]}, "dataset.ignore=weight.*no such column"),
        ({}, GROUPED | {"series": True}, 'these aren\'t: "colour"'),
        ({"split": ["train", "test"] * 360}, GROUPED, "share groups.*dataset.resplit=true"),
    ],
)
def test_a_table_that_cannot_give_tasks_is_refused(table, change, options, message):
    with pytest.raises(UsageError, match=message):
        table(shops() | change, **options)


def test_series_read_alike_from_a_table_an_archive_and_folders(table, tmp_path):
    x, y = waves()
    np.savez(tmp_path / "waves.npz", x=x, y=y.astype(float))
    for row, label in enumerate(y):
        (tmp_path / f"waves/{label}").mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / f"waves/{label}/{row:03}.npy", x[row, :, None] if row % 2 else x[row])
    sources = [
        table({"label": y} | {f"t{n}": column for n, column in enumerate(x.T)}),
        Arrays(str(tmp_path / "waves.npz")),
        Arrays(str(tmp_path / "waves")),
    ]
    first, *others = (evaluation_tasks(source, "test", Shape(5, 1, 2), range(3)).query.x for source in sources)
    assert first.shape == (3, 10, 1, 32)
    assert all(torch.allclose(first, other, atol=1e-5) for other in others)

    np.save(tmp_path / "waves/0/long.npy", np.sin(np.linspace(0, 6, 64)))
    with pytest.raises(UsageError, match=r"long.npy has the shape \[64\].*dataset.length"):
        Arrays(str(tmp_path / "waves"))
    assert Arrays(str(tmp_path / "waves"), length=20).input_shape == (1, 20)


def test_an_embedding_is_no_series_and_pickles_are_refused(tmp_path):
    _, y = waves()
    np.savez(tmp_path / "a.npz", x=np.random.default_rng(0).normal(size=(len(y), 32)) + np.arange(32), y=y)
    assert Arrays(str(tmp_path / "a.npz")).input_shape == (32,)
    np.savez(tmp_path / "b.npz", x=np.zeros((len(y), 4)), y=y.astype(object))
    with pytest.raises(UsageError, match="Python objects"):
        Arrays(str(tmp_path / "b.npz"))


def test_the_baselines_find_what_generated_the_data(table):
    source = table(shops(n_groups=300, n_rows=10), **GROUPED, val_classes=150)
    ridge, reader = ShrunkenRidge(**source.baseline), source.reader.stored()
    size, _, green, red, _ = (ridge.weights[:, 0] * reader["target_scale"]).tolist()
    assert (size / reader["numbers"]["size"][1], red - green) == pytest.approx((20, 30), rel=0.2)
    spreads = np.sqrt([ridge.between, ridge.within]) * reader["target_scale"]
    assert spreads == pytest.approx([40, 10], rel=0.1)

    by_hand = ShrunkenRidge(torch.tensor([[2.0], [1.0]]).double(), between=1, within=2)
    support = Examples(torch.tensor([[0.0], [1.0]]), torch.tensor([[4.0], [8.0]]))  # The residuals are 3 and 5.
    assert by_hand(support, torch.tensor([[10.0]])).item() == 21 + 4 / 2
    support = Examples(torch.tensor([[0.0], [9.0], [4.0]]), torch.tensor([0, 1, 0]))
    assert nearest_class_mean(support, torch.tensor([[5.0]])).tolist() == [[-3, -4]]


def test_the_interval_over_groups_covers_the_true_mean():
    random, hits = np.random.default_rng(0), Counter()
    for _ in range(400):
        groups = random.integers(15, size=300)
        scores = random.normal(size=15)[groups] + random.normal(size=300)
        for name, found in (("groups", mean_and_interval(scores, groups)), ("tasks", mean_and_interval(scores))):
            hits[name] += abs(found.mean) < found.ci95
    assert 0.92 < hits["groups"] / 400 < 0.98 and hits["tasks"] / 400 < 0.6
    assert mean_and_interval(scores, range(300)).ci95 == pytest.approx(mean_and_interval(scores).ci95)
    verdicts = [verdict(Interval(mean=mean, ci95=1), higher_is_better=False) for mean in (-2, 0.5, 2, None)]
    assert verdicts == ["better", "within noise", "worse", "worse"]


def test_within_groups_a_count_of_days_and_a_date_are_numbers(table):
    columns = shops()
    day = np.arange(len(columns["shop"])) % 24
    extra = {"n": range(len(day)), "day": day, "date": (np.datetime64("2024-02-20") + day).astype(str)}
    source = table(columns | extra, **GROUPED)
    assert list(source.reader.numbers) == ["size", "day", "date"]
    assert source.inputs[:, 1].numpy() == pytest.approx((day - 11.5) / np.arange(24).std(), abs=1e-6)
    assert torch.allclose(source.inputs[:, 2], source.inputs[:, 1])


def test_a_new_file_with_other_units_or_categories_is_pointed_out(table, tmp_path, caplog):
    columns = shops()
    columns["floor"] = np.arange(len(columns["shop"])) % 3
    source = table(columns, **GROUPED, categorical="floor")
    reader, new = restore_reader(source.reader.stored()), tmp_path / "new.csv"
    caplog.clear()
    write_table(new, columns | {"floor": columns["floor"] * 1.0})
    assert reader.read(new, labelled=True).x.equal(source.inputs) and not caplog.text
    write_table(new, columns | {"size": columns["size"] * 100, "floor": columns["floor"] + 1})
    reader.read(new, labelled=True)
    assert 'in "size", most values are 10 standard' in caplog.text and 'in 240 of 720 rows, "floor"' in caplog.text


def test_a_file_that_has_grown_keeps_the_runs_splits(table):
    first = table(shops(), **GROUPED)
    trained = Trained(first.describe_data(POINTS), "test")
    grown = table(shops(n_groups=90), **GROUPED, trained=trained)
    new = [f"shop 0-{n}" for n in range(30, 90)]
    assert grown.splits == first.splits | {"test": sorted(first.splits["test"] + new)}
    with pytest.raises(UsageError, match='group is "shop"'):
        table(shops(), target="sales", group="colour", trained=trained)


def test_one_npy_file_may_hold_many_queries(tmp_path, caplog):
    x, y = waves()
    np.savez(tmp_path / "waves.npz", x=x, y=y)
    source = Arrays(str(tmp_path / "waves.npz"))
    reader = restore_reader(source.reader.stored())
    for queries, expected in ((x[:3], source.inputs[:3]), (x[4], source.inputs[4:5]), (x[4:5], source.inputs[4:5])):
        np.save(tmp_path / "queries.npy", queries)
        assert reader.read(tmp_path / "queries.npy", labelled=False).x.equal(expected)
    assert "Check their units" not in caplog.text
    np.save(tmp_path / "queries.npy", 100 * x)
    reader.read(tmp_path / "queries.npy", labelled=False)
    assert "Check their units" in caplog.text


def test_a_row_of_totals_changes_nothing(table, caplog):
    columns = shops()
    totals = {"shop": "Total", "size": columns["size"].sum(), "colour": "", "sales": columns["sales"].sum()}
    with_totals = table({name: [*column, totals[name]] for name, column in columns.items()}, **GROUPED)
    assert 'no other row has their "shop": rows 722' in caplog.text
    assert with_totals.data_digest == table(columns, **GROUPED).data_digest
    with pytest.raises(UsageError, match='no two rows have the same "size"'):
        table(columns, target="sales", group="size")
