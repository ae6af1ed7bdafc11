"""A query's answer stands alone, or meta-predict says that it doesn't."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from pictures import class_folders
from torch import nn

import meta_exp
from meta_exp.algorithms import ProtoNet
from meta_exp.data.images.preprocessing import Preprocessing
from meta_exp.data.images.reader import ImageReader
from meta_exp.data.tables.columns import TableReader
from meta_exp.inference import predictor


class Balancing(ProtoNet):
    """Assumes that every class has as many queries."""

    def compare(self, features, memory):
        return F.log_softmax(F.log_softmax(100 * super().compare(features, memory).tanh(), dim=1), dim=0)


class Counting(ProtoNet):
    def compare(self, features, memory):
        return super().compare(features, memory) + torch.arange(len(features))[:, None] * torch.arange(2)


@pytest.fixture(params=["images", "table"])
def predict_with(request, meta_predict, monkeypatch):
    """The queries are sorted by class, and each class fills more than a batch."""
    monkeypatch.setattr(predictor, "ROWS_AT_ONCE", 2)
    monkeypatch.setattr(predictor, "IMAGES_AT_ONCE", 2)
    if request.param == "images":
        reader, files = ImageReader(Preprocessing(2)), ["support=support", "query=query"]
        class_folders(Path("support"), ["a", "b"], each=1)
        class_folders(Path("query"), ["a", "b"], each=4)
    else:
        reader, files = TableReader("y", numbers={"x": (0.0, 1.0)}), ["support=support.csv", "query=query.csv"]
        Path("support.csv").write_text("x,y\n0,a\n1,b\n")
        Path("query.csv").write_text("x\n" + "\n".join(map(str, np.r_[-0.1:0.2:4j, 0.8:1.1:4j])))

    def run(method, *keys):
        model = meta_exp.Model(method(nn.Sequential(nn.Flatten(), nn.Linear(1, 2)), 2).eval(), reader)
        monkeypatch.setattr("meta_exp.inference.job.load", lambda *_, **__: model)
        return meta_predict("checkpoint=run", *files, *keys)

    return run


def rows():
    return list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))


def test_a_transductive_method_is_marked_and_sees_all_queries_together(predict_with, capsys):
    assert predict_with(ProtoNet) == 0
    assert "transductive" not in "".join(capsys.readouterr()) + str(rows())
    assert predict_with(Balancing) == 0
    assert "depends on the other queries" in capsys.readouterr().err
    assert [row.get("label") or row["prediction"] for row in rows()] == list("aaaabbbb")
    assert all(row["transductive"] == "True" and float(row["confidence"]) > 0.9 for row in rows())


def test_a_method_that_follows_the_order_is_refused(predict_with, capsys):
    assert predict_with(Counting) == 2
    said = capsys.readouterr()
    assert "follow the order of the queries" in said.err and "to expect" not in said.out
    assert not Path("predictions.csv").exists()


@pytest.mark.slow
@pytest.mark.parametrize("predict_with", ["table"], indirect=True)
def test_an_export_says_that_it_is_transductive(predict_with):
    import onnx

    assert predict_with(Balancing, "export=model.onnx") == 0
    assert {each.key: json.loads(each.value) for each in onnx.load("model.onnx").metadata_props}["transductive"] is True
