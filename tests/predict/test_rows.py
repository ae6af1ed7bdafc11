"""meta-predict on tables and texts, with checkpoints that meta-train made."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_models import save_bert
from toys import TINY

import meta_exp
from meta_exp.algorithms import NearestNeighbor
from meta_exp.data.encoders.encoder import Encoder
from meta_exp.data.tables.columns import TableReader

BRIEF = [*TINY, "logger=none", "engine=loop", "stage=train", "k_shot=2", "n_query=2"]


def write(path, header, lines):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *lines])
    return path


def read(path="predictions.csv"):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def sales(shops, each=8):
    """A shop's sales are 1,000 + 50 × its number + 10 × the price."""
    prices = np.linspace(-1, 1, each).round(2).tolist()
    return [
        [
            f"s{shop}",
            round(price + shop / 1000, 3),
            "-+"[row % 2],
            1000 + 50 * shop + 10 * price,
            "high" if price > 0 else "low",
        ]
        for shop in shops
        for row, price in enumerate(prices)
    ]


SALES = "shop,price,sign,sales,level"


def train(folder, *keys):
    table = write(folder / "sales.csv", SALES, sales(range(20)))
    meta_exp.run(
        ["dataset=table", f"dataset.path={table}", "dataset.group=shop", *keys, *BRIEF, f"hydra.run.dir={folder}/run"]
    )
    return folder / "run"


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    return train(tmp_path_factory.mktemp("regression"), "dataset.target=sales", "dataset.ignore=level")


@pytest.fixture
def predict(meta_predict, regression):
    write("support.csv", SALES, sales([0, 19], 4))
    write("query.csv", SALES, sales([19, 7, 0], 2))
    return lambda *keys: meta_predict(f"checkpoint={regression}", "support=support.csv", "query=query.csv", *keys)


@pytest.mark.slow
def test_each_group_is_adapted_to_by_itself_in_the_targets_units(predict, regression, capsys):
    assert predict() == 0
    assert list(read()[0]) == [*SALES.split(","), "prediction"]
    assert [row["sign"] for row in read()] == ["'-", "'+"] * 3
    model = meta_exp.load(regression)
    reader = model.reader
    support, query = (reader.read(Path(name), labelled=True) for name in ("support.csv", "query.csv"))
    y, expected = ((support.targets - reader.target_mean) / reader.target_scale).float(), []
    for rows, x in zip((slice(4, 8), slice(8), slice(4)), query.x.split(2), strict=True):
        outputs = meta_exp.adapt(model.algorithm, support.x[rows], y[rows])(x)
        expected += (outputs.flatten() * reader.target_scale + reader.target_mean).tolist()
    assert [float(row["prediction"]) for row in read()] == pytest.approx(expected, rel=1e-5)
    assert model.predict_rows("support.csv", "query.csv")["prediction"] == pytest.approx(expected, rel=1e-5)
    assert expected[0] > expected[2] > expected[4]
    said = capsys.readouterr()
    assert "adapted to all the support rows: s7" in said.err
    mse = np.mean((np.array(expected) - query.targets.flatten().numpy()) ** 2)
    assert float(said.out.partition("have an mse of ")[2].split()[0]) == pytest.approx(mse, rel=1e-2)


def test_earlier_predictions_can_be_the_queries_and_a_users_file_stays(predict, meta_predict, regression, capsys):
    assert predict() == predict() == 0
    assert meta_predict(f"checkpoint={regression}", "support=support.csv", "query=predictions.csv", "out=b.csv") == 0
    assert [row["query prediction"] for row in read("b.csv")] == [row["prediction"] for row in read()]
    write("mine.csv", "id,prediction", [[1, 2]])
    assert predict("out=mine.csv") == predict("sheet=sheet.png") == predict("export=model.onnx") == 2
    assert "Give the support rows of one" in capsys.readouterr().err
    assert read("mine.csv") == [{"id": "1", "prediction": "2"}]


@pytest.mark.slow
def test_an_exported_regression_answers_in_the_targets_units(predict, regression):
    import onnxruntime

    for name in ("support.csv", "query.csv"):
        write(name, SALES, sales([3], 5))
    assert predict("export=model.onnx") == 0
    session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
    assert json.loads(session.get_modelmeta().custom_metadata_map["reader"])["target"] == "sales"
    x = meta_exp.load(regression).reader.read(Path("query.csv"), labelled=False).x
    (outputs,) = session.run(["prediction"], {"input": x.numpy()})
    assert outputs[:, 0] == pytest.approx([float(row["prediction"]) for row in read()], rel=1e-5)


@pytest.mark.slow
def test_groups_with_classes_keep_the_labels_of_training(meta_predict, tmp_path, capsys):
    keys = [f"checkpoint={train(tmp_path, 'dataset.target=level', 'dataset.ignore=[sales,sign]', 'n_way=2')}"]
    keys += ["support=support.csv", "query=query.csv"]
    write("support.csv", SALES, sales([0, 1], 4)[:6])  # The second shop has only low rows.
    write("query.csv", SALES, sales([1, 0], 2))
    assert meta_predict(*keys) == 0
    assert [row["prediction"] for row in read()] == ["low", "high"] * 2
    assert list(read()[0])[-3:] == ["prediction", "confidence", "familiarity"]
    assert "lack support rows of some class" in capsys.readouterr().err
    write("support.csv", SALES, [[*row[:-1], row[-1].upper()] for row in sales([0])])
    assert meta_predict(*keys) == 2
    assert "of no other: high, low" in capsys.readouterr().err


@pytest.mark.slow
def test_texts_get_the_nearest_class_mean_of_an_encoder(meta_predict, tmp_path):
    name = save_bert(tmp_path / "bert")
    known, new = ["aaa a", "a aa", "zz 9", "9 z zz"], ["=a, aa", "z 99", "a"]
    write("support.csv", "text,label", zip(known, ["007", "007", "@b", "@b"], strict=True))
    write("query.csv", "id,text", enumerate(new))
    assert meta_predict(f"encoder={name}", "support=support.csv", "query=query.csv") == 0
    assert meta_predict(f"encoder={name}", "support=support.csv", "query=.") == 2
    encoder = Encoder(name, "text")
    nearest = torch.cdist(encoder(new), encoder(known).view(2, 2, -1).mean(dim=1)).argmin(dim=1)
    assert [row["prediction"] for row in read()] == [["007", "'@b"][number] for number in nearest]
    assert [row["text"] for row in read()] == ["'=a, aa", "z 99", "a"]


@pytest.mark.slow
def test_folders_of_arrays_are_labelled_and_scored(meta_predict, meta_train, capsys):
    x = np.eye(18).repeat(4, axis=0) + np.random.default_rng(0).normal(0, 0.01, (72, 18))
    np.savez("train.npz", x=x, y=np.arange(18).repeat(4))
    assert (
        meta_train("dataset=arrays", "dataset.path=train.npz", "algorithm=protonet", *BRIEF, "hydra.run.dir=run") == 0
    )
    for file, row in {"support/a/0": 0, "support/b/0": 4, "query/a/0": 1, "query/b/0": 5, "query/b/1": 2}.items():
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        np.save(file, x[row])
    assert meta_predict("checkpoint=run", "support=support", "query=query") == 0
    assert [(Path(row["path"]).parent.name, row["prediction"]) for row in read()] == [*zip("abb", "aba", strict=True)]
    assert "66.7% got that label" in capsys.readouterr().out


def test_queries_are_scored_where_only_some_have_a_target(predict, capsys):
    rows = sales([0], 3)
    rows[1][3] = ""
    write("query.csv", SALES, rows)
    assert predict() == 0
    assert "The 2 rows with a target have an mse" in capsys.readouterr().out and len(read()) == 3


def test_with_times_no_figure_comes_from_later_rows(meta_predict, monkeypatch, capsys):
    """The class follows the day, which an estimate from rows on both sides of a query would find easy."""
    reader = TableReader("level", "shop", dict.fromkeys("xy", (0.0, 1.0)), classes=["high", "low"])
    model = meta_exp.Model(NearestNeighbor(torch.nn.Linear(2, 2), 2, 2).eval(), reader, calibration=[])
    monkeypatch.setattr("meta_exp.inference.job.load", lambda *_, **__: model)
    lines = [
        ["s", f"2024-03-{day + 1:02}", np.cos(day / 10), np.sin(day / 10), ["high", "low"][day // 5 % 2]]
        for day in range(30)
    ]
    write("support.csv", "shop,day,x,y,level", lines[:0:-1])
    write("query.csv", "shop,day,x,y,level", [lines[0], ["s", "2024-04-01", *lines[-1][2:]]])
    expected = []
    for time in (None, "day"):
        model = replace(model, reader=replace(reader, time=time))
        assert meta_predict("checkpoint=run", "support=support.csv", "query=query.csv") == 0
        expected.append(float(re.search(r"to expect is ([\d.]+)%", (said := capsys.readouterr()).out)[1]))
    assert expected[1] < expected[0] - 10 and "by predicting later support rows" in said.out
    assert "1 queries aren't scored" in said.err and "Of the 1 with a known class" in said.out
    assert len(read()) == 2
