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
from meta_exp.figures.drawing import draw
from meta_exp.report.cli import main
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.paper_figures import paper_charts
from meta_exp.runs.results import Results, Scores


def charts_of(folder):
    return dict(paper_charts(build_report(read_model([folder]))))


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def test_the_command_writes_each_chart_in_both_formats_whatever_its_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = {"stage": "test", "choices.dataset": "../$\\x$"}
    write_run(Path("run"), "_$\\frac$", None, [0.5, 0.7], config=config)
    main(["run", "--figures", "paper/charts"])
    pdf, svg = sorted(Path("paper/charts").glob("[!.]*"))
    assert (pdf.name, svg.name) == ("x-5-way-1-shot-inner-steps-test.pdf", "x-5-way-1-shot-inner-steps-test.svg")
    assert pdf.read_bytes().startswith(b"%PDF")
    assert b"/Type3" not in pdf.read_bytes()
    assert ElementTree.parse(svg).getroot().tag.endswith("svg")


@pytest.mark.slow
def test_every_kind_of_chart_has_its_data_and_its_legend(tmp_path):
    write_sweep(tmp_path)
    confused = evaluation([0.1, 0.2], inner_steps=0) | {"confusions": {"cat": {"cat": 1, "dog": 3}}}
    add_row(write_run(tmp_path / "own", "protonet", test=confused), "train", 500, metrics={"radius": 2})
    charts = charts_of(tmp_path)
    one_shot = {name.partition("1-shot ")[2]: draw(chart) for name, chart in charts.items() if "1-shot" in name}
    curves = ["training loss", "training score", "validation", "train/radius"]
    assert set(one_shot) == {
        *(*curves, *(f"{name} by time" for name in curves), "inner steps test", "inner steps val"),
        *("swept algorithm.inner_lr", "paired", "protonet hardest classes", "protonet confusions"),
    }
    assert legend(one_shot["validation"]) == [
        "maml inner_lr=0.4",
        "fomaml inner_lr=0.4",
        "lstm inner_lr=0.4",
        "protonet",
    ]
    assert list(one_shot["validation by time"].axes[0].lines[0].get_xdata()) == [20, 40]
    assert list(one_shot["protonet hardest classes"].axes[0].lines[0].get_xdata()[:2]) == [0, 25]
    over_tasks = one_shot["paired"].axes[0].lines[0].get_xdata()
    assert over_tasks[:2] == pytest.approx([-0.05 - 0.16, -0.05 + 0.16], abs=0.005)
    bars, maml, *_ = draw(charts["omniglot 5-way by shots"]).axes[0].lines
    assert maml.get_xydata() == pytest.approx(np.array([[1, 91.1], [5, 95.1]]))
    assert bars.get_ydata()[:2] == pytest.approx([91.1 - 0.59, 91.1 + 0.59], abs=0.005)


@pytest.mark.parametrize(("metric", "height"), [("accuracy", 0.05), ("mse", 0.95)])
def test_a_failure_lies_in_a_lane_beyond_the_worst_score(tmp_path, metric, height):
    for rate, val in [(0.1, 0.4), (0.2, 0.3), (0.3, None)]:
        status = "finished" if val else "failed"
        write_run(tmp_path / f"{rate}", val=val, steps=0, config={"meta_lr": rate}, metric=metric, status=status)
    (axes,) = draw(charts_of(tmp_path)["omniglot 5-way 1-shot swept meta_lr"]).axes
    axes.autoscale_view(scalex=False)
    shares = {
        line.get_marker(): (line.get_transform() - axes.transAxes).transform(line.get_xydata())[:, 1]
        for line in axes.lines[:-2]
    }
    assert shares["X"] == pytest.approx([height])
    assert all(0.12 < share < 0.88 for share in shares["o"])


def test_a_methods_score_by_ways_shots_noise_and_data_set(tmp_path):
    def parts(scores):
        return {name: {"mean": mean, "ci95": 0.01, "tasks": 9} for name, mean in scores.items()}

    def lines(title):
        (chart,) = [chart for name, chart in charts.items() if name.endswith(title)]
        return {each["name"]: (each["x"], each["y"]) for each in chart["traces"] if "name" in each}

    for n_way, k_shot, seed, score in [(5, 1, 0, 0.5), (5, 1, 1, 0.7), (5, 5, 0, 0.8), (20, 1, 0, 0.3)]:
        config = {"n_way": n_way, "k_shot": k_shot}
        write_run(tmp_path / f"{n_way}{k_shot}{seed}", test=[score] * 2, seed=seed, steps=0, config=config)
    noisy = {"choices.protocol": "noisy_labels", "protocol._target_": "NoisyLabels", "protocol.rate": 0.2}
    write_run(tmp_path / "noisy", test=[0.4] * 2, steps=0, config=noisy)
    split = {"by_ways": parts({"2": 0.9, "10": 0.6}), "by_dataset": parts({"birds": 0.2, "cars": 0.7})}
    varied = {
        "choices.protocol": "any_way_any_shot",
        "protocol._target_": "Any",
        "protocol.min_ways": 2,
        "protocol.min_shots": 1,
    }
    varied |= {"choices.dataset": "mixture"}
    write_run(tmp_path / "varied", "tim", test=evaluation([0.5, 0.6]) | split, steps=0, config=varied)
    charts = charts_of(tmp_path)
    assert lines("omniglot 5-way by shots") == {"maml, seeds: 2, 1": ([1, 5], [60, 80])}
    assert lines("omniglot 1-shot by ways") == {"maml, seeds: 2, 1": ([5, 20], [60, 30])}
    assert lines("omniglot 5-way 1-shot by wrong support labels") == {"maml, seeds: 2, 1": ([0, 0.2], [60, 40])}
    assert lines("any_way_any_shot by ways") == {"tim, 1 seed": ([2, 10], [90, 60])}
    assert lines("any_way_any_shot by data set") == {"tim, 1 seed": ([0, 1], [20, 70])}


def test_curves_png_has_distinct_ticks_and_a_legend_clear_of_the_curves():
    scores = {"mean": 0.991, "ci95": 0.001, "other_norm": None, "step": 60_000, "tasks": 100, "diverged": 0}
    scores |= {"per_step": [0.991], "per_step_ci95": [0.001]}
    rows = [{"split": "train", "step": step, "loss": 100 / step, "score": 0.99} for step in range(10, 60_001, 10)]
    rows += [{"split": "val", "step": step, "score": 0.991, "ci95": 0.001} for step in (30_000, 60_000)]
    problem = {"algorithm": "protonet", "dataset": "omniglot", "n_way": 5, "k_shot": 1, "metric": "accuracy"}
    figure = curve_figures(rows, Results(**problem, val=scores, test=scores, transductive=True))["curves"]
    assert figure.get_suptitle() == "protonet on omniglot, 5-way 1-shot, transductive"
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
    figure = draw(charts_of(tmp_path)["omniglot 5-way 1-shot maml confusions"])
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert [upper.y0 > lower.y1 for upper, lower in pairwise(boxes)] == [True] * 4


@pytest.mark.slow
def test_the_sinusoids_figure_has_the_runs_own_interval(meta_train, monkeypatch):
    figures = {}
    monkeypatch.setattr("meta_exp.jobs.run._save_figures", lambda drawn, _: figures.update(drawn))
    words = ["test_tasks=510", "n_query=2", "algorithm.test_inner_steps=1", "figures=default", "logger=none"]
    assert meta_train(*SINUSOID, *words, "hydra.run.dir=run") == 0
    label = figures["error_by_step"].legends[0].get_texts()[0].get_text()
    assert label == f"maml: {format_score(Scores(**read_results('run')['test']), 'mse')}"
