"""The summary, and the exports."""

import csv
import io

import pytest
from report.made_up_runs import write_run, write_sweep
from rich.console import Console

from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.leaderboard import rank_problems
from meta_exp.report.spreadsheet import write_csv
from meta_exp.report.summary import summary_table, write_summary_csv
from meta_exp.runs.selection import group_into_cells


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
