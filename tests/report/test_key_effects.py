"""Which key matters, on made-up searches whose true function is known."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from report.made_up_runs import write_run
from report.made_up_searches import KEYS, draw_configs, true_score

from meta_exp.evaluation.selection import Run, group_into_cells
from meta_exp.report.leaderboard import rank_problems
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.scales import Scale
from meta_exp.report.styles import Styles
from meta_exp.report.swept_charts import parallel_coordinates, searches_of, swept_charts
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results, Scores


def problem_of(configs, scores, metric="accuracy", endings=None):
    """The test scores run against the validation scores, so they would spoil any answer that they got into."""
    runs, shared = [], {"choices.algorithm": "maml", "choices.dataset": "omniglot", "steps": 400, "seed": 0}
    for number, (config, score) in enumerate(zip(configs, map(float, scores), strict=True)):
        results = {"status": "finished", "val": Scores(mean=score), "test": Scores(mean=-score)}
        results |= {"metric": metric, "higher_is_better": metric != "mse", **(endings or {}).get(number, {})}
        runs.append(Run(RunFolder(Path(str(number))), shared | config, Results(**results)))
    (problem,) = rank_problems(group_into_cells(runs))
    return problem


def search_of(*arguments, **options):
    (search,) = searches_of(problem_of(*arguments, **options), {})
    return search


def importances(search):
    return {key.name: key.importance for key in search.keys}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_importances_and_the_good_range_are_those_of_the_true_function(seed):
    configs = draw_configs(40, seed)
    search = search_of(configs, map(true_score, configs))
    many = draw_configs(5000)
    truth = 1 - np.var([0.1 * each["algorithm.inner_lr"] for each in many]) / np.var(list(map(true_score, many)))
    assert importances(search)["meta_lr"] == pytest.approx(truth, abs=0.08)
    assert importances(search)["learner.width"] + importances(search)["algorithm.inner_steps"] < 0.07
    low, high = map(float, search.keys[0].good.split(" to "))
    assert 0.0005 < low < 0.003 < high < 0.018
    assert search.summary.startswith(f"meta_lr matters most, and its good range is {search.keys[0].good}.")
    assert not search.keys[0].edge


@pytest.mark.slow
def test_neither_a_huge_error_nor_divergence_nor_pruning_hides_the_key_that_matters():
    configs = draw_configs(30)
    errors = [1 - true_score(config) for config in configs]
    assert importances(search_of(configs, [1e12, *errors[1:]], "mse"))["meta_lr"] > 0.6
    diverged = {
        n: {"status": "failed", "diverged": True} for n, each in enumerate(configs) if each["learner.width"] > 50
    }
    assert importances(search_of(configs, [0.5] * 30, "mse", diverged))["learner.width"] > 0.9
    pruned = {n: {"status": "pruned"} for n, error in enumerate(errors) if error > sorted(errors)[7]}
    assert importances(search_of(configs, errors, "mse", pruned))["meta_lr"] > 0.6


@pytest.mark.slow
def test_a_grid_with_a_choice_and_a_key_that_follows_it():
    grid = list(product(["adam", "muon", "sgd"], [0.001, 0.01, 0.1], [1, 2]))
    configs = [
        {"optimizer": name, "learner.width": len(name) + ord(name[0]), "meta_lr": rate, "algorithm.inner_steps": n}
        for name, rate, n in grid
    ]
    search = search_of(configs, [0.5 + 0.3 * (name == "muon") + rate / 10 for name, rate, _ in grid])
    first, *_ = search.keys
    assert (first.name, first.good, first.importance > 0.95) == ("optimizer", "muon", True)
    assert {key.name: key.follows for key in search.keys if key.follows} == {"learner.width": "optimizer"}
    assert {key.name: key.edge for key in search.keys}["meta_lr"] == "high" and not first.edge
    assert "meta_lr" not in search.edge_warning  # It hardly matters.


@pytest.mark.slow
def test_noise_alone_seldom_makes_a_key_matter():
    noise = [np.random.default_rng(100 + seed).normal(0.5, 0.01, 30) for seed in range(10)]
    summaries = [search_of(draw_configs(30, seed), scores).summary for seed, scores in enumerate([*noise, [0.5] * 30])]
    assert sum("matters most" in each for each in summaries) <= 1
    assert summaries[-1] == "No key by itself moves the score more than chance would."


def test_too_few_trials_and_a_winner_at_the_edge_are_said_plainly():
    configs = draw_configs(17)
    crashed = {0: {"status": "failed"}, 1: {"status": "running"}}
    search = search_of(configs, [each["algorithm.inner_lr"] for each in configs], "mse", crashed)
    assert search.summary == "There are too few settings to tell which key matters: 15 with a result, and it takes 16."
    assert importances(search) == dict.fromkeys(KEYS)
    assert "algorithm.inner_lr (low end)" in search.edge_warning
    assert search.counts == "15 finished, 1 failed, 1 unfinished"
    assert search_of([{"meta_lr": rate} for rate in (0.1, 0.2, 0.4)], [0.5, 0.6, 0.4]).edge_warning == ""


@pytest.mark.parametrize(
    ("metric", "best", "ends"), [("accuracy", [40, 60], [10, 60]), ("mse", [0.2, 0.3], [0.6, 0.1])]
)
def test_failed_and_pruned_trials_are_drawn_as_what_they_are(metric, best, ends):
    trials = [(0.1, 8, 0.4), (0.1, 16, 0.2), (0.2, 8, 0.3), (0.2, 16, 0.6), (0.3, 8, 0.9), (0.3, 16, 0.1)]
    endings = {4: {"status": "failed", "diverged": True}, 5: {"status": "pruned", "steps_done": 200}}
    configs = [{"meta_lr": rate, "learner.width": width} for rate, width, _ in trials]
    problem = problem_of(configs, [score for *_, score in trials], metric, endings)
    chart = dict(swept_charts(problem, searches_of(problem, {}), Styles([problem])))["meta_lr"]
    drawn = {trace["marker"]: trace for trace in chart["traces"] if "notes" in trace}
    assert (
        list(dict(sorted(zip(drawn[""]["x"], drawn[""]["y"], strict=True), key=lambda point: point[0])).values())
        == best
    )
    assert (drawn["x"]["x"], drawn["x"]["lane"], drawn["x"]["notes"]) == ([2], "failed", ["diverged"])
    assert drawn["circle-open"]["x"] == [2] and drawn["circle-open"]["notes"][0].endswith("pruned at step 200")
    assert chart["y"]["lower_is_better"] == (metric == "mse")
    parallel = parallel_coordinates(problem, searches_of(problem, {})[0])
    assert parallel["axes"][-1]["range"] == ends
    assert (parallel["lines"][-1]["outcome"], parallel["lines"][-1]["values"][-1]) == ("diverged", None)


def test_a_keys_scale_is_the_one_that_its_values_were_drawn_on(tmp_path):
    draw = np.random.default_rng(0)
    for _ in range(20):
        assert Scale("", (10 ** draw.uniform(-3.5, -1.7, 30)).tolist()).axis["log"]
        assert not Scale("", draw.uniform(0, 0.5, 30).tolist()).axis["log"]
    assert Scale("", [2**n for n in range(8)]).axis["log"] and not Scale("", list(range(1, 50))).axis["log"]
    assert [text for _, text in Scale("", [10, None, 2]).axis["ticks"]] == ["2", "10", "null"]

    # A search crowds around its best, so that its values mislead. It has declared its scales.
    space = ["meta_lr=tag(log,interval(1e-3,1e-1))", "++algorithm.inner_lr=interval(0,1)", "steps=400"]
    (tmp_path / "sweep.json").write_text(json.dumps({"plans": [{"trials": [], "studies": {"search": [space]}}]}))
    for n in range(1, 9):
        write_run(tmp_path / str(n), steps=0, config={"meta_lr": n / 100, "algorithm.inner_lr": 0.5**n})
    parts = build_report(read_model([tmp_path])).parts
    charts = parts[f"search {parts['problems'][0]}"]["charts"]
    assert {name: chart["x"]["log"] for name, chart in charts} == {"meta_lr": True, "algorithm.inner_lr": False}


def test_a_setting_that_was_pruned_for_diverging_counts_as_the_worst():
    pruned = {"status": "pruned", "val": Scores(mean=None), "test": None}
    search = search_of([{"meta_lr": rate} for rate in (0.1, 0.2, 0.4)], [1, 2, 0], "mse", {2: pruned})
    assert [(each.kind, each.score) for each in search.evidence] == [
        ("finished", 1),
        ("finished", 2),
        ("diverged", None),
    ]
