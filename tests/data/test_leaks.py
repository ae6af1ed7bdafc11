"""Copies, one class under two names, and time. Leaks are looked for in the episodes, not in the bookkeeping."""

import io
import itertools
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from own_tables import blobs, shops, write_table
from pictures import class_folders, save
from PIL import Image, ImageDraw
from tiny_models import save_bert

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.core.description import ClassContents
from meta_exp.core.episode import Shape
from meta_exp.core.tasks import evaluation_tasks
from meta_exp.data import Arrays, Folder, Glyphs, Tabular, Text, from_dataset
from meta_exp.data.hashes import hash_columns
from meta_exp.data.images.copies import unify_copies
from meta_exp.data.samplers import ClassSampler, Pool
from meta_exp.data.splits import Trained

OMNIGLOT = Path(__file__).parents[3] / "shared" / "data" / "omniglot" / "images_background.zip"
LOADS = {"target": "load", "group": "meter"}


@pytest.fixture(autouse=True)
def found():
    with findings.collecting() as collected:
        yield collected


@pytest.fixture
def table(tmp_path):
    return lambda columns, **options: Tabular(write_table(tmp_path / "table.csv", columns), **options)


def blocks(seed):
    """Noise in blocks of 4 pixels, so that no two pictures have anything in common."""
    return np.kron(np.random.default_rng(seed).integers(256, size=(7, 7, 3)), np.ones((4, 4, 1))).astype(np.uint8)


def write_kind(kind, folder, labels, contents):
    """A data set whose examples are equal where `contents` is. The second of two equal pictures is a JPEG."""
    folder.mkdir(exist_ok=True)
    x = np.array([np.random.default_rng(each).normal(size=6) for each in contents])
    if kind == "table":
        return Tabular(write_table(folder / "a.csv", {"label": labels} | dict(zip("pqrstu", x.T, strict=True))))
    if kind == "arrays":
        np.savez(folder / "a.npz", x=x, y=labels)
        return Arrays(str(folder / "a.npz"))
    if kind == "texts":
        texts = [
            f"text {each}" if contents.index(each) == row else f"Text  {each}" for row, each in enumerate(contents)
        ]
        return Text(write_table(folder / "a.csv", {"text": texts, "label": labels}), encoder=save_bert(folder / "bert"))
    for row, (label, each) in enumerate(zip(labels, contents, strict=True)):
        save(folder / label / f"{row:03}.{'png' if contents.index(each) == row else 'jpg'}", blocks(each))
    return Folder(str(folder))


KINDS = ["table", "arrays", "images", pytest.param("texts", marks=pytest.mark.slow)]
LABELS = [f"c{row // 8}" for row in range(48)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_is_on_one_side_of_an_episode_and_of_the_splits(kind, tmp_path, found):
    contents = [row // 2 for row in range(48)]  # Each class is four examples and their copies.
    for first in range(8, 48, 8):
        contents[first + 7] = 0  # Every class also has the first one's first example.
    source = write_kind(kind, tmp_path, LABELS, contents)
    assert [each.kind for each in found] == ["copies"] and "(24 of 48)" in found[0].message
    in_split = []
    for split in source.splits:
        _, rows = source.sampler.draw(split, Shape(2, 1, 5), 200, torch.Generator().manual_seed(0))
        drawn = torch.tensor(contents)[rows]
        assert not (drawn[:, :, :1].flatten(1)[:, :, None] == drawn[:, :, 1:].flatten(1)[:, None]).any()
        in_split.append(set(drawn.flatten().tolist()))
    assert 0 in in_split[0] and sorted(itertools.chain(*in_split)) == list(range(24))


@pytest.mark.parametrize("most_shuffled", [1000, 0])
def test_only_a_class_that_needs_its_copies_repeats_queries(most_shuffled):
    is_used = np.r_[[True] * 3, [False] * 3, [True] * 8, True, [False] * 5]
    pool = Pool(["some", "many", "one"], np.repeat(range(3), [6, 8, 6]), is_used)
    sampler = ClassSampler(pool, {"test": pool.names}, most_shuffled)
    task, rows = sampler.draw("test", Shape(2, 1, 4), 50, torch.Generator().manual_seed(0))
    assert task.unique().tolist() == [0, 1]
    assert {len(set(each)) for each in rows[task == 1].tolist()} == {5}
    assert all(sorted(query) == sorted([*{0, 1, 2} - {support}] * 2) for support, *query in rows[task == 0].tolist())


@pytest.mark.parametrize("kind", KINDS)
def test_one_class_under_two_names_is_refused(kind, tmp_path, found):
    with pytest.raises(UsageError, match="'c1' and 'c5' hold mostly the same examples"):
        write_kind(kind, tmp_path / "same", LABELS, [*range(40), *range(8, 14), 46, 47])
    with pytest.raises(UsageError, match=r"'Red_Fox' and 'red fox' are spelt nearly alike"):
        write_kind(kind, tmp_path / "spelt", [*LABELS[:32], *["Red_Fox", "red fox"] * 8], [*range(48)])
    assert not found
    letters = write_kind(
        kind, tmp_path / "letters", [*LABELS[:32], *"aA" * 8] if kind != "images" else LABELS, [*range(48)]
    )
    assert sum(map(len, letters.splits.values())) == 6 and not found


def test_a_split_of_nothing_but_copies_is_refused(table):
    columns = {name: np.tile(column[:40], 15) for name, column in shops(n_rows=40).items()}
    with pytest.raises(UsageError, match="Every example of the val split is a copy"):
        table(columns | {"shop": np.arange(600) // 40}, target="sales", group="shop", features=["size", "colour"])


def test_a_stored_run_keeps_its_copies_and_says_so(table, found):
    columns = {name: np.repeat(column, 2) for name, column in blobs().items()}
    new = table(columns)
    released = Trained(
        replace(new.describe_data(Shape(5, 1, 1)), is_unchecked=True),
        "resume",
    )
    resumed, tested = table(columns, trained=released), table(columns, trained=Trained(released.data, "test"))
    assert [len(source.sampler.order) for source in (new, resumed, tested)] == [120, 240, 120]
    assert "keeps them, which can flatter it" in found[-1].message
    assert resumed.describe_data(Shape(5, 1, 1)).is_unchecked


def rows_by_chance():
    random, label = np.random.default_rng(0), np.arange(1200) // 40
    grade = random.normal(size=1200).round(2)
    yield "few categories", random.integers(3, size=(3, 1200))
    yield "one column", [random.normal(label / 10).round(2)]
    yield "one column in two units", [grade, 32 + 1.8 * grade]
    yield "redundant columns", [grade, grade - 6, random.integers(12, size=1200), random.integers(2, size=1200)]
    coarse = grade.round(1)
    yield (
        "redundant columns far apart",
        [label // 3, coarse, *random.integers(6, size=(3, 1200)), coarse - 6, label // 3],
    )
    yield "days and loads", [np.arange(1200) % 40, random.normal(size=1200).round(2), np.ones(1200)]
    for width in (12, 40, 160):
        yield f"{width} traits", (random.integers(2, size=(30, width))[label] ^ (random.random((1200, width)) < 0.02)).T


@pytest.mark.parametrize("columns", [pytest.param(columns, id=name) for name, columns in rows_by_chance()])
def test_rows_that_are_equal_by_chance_are_no_copies(columns):
    hashes, by_chance = hash_columns(np.array(columns, float), len(columns), [str(n // 40) for n in range(1200)])
    n_different = len(np.unique(np.array(columns), axis=1).T)
    assert len(set(hashes)) == n_different < 1200
    assert by_chance


def test_a_single_copy_among_many_coarse_columns_is_one():
    answers = np.random.default_rng(0).integers(5, size=(60, 1200)).astype(float)
    answers[:, 700] = answers[:, 3]
    hashes, by_chance = hash_columns(answers, 60, [str(n // 40) for n in range(1200)])
    assert not by_chance and len(set(hashes)) == 1199


def test_classes_of_a_categorical_table_are_neither_copies_nor_twins(table, found):
    random = np.random.default_rng(0)
    source = table({"label": np.arange(600) // 40} | {name: random.choice([*"xyz"], 600) for name in "abc"})
    assert len(source.sampler.order) == 600 and source.class_contents() is None and not found


def test_a_sample_of_a_large_class_still_tells_it(monkeypatch):
    monkeypatch.setattr("meta_exp.core.description.MOST_HASHES", 100)
    hashes = np.random.default_rng(0).integers(-(2**62), 2**62, 3000)
    sample = ClassContents.of(["a", "b", "c"], np.arange(3000) // 1000, hashes).sample({"a", "c"})
    assert (sample.names, len(sample.hashes)) == (["a", "c"], 100)
    later = np.r_[hashes[:300], hashes[2000:2200], hashes[1000:1800]]  # a part of a, and a fifth of c within b
    assert sample.same_classes(ClassContents.of(["x", "y"], np.repeat([0, 1], [300, 1000]), later)) == [("a", "x")]


@pytest.mark.parametrize(
    ("options", "side"), [({"format": "JPEG", "quality": 60}, 28), ({"format": "WEBP"}, 28), ({"format": "PNG"}, 56)]
)
def test_pictures_that_were_saved_again_are_found_and_no_others(options, side):
    def saved_again(pixels):
        Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST).save(file := io.BytesIO(), **options)
        return np.asarray(Image.open(file).resize((28, 28)))

    pictures = [blocks(seed) for seed in range(400)]
    images = torch.tensor(np.stack(pictures + [saved_again(each) for each in pictures[:100]])).permute(0, 3, 1, 2)
    areas = np.repeat([28**2, side**2 * (options["format"] == "PNG")], [400, 100])
    assert unify_copies(images, [25] * 20, np.arange(500), areas).tolist() == [*range(400), *range(100)]


def test_alike_pictures_are_no_copies(tmp_path, found):
    """These are JPEG files, for which only their distance decides."""
    random, scene = np.random.default_rng(0), blocks(0)
    for row in range(60):  # A fixed camera, and a small thing that moves
        frame, (y, x) = scene.copy(), divmod(row, 8)
        frame[3 * y : 3 * y + 3, 3 * x : 3 * x + 3] = random.integers(256, size=3)
        save(tmp_path / f"camera/{row // 10}/{row}.jpg", frame)
    assert len(Folder(str(tmp_path / "camera")).sampler.order) == 60 and not found


def test_a_small_letter_on_one_of_a_few_backgrounds_makes_another_picture(tmp_path, found):
    for row, place in enumerate(np.random.default_rng(0).integers(5, 110, (60, 2)).tolist()):
        frame = Image.fromarray(blocks(row % 3)).resize((128, 128))
        ImageDraw.Draw(frame).text(place, "ABCDEF"[row // 10], fill="white")
        save(tmp_path / f"camera/{row // 10}/{row}.jpg", frame)
    assert len(Folder(str(tmp_path / "camera")).sampler.order) == 60 and not found


def test_a_torch_data_set_hides_no_copy_in_another_format(tmp_path):
    files = [save(tmp_path / f"{row}.{'jpg' if row % 2 else 'png'}", blocks(row // 2)) for row in range(48)]
    pairs = [(Image.open(file).convert("RGB"), label) for file, label in zip(files, LABELS, strict=True)]
    assert len(from_dataset(pairs).sampler.order) == 24


@pytest.mark.parametrize("kind", ["arrays", "fine digits", "table", "groups", "groups with one design"])
def test_sketches_tell_classes_that_were_saved_anew_and_no_others(kind, table, tmp_path):
    def source(seed, prefix, again=False):
        """A prefix changes the splits, and so the scales that the examples are read with."""
        random, names = np.random.default_rng(seed), [f"{prefix}{row // 12}" for row in range(360)]
        x = random.normal(size=(30, 4)).repeat(12, axis=0) + 0.5 * random.normal(size=(360, 4))
        if kind in ("arrays", "fine digits"):
            x = x.astype(np.float32) if again else x
            np.savez(tmp_path / "a.npz", x=x if kind == "arrays" else 9e9 + x.astype(float), y=names)
            return Arrays(str(tmp_path / "a.npz"))
        x[:, :3] = np.tile(np.random.default_rng(9).normal(size=(12, 3)), (30, 1)) if "design" in kind else x[:, :3]
        columns = {"name": names} | dict(zip("pqrs", (x.round(2) if again and kind == "table" else x).T, strict=True))
        if kind == "table":
            return table(columns, target="name")
        return table(columns | {"s": 32 + 1.8 * x[:, 3]} if again else columns, target="s", group="name")

    sample = (first := source(0, "a")).describe_data(Shape(5, 1, 1)).sketches
    expected = {(name, f"b{name[1:]}") for name in (*first.splits["train"], *first.splits["val"])}
    assert {*source(0, "b", again=True).sketcher().same_classes(sample)} == expected
    assert source(1, "b").sketcher().same_classes(sample) == []
    assert sample["values"].nbytes <= 256 * len(expected)


@pytest.mark.slow
def test_no_two_glyphs_are_copies_even_if_their_format_loses_detail():
    store = Glyphs().store
    numbers = np.arange(len(store.images))
    assert (unify_copies(store.images, list(store.counts.values()), numbers, 0 * numbers) == numbers).all()


@pytest.mark.slow
def test_two_peoples_drawings_of_a_stroke_are_no_copies(tmp_path, found):
    if not OMNIGLOT.exists():
        pytest.skip("needs Omniglot")
    with zipfile.ZipFile(OMNIGLOT) as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "/N_Ko/" in name or "/Latin/" in name])
    assert len(Folder(str(tmp_path), image_size=28, channels=1).sampler.order) == 20 * (33 + 26) and not found


def test_a_copy_of_a_class_folder_is_refused(tmp_path):
    shutil.copytree(class_folders(tmp_path, 6) / "class02", tmp_path / "other")
    with pytest.raises(UsageError, match="'class02' and 'other'"):
        Folder(str(tmp_path))


def meters(n_days=30, each_day=1):
    """Random walks, with their rows shuffled. `row` is a feature that tells which row an example is."""
    random, n = np.random.default_rng(0), 15 * n_days * each_day
    meter, day = np.divmod(np.arange(n) // each_day, n_days)
    columns = {
        "meter": meter,
        "day": (np.datetime64("2024-01-01") + day).astype(str),
        "load": random.normal(size=n).cumsum(),
    }
    order = random.permutation(n)
    return {name: column[order] for name, column in columns.items()} | {"noise": random.normal(size=n)}


def drawn_days(source, columns, shape):
    support, query, _ = evaluation_tasks(source, "test", shape, range(60))
    rows = [(x[:, :, None] == source.inputs).all(dim=-1).int().argmax(dim=-1).numpy() for x in (support.x, query.x)]
    assert all(len({*columns["meter"][each]}) == 1 and len({*each}) == len(each) for each in np.hstack(rows))
    return [columns["day"].astype("datetime64[D]")[each] for each in rows]


@pytest.mark.parametrize(("each_day", "shape"), [(1, Shape(None, 4, 4)), (3, Shape(None, 4, 4)), (2, Shape(2, 2, 3))])
def test_the_support_rows_come_before_the_queries(table, found, each_day, shape):
    columns = meters(each_day=each_day)
    if shape.n_way:
        columns["load"] = np.where(np.random.default_rng(1).random(len(columns["load"])) < 0.5, "high", "low")
    support, query = drawn_days(table(columns, **LOADS), columns, shape)
    assert (support.max(axis=1) < query.min(axis=1)).all() and not found
    assert len(set(support.max(axis=1))) > 10  # The present is any moment, and neither set is sorted by time.
    assert all(0.2 < (days[:, 0] < days[:, 1]).mean() < 0.8 for days in (support, query))
    support, query = drawn_days(table(columns, **LOADS, time="none"), columns, shape)
    assert (support.max(axis=1) > query.min(axis=1)).mean() > 0.8


def test_which_column_orders_the_rows(table, found):
    columns = meters()
    day = (columns["day"].astype("datetime64[D]") - np.datetime64("2024-01-01")).astype(int)
    opened = (np.datetime64("2001-01-01") + columns["meter"]).astype(str)
    undated = {name: column for name, column in columns.items() if name != "day"}
    assert table(columns | {"opened": opened}, **LOADS).reader.time == "day"
    assert table(undated | {"opened": opened}, **LOADS).reader.time is None
    assert table(undated | {"Week": day}, **LOADS).reader.time == "Week"
    assert table(shops(), target="sales", group="shop").reader.time is None
    assert not found
    for unclear in (undated | {"month": day % 12}, columns | {"paid": np.roll(columns["day"], 1)}):
        with pytest.raises(UsageError, match=r"dataset\.time=COLUMN, or add dataset\.time=none"):
            table(unclear, **LOADS)
    assert table(columns | {"paid": np.roll(columns["day"], 1)}, **LOADS, time="Paid").reader.time == "paid"
    with pytest.raises(UsageError, match="dates or numbers, and not the target"):
        table(columns, **LOADS, time="load")
    with pytest.raises(UsageError, match=r"Add dataset\.group"):
        table(blobs(), time="mass")


def test_rows_and_groups_without_a_place_in_time_are_left_out(table, found):
    columns = meters()
    source = table(columns, **LOADS)
    stuck = source.splits["test"][0]
    columns["day"] = np.where(columns["meter"] == int(stuck), "2024-01-01", columns["day"])
    columns["day"][np.flatnonzero(columns["meter"] != int(stuck))[:2]] = ""
    table(columns, **LOADS).check_splits({"test": Shape(None, 4, 4)})
    messages = [each.message for each in found if each.kind == "left_out"]
    assert 'Rows without a "day" are left out (2)' in messages[0]
    assert "1 of the 5 test groups are left out" in messages[1] and messages[1].endswith(f": {stuck}.")
