"""Rows for checkpoints that were tested on another problem than they were trained on."""

import re
from pathlib import Path

import pytest
from report.made_up_runs import write_run

from meta_exp.evaluation.selection import group_into_cells
from meta_exp.report.collect import collect_runs
from meta_exp.report.export import to_markdown
from meta_exp.report.leaderboard import rank_problems
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.paper_figures import paper_charts
from meta_exp.report.pivots import methods_by_shots, transfer_matrices
from meta_exp.report.styles import COLOURS, Styles

OPTIONS = {"split": "characters", "rotate": True}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(dataset, score, **results):
    write_run(Path("runs", dataset), test=[score - 0.01, score + 0.01], config={"choices.dataset": dataset}, **results)


def scored(name, origin, dataset, score, seed=0, recorded=True, command="meta-train", **config):
    config |= {"choices.dataset": dataset, "stage": "test", "checkpoint": str(Path("runs", origin).absolute())}
    results = (
        {"trained_on": {"dataset": origin, "n_way": 5, "k_shot": 1, "options": OPTIONS}} if recorded else {"format": 1}
    )
    test = [score - 0.01, score + 0.01]
    write_run(Path("runs", name), val=None, test=test, seed=seed, config=config, command=command, **results)


def problems():
    return rank_problems(group_into_cells(collect_runs([Path("runs")])[0]))


def rows(problem):
    return {entry.name: round(entry.test.mean, 2) for entry in problem.leaders}


def means(pivot):
    return {name: [round(f[0].test.mean, 2) if f else None for f in fields] for name, fields in pivot.by_name.items()}


@pytest.mark.parametrize("recorded", [True, False], ids=["today", "first release"])
def test_a_transfer_is_a_row_of_its_own_and_not_a_further_seed(recorded):
    trained("glyphs", 0.95)
    trained("omniglot", 0.9)
    scored("transfer", "glyphs", "omniglot", 0.5, seed=1, recorded=recorded)
    assert rows(problems()[1]) == {"maml": 0.9, "maml glyphs → omniglot": 0.5}
    assert [bool(entry.published) for entry in problems()[1].leaders] == [True, False]


def test_weights_keep_their_colour_whatever_they_are_tested_on():
    def colours():
        styles = Styles(found := problems())
        return {row.name: styles.of_method(row)["colour"] for problem in found for row in problem.leaders}

    trained("glyphs", 0.95)
    scored("more shots", "glyphs", "glyphs", 0.97, k_shot=5)
    scored("transfer", "glyphs", "omniglot", 0.5)
    assert list(colours().values()) == [COLOURS["maml"]] * 3
    trained("omniglot", 0.9)
    assert colours()["maml glyphs → omniglot"] == colours()["maml 1-shot → 5-shot"] != colours()["maml"]


def test_words_that_only_a_table_shows_can_be_renamed():
    scored("transfer", "glyphs", "omniglot", 0.5)
    model = read_model([Path("runs")], {"trained on glyphs": "from fonts"})
    assert "| maml from fonts | 50.00" in to_markdown(model.problems)


def test_two_lines_that_start_from_one_row_look_different():
    trained("glyphs", 0.95)
    scored("more shots", "glyphs", "glyphs", 0.97, k_shot=5)
    write_run(Path("runs/own"), test=[0.9, 1.0], config={"choices.dataset": "glyphs", "k_shot": 5})
    (by_shots,) = build_report(read_model([Path("runs")])).parts["breakdowns"]
    first, second = (trace for trace in by_shots["chart"]["traces"] if "name" in trace)
    assert (first["y"], second["y"], first["dash"] != second["dash"]) == ([95, 95], [95, 97], True)


def test_an_old_test_whose_checkpoint_is_gone_is_not_taken_for_a_seed_either():
    trained("omniglot", 0.9)
    scored("transfer", "gone", "omniglot", 0.5, seed=1, recorded=False, command="meta-train dataset=omniglot")
    assert rows(problems()[0]) == {"maml": 0.9, "maml unknown data → omniglot": 0.5}


def test_tests_of_different_settings_are_all_shown_and_seeds_are_averaged():
    for name, seed, rate, score in [("a", 0, 0.1, 0.4), ("b", 1, 0.1, 0.6), ("c", 0, 0.2, 0.7)]:
        scored(name, "omniglot", "omniglot", score, seed=seed, meta_lr=rate)
    (problem,) = problems()
    assert rows(problem) == {"maml meta_lr=0.2": 0.7, "maml meta_lr=0.1": 0.5}
    assert [entry.cell.winner for entry in problem.leaders] == [None, None]


def test_one_model_is_one_line_across_shots():
    trained("omniglot", 0.8)
    for k_shot, score in [(5, 0.9), (10, 0.95)]:
        scored(str(k_shot), "omniglot", "omniglot", score, k_shot=k_shot, engine="loop")
    (grid,) = methods_by_shots(problems())
    lines = means(grid)
    assert lines == {"maml trained on 1-shot": [0.8, 0.9, 0.95]}


def test_the_matrix_has_training_data_down_and_test_data_across():
    trained("glyphs", 0.95)
    trained("omniglot", 0.9)
    scored("there", "glyphs", "omniglot", 0.5)
    scored("back", "omniglot", "glyphs", 0.7)
    write_run(Path("runs/lost"), config={"meta_lr": 1.0}, val=0.1, status="pruned", steps_done=200)
    table = [line for line in to_markdown(problems()).splitlines() if line.startswith(("| Method | Tr", "| maml | "))]
    start = table.index("| Method | Trained on | → glyphs | → omniglot |")
    assert table[start + 1 : start + 3] == [
        "| maml | glyphs | 95.00 ± 12.71 | 50.00 ± 12.71 |",
        "| maml | omniglot | 70.00 ± 12.71 | 90.00 ± 12.71 |",
    ]
    report = build_report(read_model([Path("runs")]))
    matrix = report.content.partition('<table class="matrix">')[2].partition("</table>")[0]
    fields = re.findall(r'<div class="(\w*)" style="--shade: (\d+)%">\s*<b>(.*?)</b>', matrix)
    assert fields == [("own", "30", "95.00"), ("", "4", "50.00"), ("", "16", "70.00"), ("own", "27", "90.00")]
    assert "No run has failed" in report.content
    lines = {each["name"]: each["y"] for each in dict(paper_charts(report))["5-way 1-shot transfer"]["traces"][1::2]}
    assert lines == {"maml, trained on glyphs, 1 seed": [95, 50], "maml, trained on omniglot, 1 seed": [70, 90]}


def test_models_that_differ_in_a_compared_key_are_never_one_row():
    for width, (own, more_shots, other_data) in {8: (0.6, 0.7, 0.3), 16: (0.8, 0.9, 0.4)}.items():
        config = {"learner.width": width, "compare": ["learner.width"]}
        write_run(Path("runs", str(width)), test=[own - 0.01, own + 0.01], config=config)
        scored(f"shots{width}", "omniglot", "omniglot", more_shots, k_shot=5, **config)
        scored(f"data{width}", "omniglot", "glyphs", other_data, **config)
    grid = next(grid for grid in methods_by_shots(problems()) if grid.title == "omniglot")
    assert means(grid) == {
        "maml learner.width=8 trained on 1-shot": [0.6, 0.7],
        "maml learner.width=16 trained on 1-shot": [0.8, 0.9],
    }
    (matrix,) = transfer_matrices(problems())
    assert means(matrix) == {
        "maml learner.width=8, trained on omniglot": [0.3, 0.6],
        "maml learner.width=16, trained on omniglot": [0.4, 0.8],
    }


def test_two_checkpoints_that_were_tested_at_different_shots_keep_a_row_each():
    for rate, k_shot, score in [(0.1, 5, 0.6), (0.1, 10, 0.7), (0.2, 10, 0.8), (0.3, 20, 0.9)]:
        scored(f"{rate}-{k_shot}", "omniglot", "omniglot", score, k_shot=k_shot, meta_lr=rate)
    (grid,) = methods_by_shots(problems())
    assert means(grid) == {
        "maml meta_lr=0.1 trained on 1-shot": [0.6, 0.7, None],
        "maml meta_lr=0.2 trained on 1-shot": [None, 0.8, None],
        "maml meta_lr=0.3 trained on 1-shot": [None, None, 0.9],
    }
