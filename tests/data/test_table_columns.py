"""Which of a table's columns and rows reach the learner, and how new files are read."""

from dataclasses import replace

import numpy as np
import pytest
from own_tables import blobs, shops, write_table

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.data.array_files import ArrayReader, find_arrays
from meta_exp.data.tables.choice import Roles, fit_reader, usable_rows
from meta_exp.data.tables.table import read_table
from meta_exp.data.text_files import TextReader

SHOPS, BLOBS = shops(), blobs(30, 20)
SALES, CLASS = SHOPS["sales"].round(2), np.arange(600) // 20
REGRESSION, CLASSES = Roles("sales", "shop", None, False), Roles("label", None, None, True)
RANDOM = np.random.default_rng(1)
OLD_INDEX = np.sort(RANDOM.choice(5000, 720, replace=False))


@pytest.fixture
def fit(tmp_path):
    def reader_and_findings(columns, features=None):
        roles = REGRESSION if "sales" in columns else CLASSES
        table = read_table(write_table(tmp_path / "a.csv", columns))
        with findings.collecting() as found:
            table = usable_rows(table, roles.target, roles.group, roles.has_classes)
            reader, _ = fit_reader(table, roles, np.ones(len(table), bool), features, None, None, None)
        return reader, [finding.message for finding in found]

    return reader_and_findings


def with_gaps(values, gap=""):
    return np.where(np.arange(len(values)) % 90, values.astype(str), gap)


def in_order(columns, order):
    return {name: np.asarray(values)[order] for name, values in columns.items()}


GIVEAWAYS = {
    "with tax": SHOPS | {"sales": SALES, "extra": with_gaps((1.2 * SALES).round(2))},
    "with zeros for gaps": SHOPS | {"extra": with_gaps(1.2 * SALES, "0")},
    "logarithm": SHOPS | {"extra": np.log(SALES).round(3)},
    "rank": SHOPS | {"extra": (-SALES).argsort().argsort()},
    "index, sorted by the target": in_order(SHOPS, SALES.argsort()) | {"extra": OLD_INDEX},
    "index, sorted by group": SHOPS | {"extra": OLD_INDEX},
    "number of the class": BLOBS | {"extra": with_gaps(CLASS * 7 % 30)},
    "other name of the class": BLOBS | {"extra": with_gaps(np.char.add("K", CLASS.astype(str)))},
    "index, sorted by class": BLOBS | {"extra": OLD_INDEX[:600]},
    "index, shuffled afterwards": in_order(BLOBS | {"extra": OLD_INDEX[:600]}, RANDOM.permutation(600)),
}
HONEST = {
    "close to the target": SHOPS | {"extra": SALES + RANDOM.normal(0, 0.5, 720)},
    "large effect": SHOPS | {"sales": SALES + 1e4 * (SHOPS["size"] > 0), "extra": (SHOPS["size"] > 0) * 1},
    "mostly zero": SHOPS | {"sales": SALES * (RANDOM.random(720) > 0.96), "extra": RANDOM.normal(size=720)},
    "seconds": SHOPS | {"extra": 1_700_000_000 + np.arange(720) % 24 * 86400 + np.arange(720) // 24},
    "parts all classes": BLOBS | {"extra": CLASS + RANDOM.normal(0, 0.01, 600)},
    "parts them in whole numbers": BLOBS | {"extra": (1e9 * CLASS + RANDOM.normal(0, 1e7, 600)).round()},
    "shared by classes": BLOBS | {"extra": CLASS // 2},
    "small counts": blobs(30, 5) | {"extra": RANDOM.integers(-3, 4, 150)},
}


@pytest.mark.parametrize("case", GIVEAWAYS)
def test_a_column_that_gives_the_answer_away_is_left_out_unless_it_is_named(fit, case):
    for features in (None, "*", ["*", "extra"]):
        reader, (message,) = fit(GIVEAWAYS[case], features)
        assert ("extra" in reader.numbers | reader.categories) == isinstance(features, list)
        assert '"extra"' in message


@pytest.mark.parametrize("case", HONEST)
def test_an_honest_predictor_stays(fit, case):
    reader, found = fit(HONEST[case])
    assert "extra" in reader.numbers and not found


def test_a_series_keeps_the_points_that_tell_its_classes_apart(fit):
    reader, found = fit({"label": BLOBS["label"]} | {f"t{n}": np.sin(n / 4 + CLASS) for n in range(40)})
    assert reader.is_series and len(reader.numbers) == 40 and not found


@pytest.mark.parametrize(("name", "place"), [("{}", 24), ("{}", 0), ("Total", 24)])
def test_subtotals_are_refused_by_row(fit, name, place):
    columns = {"shop": [], "sales": []}
    for shop, sales in enumerate(SHOPS["sales"].reshape(30, 24)):
        columns["shop"] += [name.format(shop) if row == place else shop for row in range(25)]
        columns["sales"] += np.insert(sales, place, sales.sum()).round(1).tolist()
    with pytest.raises(UsageError, match=f'row {place + 2}, column "sales" is the sum of other rows, and so are 29 '):
        fit(columns | {"size": RANDOM.normal(size=750)})
    with pytest.raises(UsageError, match=f'row {place + 2}, column "mass" is the sum'):
        fit({"label": columns["shop"], "mass": columns["sales"]})


def test_gaps_that_training_never_had_are_named(fit, tmp_path):
    reader, _ = fit(SHOPS)
    new = tmp_path / "new.csv"
    for name in ("size", "colour"):
        write_table(new, SHOPS | {name: [""] * 720})
        with pytest.raises(UsageError, match=f'no value in "{name}"'):
            reader.read(new, labelled=False)
    write_table(new, SHOPS | {"size": with_gaps(SHOPS["size"])})
    with findings.collecting() as found:
        reader.read(new, labelled=False)
    assert '"size" is missing in 8 of 720 rows' in found[0].message


def test_a_group_is_the_same_in_files_that_spell_its_number_differently(fit, tmp_path):
    reader, _ = fit(SHOPS)
    write_table(tmp_path / "new.csv", SHOPS | {"shop": np.arange(720.0)})
    assert reader.read(tmp_path / "new.csv", labelled=False).groups == [*map(str, range(720))]


def test_zones_count_unless_the_reader_was_fitted_without_them(fit, tmp_path):
    hours = RANDOM.integers(-9, 10, 720)
    reader, _ = fit(SHOPS | {"when": [f"2024-05-01T12:00{each:+03}:00" for each in hours]})
    table = read_table(tmp_path / "a.csv")
    assert reader.examples(table)[:, 1].numpy() == pytest.approx((hours.mean() - hours) / hours.std(), abs=1e-5)
    assert len(replace(reader, exact_dates=False).examples(table)[:, 1].unique()) == 1


def test_no_text_is_taken_for_a_header(tmp_path):
    texts = ["my dog sleeps", "the bank closed", "a kitten plays"]
    for name in ("a.csv", "a.txt"):
        (tmp_path / name).write_text("\n".join(texts))
    assert TextReader().read(tmp_path / "a.txt", labelled=False).x == texts
    with pytest.raises(UsageError, match=r'starts with "my dog sleeps"\. It needs a header'):
        TextReader().read(tmp_path / "a.csv", labelled=False)


@pytest.mark.parametrize(("shape", "length"), [((4,), None), ((2, 20), None), ((2, 20), 10)])
@pytest.mark.parametrize("origin", [9192631770.0, 10**15])
def test_digits_beyond_float32_survive(tmp_path, shape, length, origin):
    def read(x):
        np.savez(tmp_path / "a.npz", x=x, y=np.arange(60) // 4)
        found = find_arrays(tmp_path / "a.npz", labelled=True)
        return ArrayReader.fit(found, np.arange(60) < 40, None, length).examples(found, tmp_path).numpy()

    small = RANDOM.integers(-9, 10, (60, *shape))
    assert read(origin + small) == pytest.approx(read(small), abs=1e-5)
