"""Tables that look like a leak and are honest, and the other way round. Nothing is trained."""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest
from own_tables import blobs, shops, write_table

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Shape
from meta_exp.data import Tabular
from meta_exp.data.splits import Trained
from meta_exp.data.text_files import TextReader

SHOPS = shops()
SALES, (SHOP, STEP) = SHOPS["sales"].round(2), np.divmod(np.arange(720), 24)
RANDOM = np.random.default_rng(2)
READINGS = (RANDOM.uniform(0, 1e6, (30, 1)) + RANDOM.uniform(1, 9, (30, 25)).cumsum(axis=1)).round()
METERS = SHOPS | {"sales": READINGS[:, 1:].ravel()}


@pytest.fixture(autouse=True)
def found():
    with findings.collecting() as collected:
        yield collected


@pytest.fixture
def table(tmp_path):
    def source(columns, **options):
        roles = {"target": "sales", "group": "shop"} if "shop" in columns else {}
        return Tabular(write_table(tmp_path / "a.csv", columns), **roles, **options)

    return source


def spelt(form):
    """Every third month over six years, so that the order of the texts isn't that of time."""
    return [date(2019 + n // 4, 1 + n % 4 * 3, 15).strftime(form.replace("#", str(1 + n % 4))) for n in STEP]


@pytest.mark.parametrize(
    ("name", "form"), [("order_date", "%Y%m%d"), ("createdAt", "%Y%j"), ("TS", "%y%j"), ("Fiscal Year", "%Y.#")]
)
def test_a_name_that_suggests_time_is_asked_about(table, name, form):
    with pytest.raises(UsageError, match=f'whether "{name}" orders.*dataset.time=COLUMN'):
        table(SHOPS | {name: spelt(form)})
    assert (table(SHOPS | {name: spelt(form)}, time=name).examples.times[:24].argsort() == range(24)).all()


@pytest.mark.parametrize("form", ["%YQ#", "Q# %Y", "%G-W%V", "%m/%Y", "%Y/%m", "%b-%y", "%Y%m%dT120000Z"])
def test_periods_order_the_rows(table, form):
    gaps = np.diff(table(SHOPS | {"when": spelt(form)}).examples.times[:24])
    assert gaps == pytest.approx([91] * 23, abs=7)


def test_durations_order_nothing_but_unreadable_times_are_asked_about(table):
    assert table(SHOPS | dict.fromkeys(["hours", "hours_per_week", "candidate"], STEP)).reader.time is None
    with pytest.raises(UsageError, match=r"dataset\.time=none"):
        table(SHOPS | {"month": spelt("%B")})


def test_rows_that_many_groups_have_are_no_copies(table, found):
    is_open = RANDOM.random(720) < 0.6
    columns = {"shop": SHOP} | {name: RANDOM.uniform(1, 900, 720) * is_open for name in ("sun", "wind", "sales")}
    source = table(columns)
    assert len(source.sampler.order) == 720 and not found
    source.leave_out_of_test((), source.describe_data(Shape(None, 1, 1)).contents.hashes, ())
    assert len(source.sampler.order) == 720 and not found
    doubled = table({name: np.r_[column, column[is_open][:9]] for name, column in columns.items()})
    assert len(doubled.sampler.order) == 720 and "(9 of 729)" in found[0].message


def test_groups_that_may_be_alike_by_chance_are_only_reported(table, found):
    sales = np.where(SHOP < 2, STEP % 9 == SHOP, RANDOM.poisson(50 + 5 * SHOP))
    assert len(table({"shop": SHOP, "day": STEP, "sales": sales}).sampler.order) == 720
    assert "'0' and '1' hold mostly the same" in found[0].message


@pytest.mark.parametrize(
    ("columns", "stays"),
    [
        (SHOPS | {"extra": (SALES * (1.19 + SHOP % 2 / 100)).round(2)}, False),
        (SHOPS | {"extra": (SALES * RANDOM.uniform(0.5, 2, 30)[SHOP]).round()}, False),
        (METERS | {"extra": METERS["sales"] / 8}, False),
        (METERS | {"extra": READINGS[:, :-1].ravel()}, True),
        (METERS | {"extra": STEP}, True),
    ],
    ids=["two taxes", "currencies", "reading in another unit", "previous reading", "age"],
)
def test_a_target_may_be_restated_within_groups_but_growth_is_honest(table, columns, stays):
    assert ("extra" in table(columns).reader.numbers) == stays


@pytest.mark.parametrize("flaw", ["empty", "repeated"])
def test_an_old_index_may_have_a_flaw(table, flaw):
    index = np.sort(RANDOM.choice(5000, 600, replace=False)).astype(str)
    index[7] = index[6] if flaw == "repeated" else ""
    assert "extra" not in table(blobs(30, 20) | {"extra": index}).reader.numbers


@pytest.mark.parametrize(("n_summed", "parts"), [(9, [1]), (30, [2, 1]), (30, [4, 2, 1])])
def test_subtotals_of_some_groups_or_on_several_levels_are_refused(table, found, n_summed, parts):
    sums = np.hstack([SALES.reshape(30, n, -1).sum(axis=2) for n in parts])[:n_summed]
    columns = {"shop": np.r_[SHOP, np.arange(n_summed).repeat(sum(parts))], "sales": np.r_[SALES, sums.ravel()]}
    columns["size"] = RANDOM.normal(size=len(columns["shop"]))
    with pytest.raises(UsageError, match=f"row {721 + sum(parts)}, .* is the sum of other rows"):
        table(columns)
    clean = table({name: column[:720] for name, column in columns.items()}).describe_data(Shape(None, 1, 1))
    table(columns, trained=Trained(replace(clean, is_unchecked=True), "resume"))
    assert "is the sum of other rows" in found[0].message


@pytest.mark.parametrize("pair", [["Co", "CO"], ["Mexico, Peru", "Peru"], ["3", "3.0"]])
def test_doubtful_labels_can_be_taken_as_written(table, found, tmp_path, pair):
    labels = np.repeat([*pair, "Mexico", *"abcdefghijkl"], 8).tolist()
    columns = blobs() | {"label": labels}
    with pytest.raises(UsageError, match=r"dataset\.exact_labels=true"):
        table(columns)
    source = table(columns, exact_labels=True)
    assert sum(map(len, source.splits.values())) == 15 and not found
    assert source.reader.read(tmp_path / "a.csv", labelled=True).labels == labels
    write_table(tmp_path / "b.csv", {"text": labels, "label": labels})
    assert TextReader(exact_labels=True).read(tmp_path / "b.csv", labelled=True).labels == labels
