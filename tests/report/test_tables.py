"""The summary, and the exports."""

import csv
import io
import re
from contextlib import redirect_stdout

import pytest
from report.made_up_runs import evaluation, write_run, write_sweep
from report.rendered import html_of

from meta_exp.base.logs import print_table
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.report import columns
from meta_exp.report.classes import class_scores
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.leaderboard import rank_problems
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.summary import csv_text, summary_rows, summary_table


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"))


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


def printed(cells):
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as output:
        patch.setenv("COLUMNS", "110")
        print_table(summary_table(cells))
    return output.getvalue()


def test_only_text_that_would_start_a_formula_is_escaped():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    harmless = ["a=b", "-1.5", -1.5, "1e-3", 'é, "quoted"\nlines', "'", ""]
    written = csv_text([{"=key": value, "other": None} for value in formulas + harmless])
    expected = [f"'{text}" for text in formulas] + [str(value) for value in harmless]
    assert read_csv(written) == [{"'=key": text, "other": ""} for text in expected]


def test_summary_has_a_row_a_setting(cells):
    rows = read_csv(csv_text(summary_rows(cells)))
    assert [row["winner"] for row in rows] == ["False", "True"] * 6
    failed, winner = rows[:2]
    assert (failed["status"], failed["cause"]) == ("failed", "seed 1: Diverged at step 200")
    assert failed["val_mean"] == failed["test_mean"] == ""
    assert (winner["algorithm"], winner["algorithm.inner_lr"], winner["seeds"]) == ("fomaml", "0.4", "2")
    assert float(winner["test_mean"]) == pytest.approx(0.9105)
    assert float(winner["test_seed_sd"]) == pytest.approx(0.002 / 2**0.5)
    assert float(winner["test_other_norm"]) == pytest.approx(0.8905)


def test_terminal_table_marks_winners_and_failures(cells):
    lines = [" ".join(line.split()) for line in printed(cells).splitlines()]
    assert "* maml inner_lr=0.4 2 91.10 91.10 ± 0.59 0.14" in lines
    assert any(line.startswith("fomaml inner_lr=0.1 2 – – – 1 of 2 failed: Diverged") for line in lines)


def test_terminal_table_keeps_its_numbers_beside_long_text_and_reads_no_markup(tmp_path):
    failure = {"status": "failed", "error": "[red]no", "diverged": True}
    runs = [
        write_run(tmp_path / "a", test=[0.5, 0.7], config={"learner.name": "x" * 200}),
        write_run(tmp_path / "b", config={"learner.name": "[/b] :smile:\x1b[2J"}, **failure),
    ]
    text = printed(group_into_cells(runs))
    assert all(part in text for part in (r"[/b] :smile:\x1b[2J", "[red]no", "60.00 ± 127.06"))
    assert (text.count("x"), "\x1b" in text) == (201, False)


def test_terminal_table_shows_only_the_best_settings_of_a_large_search(tmp_path):
    runs = [write_run(tmp_path / str(n), val=n / 100, steps=0, config={"meta_lr": float(n)}) for n in range(1, 15)]
    text = printed(group_into_cells(runs))
    assert re.findall(r"meta_lr=(\d+)", text) == [str(n) for n in range(14, 2, -1)]
    assert "and 2 more settings" in text


def test_markdown_carries_the_verdict_the_credit_and_the_protocol(cells):
    text = to_markdown(rank_problems(cells))
    assert "| maml | inner_lr=0.4 | 2 | 91.10 | 91.10 ± 0.59 | 0.14 | – | 98.7 ± 0.4 |" in text
    assert "-0.05 ± 0.16, within noise (tasks)" in text
    assert "Finn, Abbeel and Levine, 2017, with learner.width=64 (here 32)" in text


def test_users_text_stays_text_in_exports(tmp_path):
    problems = rank_problems(group_into_cells([write_run(tmp_path, "[a]|<b>_c_ \\input{d}\n& 5% $#~^")]))
    assert r"| \[a\]\|\<b\>\_c\_ \\input{d} \& 5% \$\#\~^ |" in to_markdown(problems)
    assert (
        r"{[}a{]}\textbar{}\textless{}b\textgreater{}\_c\_ \textbackslash{}input\{d\} "
        r"\& 5\% \$\#\textasciitilde{}\textasciicircum{}"
    ) in to_latex(problems)


def test_the_first_tables_are_methods_by_shots(cells):
    problems = rank_problems(cells)
    assert to_markdown(problems).splitlines()[2:5] == [
        "| Method | 5-way 1-shot | 5-way 5-shot |",
        "|---|---:|---:|",
        f"| maml | **91.10 ± 0.59** | **95.10 ± {100 * problems[1].leaders[0].test.ci95:.2f}** |",
    ]
    rows = [line.strip() for line in to_latex(problems).split(r"\bottomrule")[0].splitlines() if "&" in line]
    assert [row.split(" & ")[0] for row in rows] == ["Method", "maml", "fomaml", "lstm"]
    assert rows[1].startswith(r"maml & \textbf{91.10 $\pm$ 0.59} & \textbf{95.10")


def test_a_row_spans_the_shots_only_while_it_is_the_same_method(tmp_path):
    configs = [{"k_shot": 1, "n_query": 1}, {"k_shot": 5, "n_query": 5}, {"k_shot": 10, "query_norm": "support"}]
    runs = [write_run(tmp_path / str(n), test=[0.5, 0.5], config=config) for n, config in enumerate(configs)]
    assert to_markdown(rank_problems(group_into_cells(runs))).splitlines()[4:6] == [
        "| maml query_norm=batch | 50.00 ± 0.00 | 50.00 ± 0.00 | – |",
        "| maml query_norm=support | – | – | 50.00 ± 0.00 |",
    ]


def test_the_tables_say_where_the_outer_settings_differ(tmp_path, cells):
    runs = [
        write_run(tmp_path / "a", "maml", test=[0.7, 0.9], config={"engine": "vmap"}),
        write_run(tmp_path / "b", "lstm", steps=800, config={"engine": "loop", "algorithm.inner_steps": 5}),
    ]
    unequal = group_into_cells(runs)
    text = to_markdown(rank_problems(unequal))
    assert "The outer settings differ in steps." in text and "At 5-way" not in text
    assert "maml has steps=400; lstm has steps=800." in text
    assert "The outer settings differ in steps." in printed(unequal)
    assert "outer" not in to_markdown(rank_problems(cells)) + printed(cells)


def test_close_values_get_the_digits_that_tell_them_apart(tmp_path):
    rates = [0.100001, 0.100002, 0.123456789]
    runs = [write_run(tmp_path / str(rate), config={"meta_lr": rate}) for rate in rates]
    (entry,) = rank_problems(group_into_cells(runs))[0].leaders
    assert [row.setting for row in entry.by_setting] == ["meta_lr=0.100001", "meta_lr=0.100002", "meta_lr=0.1235"]


def test_a_column_needs_one_line(tmp_path, monkeypatch):
    steps = columns.Column("steps_done", lambda row: row.runs[0].results.steps_done, "Taken", columns.EVERYWHERE)
    monkeypatch.setattr(columns, "COLUMNS", [*columns.COLUMNS, steps])
    monkeypatch.setattr("meta_exp.report.summary.COLUMNS", columns.COLUMNS)
    runs = [write_run(tmp_path, test=[0.5, 0.7], steps_done=370)]
    report = build_report(read_model([tmp_path]))
    assert html_of(report).count(">Taken</th>") == html_of(report).count('data-sort="370">370</td>') == 2
    for text in (report.export("md"), report.export("tex"), printed(group_into_cells(runs))):
        assert re.search(r"Taken.* 370 ", text, re.DOTALL)
    assert read_csv(report.export("csv"))[0]["steps_done"] == "370"


def test_the_exports_name_the_options_that_differ_from_the_data_sets_defaults(tmp_path, cells):
    unusual = group_into_cells([write_run(tmp_path, test=[0.5, 0.7], config={"dataset.rotate": False})])
    for text in (to_markdown(rank_problems(unusual)), to_latex(rank_problems(unusual)), printed(unusual)):
        assert "The data has dataset.rotate=false." in text
    assert "The data has" not in to_markdown(rank_problems(cells))


def test_the_hardest_and_the_most_confused_classes_are_counted_over_seeds(tmp_path):
    tables = [
        {"cat": {"cat": 6, "dog": 4}, "dog": {"dog": 9, "cat": 1}},
        {"cat": {"cat": 4, "dog": 3, "fox": 3}, "fox": {"cat": 2}},
    ]
    runs = [write_run(tmp_path / str(n), test=evaluation([0, 1]) | {"confusions": t}) for n, t in enumerate(tables)]
    scores = class_scores(runs)
    assert [(each.name, each.share) for each in scores.hardest] == [("fox", 0), ("cat", 0.5), ("dog", 0.9)]
    assert [(each.name, each.predicted, each.times) for each in scores.confused[:2]] == [
        ("cat", "dog", 7),
        ("cat", "fox", 3),
    ]
    assert class_scores([*runs, write_run(tmp_path / "older", test=[0, 1])]) is None


def test_a_title_names_the_users_own_data(tmp_path):
    configs = [{"choices.dataset": "folder", "dataset.path": path} for path in ("/a/birds", "/a/fish", "/b/fish")]
    configs.append({"choices.dataset": "custom", "dataset._target_": "mine.Lines"})
    runs = [write_run(tmp_path / str(n), test=[0.5, 0.7], config=config) for n, config in enumerate(configs)]
    titles = [line for line in to_markdown(rank_problems(group_into_cells(runs))).splitlines() if "###" in line]
    assert [title.removeprefix("### ").partition(",")[0] for title in titles[:4]] == [
        "Lines",
        "birds",
        "fish dataset.path=/a/fish",
        "fish dataset.path=/b/fish",
    ]


@pytest.mark.parametrize(
    ("config", "is_pretrained"),
    [
        ({"encoder": "net"}, True),
        ({"choices.learner": "transformer", "learner.name": "net"}, True),
        ({"choices.learner": "timm", "learner.name": "net", "learner.pretrained": True}, True),
        ({"choices.learner": "timm", "learner.name": "net", "learner.pretrained": False}, False),
    ],
)
def test_pretrained_weights_are_marked_and_get_no_published_figure(tmp_path, config, is_pretrained):
    cells = group_into_cells([write_run(tmp_path, test=[0.5, 0.7], steps=0, config=config)])
    text = to_markdown(rank_problems(cells))
    assert text.count("| maml (pretrained) |") == 2 * is_pretrained
    assert ("pretrained: net" in text) == ("maml (pretrained)" in printed(cells)) == is_pretrained
    assert ("98.7" in text) != is_pretrained
