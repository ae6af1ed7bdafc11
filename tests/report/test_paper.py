"""Display names, the tables for the protocols, and LaTeX that compiles."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from report.made_up_runs import evaluation, write_run, write_sweep

from meta_exp.base.errors import UsageError
from meta_exp.report.cli import main
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.model import read_model
from meta_exp.report.pivots import breakdowns
from meta_exp.report.summary import csv_text, setting_rows

NAMES = {"maml": "R&D_1", "inner_lr=0.4": "40% step", "fomaml inner_lr=0.4": "α <fast>", "omniglot": "Omniglot"}
VARIED = {"choices.protocol": "any_way_any_shot", "protocol._target_": "AnyWayAnyShot", "n_way": 20, "k_shot": 20}
VARIED |= {"protocol.min_ways": 2, "protocol.min_shots": 1}
# The text of a page at a machine-learning conference is 5.5 inches wide and 9 high.
DOCUMENT = r"""\documentclass{article}\usepackage{booktabs}\textwidth=5.5in\textheight=9in\topmargin=-0.5in
\begin{document}\input{tables}\end{document}"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, algorithm="maml", score=0.5, parts=None, config=None, **more):
    test = evaluation([score - 0.01, score + 0.01]) | (parts or {})
    return write_run(Path("runs", name), algorithm, test=test, steps=0, config=config, **more)


def noisy(rate):
    return {"choices.protocol": "noisy_labels", "protocol._target_": "NoisyLabels", "protocol.rate": rate}


def parts(means):
    return {str(name): {"mean": mean, "ci95": 0.02, "tasks": 30} for name, mean in means.items()}


def problems(names=None):
    return read_model([Path("runs")], names).problems


def table(caption, names=None):
    """The rows of the Markdown table whose caption starts so, without the rule."""
    (text,) = [each for each in to_markdown(problems(names)).split("### ") if each.startswith(caption)]
    return [line for line in text.splitlines() if line.startswith("| ")]


@pytest.mark.slow
def test_display_names_hold_in_the_page_the_terminal_and_every_export(capsys):
    for algorithm in ("maml", "fomaml"):
        for rate in (0.1, 0.4):
            write(f"{algorithm}{rate}", algorithm, val=rate, config={"algorithm.inner_lr": rate})
    options = [word for pair in NAMES.items() for word in ("--name", *pair)]
    main(["runs", "--markdown", "tables.md", "--latex", "tables.tex", *options])
    main(["runs", "--status", *options])
    assert re.search(r"\* +R&D_1 40% step", capsys.readouterr().out)
    assert r"| R\&D_1 | 40% step |" in (markdown := Path("tables.md").read_text(encoding="utf-8"))
    assert (r"| fomaml | α \<fast\> |" in markdown, "### Omniglot," in markdown) == (True, True)
    assert r"R\&D\_1 & 40\% step &" in Path("tables.tex").read_text(encoding="utf-8")
    page = Path("report.html").read_text(encoding="utf-8")
    assert all(name in page for name in ("R&amp;D_1", "α &lt;fast&gt;", "Omniglot 5-way 1-shot"))
    rows = csv.DictReader(io.StringIO(csv_text(setting_rows(problems(NAMES)))))
    assert [(row["algorithm"], row["method"], row["setting"]) for row in rows] == [
        ("fomaml", "fomaml", "inner_lr=0.1"),
        ("fomaml", "fomaml", "α <fast>"),
        ("maml", "R&D_1", "inner_lr=0.1"),
        ("maml", "R&D_1", "40% step"),
    ]


def test_a_name_may_stand_for_a_variant_and_may_be_typed_as_an_override():
    for width in (8, 64):
        write(str(width), score=width / 100, config={"learner.width": width, "compare": ["learner.width"]})
    names = {"algorithm=maml": "MAML", "maml learner.width=64": "Wide"}
    assert [(row.method, row.variant) for row in problems(names)[0].leaders] == [
        ("Wide", ""),
        ("MAML", "learner.width=8"),
    ]
    assert [line.split(" | ")[0] for line in table("omniglot,", names)[1:]] == ["| Wide", "| MAML learner.width=8"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"mam": "MAML"}, "No method, setting or data set is shown as 'mam'.*maml"),
        ({"maml": " "}, "Give two texts"),
        ({"maml": "lstm"}, "Two rows of one table would be shown as 'lstm'"),
    ],
)
def test_a_name_that_would_do_nothing_or_mislead_is_refused(names, message):
    write("a")
    write("b", "lstm")
    with pytest.raises(UsageError, match=message):
        problems(names)


def test_the_shots_table_gives_the_number_of_seeds():
    for seed in range(3):
        write(f"1-{seed}", seed=seed)
    assert "Scores are means over 3 seeds" in to_markdown(problems())
    write("5", score=0.7, config={"k_shot": 5})
    assert table("omniglot,")[1] == "| maml | 50.00 ± 12.71 (3 seeds) | 70.00 ± 12.71 (1 seed) |"


def test_each_protocol_is_a_problem_and_noise_has_a_table():
    for algorithm, scores in {"maml": (0.9, 0.7, 0.4), "lstm": (0.8, 0.75, 0.6)}.items():
        for score, config in zip(scores, ({}, noisy(0.2), noisy(0.4)), strict=True):
            write(f"{algorithm}{score}", algorithm, score, config=config | {"compare": ["protocol.rate"]})
    assert {p.title: [(row.name, bool(row.published)) for row in p.rows] for p in problems()} == {
        "omniglot 5-way 1-shot": [("maml", True), ("lstm", False)],
        "omniglot 5-way 1-shot noisy_labels rate=0.2": [("lstm", False), ("maml", False)],
        "omniglot 5-way 1-shot noisy_labels rate=0.4": [("lstm", False), ("maml", False)],
    }
    assert [line.replace(" ± 12.71", "") for line in table("omniglot 5-way 1-shot by noise")] == [
        "| Method | none | 20% | 40% |",
        "| maml | **90.00** | 70.00 | 40.00 |",
        "| lstm | 80.00 | **75.00** | **60.00** |",
    ]
    assert [(pivot.axis, pivot.places) for pivot in breakdowns(problems())] == [("noise", [0, 0.2, 0.4])]


def test_protocols_stand_side_by_side():
    imbalanced = {"choices.protocol": "imbalanced_queries", "protocol._target_": "Imbalanced", "protocol.alpha": 2}
    for algorithm, scores in {"maml": (0.9, 0.7, 0.4), "lstm": (0.8, 0.75, 0.6)}.items():
        for score, config in zip(scores, ({}, VARIED, imbalanced), strict=True):
            write(f"{algorithm}{score}", algorithm, score, config=config)
    assert [line.replace(" ± 12.71", "") for line in table("omniglot by protocol")] == [
        "| Method | 5-way 1-shot balanced | 2–20-way 1–20-shot any_way_any_shot "
        "| 5-way 1-shot imbalanced_queries alpha=2 |",
        "| maml | **90.00** | 70.00 | 40.00 |",
        "| lstm | 80.00 | **75.00** | **60.00** |",
    ]


def test_a_test_is_broken_down_by_ways_shots_and_data_set_and_averaged_over_seeds():
    for name, seed, (few, many) in [("maml", 0, (0.9, 0.3)), ("maml", 1, (0.7, 0.5)), ("lstm", 0, (0.6, 0.5))]:
        scores = {"by_ways": parts({10: many, 2: few}), "by_shots": parts({1: many, 5: few})}
        scores |= {"by_dataset": parts({"birds": few, "fish": many}), "normalised": {"mean": many, "ci95": 0.1}}
        write(f"{name}{seed}", name, few, scores, VARIED | {"dataset.held_out": ["fish"]}, seed=seed)
    title = "omniglot 2–20-way 1–20-shot any_way_any_shot"
    assert table(f"{title} by ways") == [
        "| Ways | maml (2 seeds) | lstm (1 seed) |",
        "| 2 | **80.00 ± 2.00** | 60.00 ± 2.00 |",
        "| 10 | 40.00 ± 2.00 | **50.00 ± 2.00** |",
    ]
    assert table(f"{title} by shots")[1].startswith("| 1 | 40.00 ")
    assert table(f"{title} by data set")[2].startswith("| fish (held out) | 40.00 ")
    assert [row["test_normalised"] for row in setting_rows(problems())] == pytest.approx([0.5, 0.4])


def test_an_ensemble_is_labelled_and_is_no_rival_of_its_members():
    write("member")
    write("all", score=0.6, val=None, config={"stage": "test", "ensemble": 3})
    assert [(row.name, bool(row.published)) for row in problems()[0].leaders] == [
        ("maml (ensemble of 3)", False),
        ("maml", True),
    ]


def test_a_first_stage_is_named_in_one_word_and_its_time_is_counted_once():
    for name, steps, seconds in [("short", 10, 5.0), ("long", 90, 50.0)]:
        for rate in (0.1, 0.2):
            config = {"pretrain": name, "first_stage.steps": steps, "meta_lr": rate}
            write(f"{name}{rate}", config=config, train_seconds=seconds + 1, pretrain_seconds=seconds)
    model = read_model([Path("runs")])
    assert sorted(model.problems[0].rows[0].setting.split()) == ["meta_lr=0.1", "pretrain=long"]
    assert model.train_seconds == 5 + 50 + 4
    assert [row["train_seconds"] for row in setting_rows(model.problems)] == [51, 51, 6, 6]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no TeX on PATH")
def test_the_latex_compiles_and_fits_the_page():
    write_sweep(Path("runs"))
    copies = {"kind": "copies", "message": 'The file "a_b.csv" has 5% copies & more: {~^#$\\}.'}
    baseline = {"name": "nearest centroid", "mean": 0.2, "ci95": 0.1, "per_task": [0.1, 0.3]}
    for number in range(8):
        long_name = {"learner.name": f"some/long/path/of/model_{number}", "compare": ["learner.name"]}
        by_shots = {"by_shots": parts(dict.fromkeys(range(1, 51), number / 10))}
        config = VARIED | long_name
        write(f"varied{number}", "[x]", 0.5, by_shots, config, findings=[copies], transductive=True, baseline=baseline)
    Path("tables.tex").write_text(to_latex(problems(NAMES)), encoding="utf-8")
    Path("paper.tex").write_text(DOCUMENT)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, timeout=300)
    log = done.stdout.decode(errors="replace")
    assert (done.returncode, re.findall("^!.*|Overfull.*|Float too large.*", log, re.MULTILINE)) == (0, [])
    if shutil.which("pdftotext"):
        text = subprocess.run(["pdftotext", "paper.pdf", "-"], capture_output=True, check=True).stdout.decode()
        assert all(words in text for words in ("R&D", "40% step", "α", "91.10 ± 0.59", "5% copies & more"))
