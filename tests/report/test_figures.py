"""The charts for a paper, and a run's curves.png."""

from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from report.made_up_runs import add_row, evaluation, write_run, write_sweep
from toys import SINUSOID, read_results

from meta_exp.evaluation.score_text import format_score
from meta_exp.figures.curves import curve_figures
from meta_exp.report.cli import main
from meta_exp.report.collect import collect_runs
from meta_exp.report.page import build_report
from meta_exp.report.paper_figures import report_figures
from meta_exp.runs.results import Scores


def figures_of(folder):
    return dict(report_figures(build_report([folder], *collect_runs([folder]))))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_command_writes_each_chart_in_both_formats_whatever_its_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"stage": "test", "choices.dataset": "../$\\x$"}
    write_run(Path("run"), "_$\\frac$", None, [0.5, 0.7], config=config)
    main(["run", "--figures", "paper/charts"])
    pdf, svg = sorted(Path("paper/charts").iterdir())
    assert (pdf.name, svg.name) == ("x-5-way-1-shot-inner-steps-test.pdf", "x-5-way-1-shot-inner-steps-test.svg")
    assert pdf.read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in pdf.read_bytes()
    assert ElementTree.parse(svg).getroot().tag.endswith("svg")


def test_every_kind_of_chart_has_its_data_and_its_legend(tmp_path):
    write_sweep(tmp_path)
    confused = evaluation([0.1, 0.2], inner_steps=0) | {"confusions": {"cat": {"cat": 1, "dog": 3}}}
    add_row(write_run(tmp_path / "own", "protonet", test=confused), "train", 500, metrics={"radius": 2})
    figures = figures_of(tmp_path)
    one_shot = {name.partition("1-shot ")[2]: figure for name, figure in figures.items() if "1-shot" in name}
    curves = ["training-loss", "training-score", "validation", "train/radius"]
    assert set(one_shot) == {
        *(*curves, *(f"{name} by time" for name in curves), "inner steps test", "inner steps val"),
        *("swept algorithm.inner_lr", "paired", "protonet hardest classes", "protonet confusions"),
    }
    winners = ["maml inner_lr=0.4", "fomaml inner_lr=0.4", "lstm inner_lr=0.4", "protonet"]
    assert legend(one_shot["validation"]) == winners
    assert [bar.get_width() for bar in one_shot["protonet hardest classes"].axes[0].patches] == [25]
    shots = figures["omniglot 5-way shots"]
    maml = next(line for line in shots.axes[0].lines if line.get_label() == "maml")
    assert maml.get_xydata() == pytest.approx(np.array([[1, 91.1], [5, 95.1]]))


def test_curves_png_has_distinct_ticks_and_a_legend_clear_of_the_curves():
    scores = {"mean": 0.991, "ci95": 0.001, "other_norm": None, "step": 60_000, "tasks": 100, "diverged": 0}
    scores |= {"per_step": [0.991], "per_step_ci95": [0.001]}
    rows = [{"split": "train", "step": step, "loss": 100 / step, "score": 0.99} for step in range(10, 60_001, 10)]
    rows += [{"split": "val", "step": step, "score": 0.991, "ci95": 0.001} for step in (30_000, 60_000)]
    problem = {"algorithm": "protonet", "dataset": "omniglot", "n_way": 5, "k_shot": 1, "metric": "accuracy"}
    figure = curve_figures(rows, problem | {"val": scores, "test": scores})["curves"]
    figure.draw_without_rendering()
    loss, _, test = figure.axes
    assert (loss.get_yscale(), test.get_title()) == ("log", "Meta-test: 99.10 ± 0.10%")
    for axes in figure.axes:
        assert not figure.legends[0].get_window_extent().overlaps(axes.get_tightbbox())
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            assert len({label.get_text() for label in labels}) == len(labels)


def test_long_class_names_do_not_overlap(tmp_path):
    confusions = {f"{'long/' * 12}{n}": {"other/" * 10: 1} for n in range(5)}
    write_run(tmp_path, test=evaluation([0.5, 0.7]) | {"confusions": confusions}, steps=0)
    figures = dict(report_figures(build_report([tmp_path], *collect_runs([tmp_path]))))
    figure = figures["omniglot 5-way 1-shot maml confusions"]
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert [upper.y0 > lower.y1 for upper, lower in pairwise(boxes)] == [True] * 4


def test_the_sinusoids_figure_has_the_runs_own_interval(meta_train, monkeypatch):
    figures = {}
    monkeypatch.setattr("meta_exp.jobs.run._save_figures", lambda drawn, _: figures.update(drawn))
    words = ["test_tasks=510", "n_query=2", "algorithm.test_inner_steps=1", "figures=default", "logger=none"]
    assert meta_train(*SINUSOID, *words, "hydra.run.dir=run") == 0
    label = figures["error_by_step"].legends[0].get_texts()[0].get_text()
    assert label == f"maml: {format_score(Scores(**read_results('run')['test']), 'mse')}"
