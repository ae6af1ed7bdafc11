"""The summary, and the exports."""

import csv
import io

import pytest
from report.made_up_runs import evaluation, write_run, write_sweep
from rich.console import Console

from meta_exp.evaluation.selection import Setting, group_into_cells
from meta_exp.report.classes import class_scores
from meta_exp.report.collect import collect_runs
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.leaderboard import rank_problems
from meta_exp.report.spreadsheet import write_csv
from meta_exp.report.summary import summary_table, write_summary_csv


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("sweep"))


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def printed(cells):
    console = Console(width=100, file=io.StringIO())
    console.print(summary_table(cells))
    return console.file.getvalue()


def test_only_text_that_would_start_a_formula_is_escaped(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1"]
    harmless = ["a=b", "-1.5", -1.5, "1e-3", 'é, "quoted"\nlines', "'", ""]
    write_csv([{"=key": value, "other": None} for value in formulas + harmless], tmp_path / "out.csv")
    expected = [f"'{text}" for text in formulas] + [str(value) for value in harmless]
    assert read_csv(tmp_path / "out.csv") == [{"'=key": text, "other": ""} for text in expected]


def test_summary_has_a_row_a_setting(cells, tmp_path):
    write_summary_csv(cells, tmp_path / "summary.csv")
    rows = read_csv(tmp_path / "summary.csv")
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
    assert any(line.startswith("fomaml inner_lr=0.1 2 – 1 of 2 failed: Diverged") for line in lines)


def test_terminal_table_keeps_its_numbers_beside_long_text_and_reads_no_markup(tmp_path):
    runs = [
        write_run(tmp_path / "a", test=[0.5, 0.7], config={"learner.name": "x" * 200}),
        write_run(tmp_path / "b", config={"learner.name": "[/b] :smile:"}, status="failed", error="[red]no"),
    ]
    text = printed(group_into_cells(runs))
    assert all(part in text for part in ("[/b] :smile:", "[red]no", "60.00 ± 127.06"))
    assert text.count("x") == 200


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
        r"\& 5\% \$\#\textasciitilde{}\textasciicircum{} & "
    ) in to_latex(problems)


def test_the_first_tables_are_methods_by_shots(cells):
    problems = rank_problems(cells)
    assert to_markdown(problems).splitlines()[2:5] == [
        "| Method | 5-way 1-shot | 5-way 5-shot |",
        "|---|---:|---:|",
        f"| maml | **91.10 ± 0.59** | **95.10 ± {100 * problems[1].entries[0].test.ci95:.2f}** |",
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
    assert "At 5-way 1-shot, the outer settings differ in steps." in text
    assert "maml has steps=400; lstm has steps=800." in text
    assert "The outer settings differ in steps." in printed(unequal)
    assert "outer" not in to_markdown(rank_problems(cells)) + printed(cells)


def test_close_values_get_the_digits_that_tell_them_apart(tmp_path):
    rates = [0.100001, 0.100002, 0.123456789]
    runs = [write_run(tmp_path / str(rate), config={"meta_lr": rate}) for rate in rates]
    (entry,) = rank_problems(group_into_cells(runs))[0].entries
    assert list(map(entry.label, entry.settings)) == ["meta_lr=0.100001", "meta_lr=0.100002", "meta_lr=0.1235"]


OWN, RIVAL = "1 damaged seed left out", "1 damaged run of another setting left out"


@pytest.mark.parametrize(
    ("folder", "files", "caveat"),
    [
        ("maml-0.4-1", ["results.json"], OWN),
        ("maml-0.4-1", ["config.yaml"], OWN),
        ("maml-0.4-1", ["config.yaml", "results.json"], OWN),
        ("maml-0.1-1", ["results.json"], RIVAL),
    ],
)
def test_a_damaged_seed_marks_the_rows_that_it_may_change(tmp_path, folder, files, caveat):
    for algorithm, rate in [("maml", 0.1), ("maml", 0.4), ("lstm", 0.4)]:
        for seed in (0, 1):
            path = tmp_path / f"{algorithm}-{rate}-{seed}"
            write_run(path, algorithm, rate, [0.5, 0.7], seed=seed, steps=0, config={"algorithm.inner_lr": rate})
    for name in files:
        (tmp_path / folder / name).write_text("{")
    cells = group_into_cells(collect_runs([tmp_path])[0])
    problems = rank_problems(cells)
    assert {entry.name: entry.caveats for entry in problems[0].entries} == {"maml": [caveat], "lstm": []}
    for text in (to_markdown(problems), to_latex(problems)):
        assert f"(a) {caveat}." in text
    write_summary_csv(cells, tmp_path / "summary.csv")
    assert [row["cause"] for row in read_csv(tmp_path / "summary.csv") if row["winner"] == "True"] == ["", caveat]


def test_a_setting_that_is_lost_whole_marks_the_one_that_wins_in_its_place(tmp_path):
    for rate in (0.1, 0.4):
        write_run(tmp_path / str(rate), val=rate, test=[0.5, 0.7], config={"meta_lr": rate})
    (tmp_path / "0.4/results.json").write_text("{")
    assert rank_problems(group_into_cells(collect_runs([tmp_path])[0]))[0].entries[0].caveats == [RIVAL]


def test_the_hardest_and_the_most_confused_classes_are_counted_over_seeds(tmp_path):
    tables = [
        {"cat": {"cat": 6, "dog": 4}, "dog": {"dog": 9, "cat": 1}},
        {"cat": {"cat": 4, "dog": 3, "fox": 3}, "fox": {"cat": 2}},
    ]
    runs = [write_run(tmp_path / str(n), test=evaluation([0, 1]) | {"confusions": t}) for n, t in enumerate(tables)]
    scores = class_scores(Setting({}, runs))
    assert [(each.name, each.share) for each in scores.hardest] == [("fox", 0), ("cat", 0.5), ("dog", 0.9)]
    assert [(each.name, each.predicted, each.count) for each in scores.confused[:2]] == [
        ("cat", "dog", 7),
        ("cat", "fox", 3),
    ]
    assert class_scores(Setting({}, [*runs, write_run(tmp_path / "older", test=[0, 1])])) is None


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
