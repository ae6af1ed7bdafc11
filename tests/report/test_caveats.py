"""Findings and the transductive mark stand beside the score, wherever it is shown."""

import csv
import io
import re
from pathlib import Path

import pytest
from report.made_up_runs import write_run
from report.rendered import html_of

from meta_exp.base.logs import print_table
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.report.collect import collect_runs
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.paper_figures import paper_charts
from meta_exp.report.summary import summary_table

SEEN = {"kind": "seen_classes", "message": "The weights were trained on 9 of the test classes."}
COPIES = {"kind": "copies", "message": "The data has 4 copies."}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


def write(name, algorithm="maml", test=(0.5, 0.7), **more):
    return write_run(Path("runs", name), algorithm, test=test and list(test), **more)


def report():
    return build_report(read_model([Path("runs")]))


def summary():
    return list(csv.DictReader(io.StringIO(report().export("csv"))))


def tables(capsys):
    """The page, the terminal, Markdown and LaTeX, each as a list of its rows and notes."""
    made = report()
    print_table(summary_table(group_into_cells(collect_runs([Path("runs")])[0])))
    page = [
        " ".join(re.sub("<[^>]*>", " ", row).split()) for row in re.findall("<tr.*?</tr>", html_of(made), re.DOTALL)
    ]
    texts = [capsys.readouterr().out, made.export("md"), made.export("tex")]
    return [page, *(text.splitlines() for text in texts)]


def test_a_clean_run_has_no_caveat(capsys):
    write("a")
    assert report().model.problems[0].leaders[0].caveats == []
    assert not [line for table in tables(capsys) for line in table if "transductive" in line.lower()]
    assert [(row["transductive"], row["findings"], row["cause"]) for row in summary()] == [("False", "", "")]


def test_the_findings_of_every_seed_reach_every_table(capsys):
    write("a", findings=[COPIES])
    write("b", seed=1, findings=[COPIES, SEEN], transductive=True)
    write("c", "lstm", (0.2, 0.3))
    for table in tables(capsys):
        marked = [line for line in table if "60.00" in line and not re.search(r"a, b, c\)", line)]
        assert any(re.search("transductive.*copies", line) for line in marked)
        assert not [line for line in table if "25.00" in line and "copies" in line]
        assert any(f"Seed 1: {SEEN['message']}" in line for line in table)
        assert any(f"copies (maml): {COPIES['message']}" in line for line in table)
    assert "| maml | **60.00 ± 127.06 (2 seeds, a, b, c)** |" in report().export("md")
    assert f"- (c) seen classes: Seed 1: {SEEN['message']}" in report().export("md")
    assert [(row["transductive"], row["findings"]) for row in summary()] == [
        ("True", f"copies: {COPIES['message']} seen classes: Seed 1: {SEEN['message']}"),
        ("False", ""),
    ]


def test_each_setting_and_each_run_has_its_own_findings_on_the_page(capsys):
    write("a", val=0.9)
    write("b", test=(0.2, 0.3), val=0.8, config={"meta_lr": 0.1}, findings=[SEEN])
    page, *_ = tables(capsys)
    assert ["seen classes" in row for row in page if "25.00" in row] == [True] * 3
    assert ["seen classes" in row for row in page if "60.00" in row] == [False] * 3


def test_every_figure_with_a_score_names_the_caveats():
    origin = {"dataset": "glyphs", "n_way": 5, "k_shot": 1, "options": {}}
    flawed = {"findings": [SEEN], "transductive": True}
    for name, config in {"a": {}, "b": {"meta_lr": 0.1}, "c": {"k_shot": 5}}.items():
        write(name, config=config, **flawed)
    write("d", val=None, test=(0.1, 0.3), config={"stage": "test"}, trained_on=origin, **flawed)
    charts = dict(paper_charts(report()))
    assert {"validation", "test", "meta_lr", "paired", "shots", "transfer"} < {name.split()[-1] for name in charts}
    for name, chart in charts.items():
        labels = [text for each in chart["traces"] for text in (each.get("name"), *each["y"]) if "maml" in str(text)]
        assert {label.endswith("(transductive, seen classes)") for label in labels} == {True}, name


@pytest.mark.parametrize(
    ("seeds", "value", "labels"),
    [
        ([True, None], "True", ["transductive"]),
        ([False, None], "", ["may be transductive"]),
        ([False] * 2, "False", []),
    ],
)
def test_a_seed_that_did_not_measure_it_is_not_taken_for_independent(seeds, value, labels):
    for seed, transductive in enumerate(seeds):
        write(str(seed), seed=seed, transductive=transductive)
    assert summary()[0]["transductive"] == value
    assert [caveat.label for caveat in report().model.problems[0].leaders[0].caveats] == labels


@pytest.mark.parametrize("other", [True, False, None])
def test_a_comparison_says_so_if_only_one_side_is_transductive(other, capsys):
    centroid = {"name": "nearest centroid", "mean": 0.2, "ci95": 0.1, "per_task": [0.1, 0.3]}
    write("a", transductive=True, baseline=centroid)
    write("b", "lstm", (0.2, 0.4), transductive=other)
    page, terminal, *exports = (" ".join(" ".join(table).split()) for table in tables(capsys))
    for text in (page, terminal, *exports):
        assert ("Transductive rows are compared with unmarked ones." in text) == (other is not True)
    parts = report().parts
    for text in (page, *exports, parts[f"problem {parts['problems'][0]}"]["references"][1]["pairs"][0]["verdict"]):
        assert ("(one seed); only maml is marked transductive" in text) == (other is not True)
    assert all("better (one seed); only the method is transductive" in text for text in (page, *exports))


@pytest.mark.parametrize("own_test", [None, (0.5, 0.7)], ids=["untested", "tested alike"])
def test_a_test_that_joins_its_run_brings_its_findings(own_test):
    write("trained", test=own_test, findings=[COPIES], transductive=None)
    later = {"stage": "test", "checkpoint": "/moved/trained/checkpoints/best.ckpt"}
    write("tested", val=None, config=later, findings=[COPIES, SEEN], transductive=True)
    (row,) = summary()
    assert (row["test_mean"], row["transductive"]) == ("0.6", "True")
    assert row["findings"] == f"copies: {COPIES['message']} seen classes: {SEEN['message']}"


@pytest.mark.parametrize(
    ("folder", "files", "marked"),
    [
        ("maml-0.4-1", ["results.json"], ["maml"]),
        ("maml-0.4-1", ["config.yaml"], ["maml"]),
        ("maml-0.1-1", ["results.json"], ["maml"]),
        ("maml-0.4-1", ["config.yaml", "results.json"], ["lstm", "maml"]),
    ],
)
def test_a_damaged_run_marks_the_rows_that_it_may_change(folder, files, marked):
    for algorithm, rate in [("maml", 0.1), ("maml", 0.4), ("lstm", 0.4)]:
        for seed in (0, 1):
            run = write(f"{algorithm}-{rate}-{seed}", algorithm, val=rate, seed=seed, config={"meta_lr": rate}, steps=0)
            run.folder.write_results(run.results.changed(algorithm=algorithm, dataset="omniglot", n_way=5, k_shot=1))
    for name in files:
        Path("runs", folder, name).write_text("{")
    assert [row["algorithm"] for row in summary() if row["winner"] == "True" and row["cause"]] == marked
    assert f"(a) damaged run: The damaged run {folder} is left out" in report().export("md")


def test_a_setting_that_is_lost_whole_marks_the_one_that_wins_in_its_place():
    for rate in (0.1, 0.4):
        write(str(rate), val=rate, config={"meta_lr": rate})
    Path("runs/0.4/results.json").write_text("{")
    assert [row["cause"] for row in summary()] == ["damaged run"]
