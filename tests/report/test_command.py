import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from report.made_up_runs import add_figure, write_large_sweep, write_run

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.report import write_report
from meta_exp.report.cli import main
from meta_exp.report.collect import collect_runs
from meta_exp.report.commands import rerun_command
from meta_exp.report.gallery import embed_figures
from meta_exp.report.sweep_files import write_sweep_files


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_damaged_folders_are_named_and_the_rest_reported(capsys):
    damage = [
        ("results.json", '{"format": 1, "sta', "results.json is damaged"),
        ("results.json", '{"format": 3}', "upgrade"),
        ("results.json", '{"format": 1, "status": "finished", "val": {"mean": "high"}}', "val.mean"),
        ("results.json", '{"format": 1, "status": "finished", "val": {"mean": NaN}}', "val.mean"),
        ("results.json", '{"format": 1, "status": "lost"}', "status"),
        ("results.json", None, "results.json can't be read"),
        ("config.yaml", "choices: [", "config.yaml is damaged"),
        ("config.yaml", "", "isn't the config of a run"),
        ("config.yaml", "choices: {}", "config.yaml lacks"),
        ("config.yaml", None, "config.yaml can't be read"),
        ("metrics.jsonl", "\0\0\0\n", "curves are skipped"),
        ("metrics.jsonl", "[1]\n", "curves are skipped"),
        ("metrics.jsonl", '{"split": "val", "step": null, "score": 1}\n', "curves are skipped"),
        ("figures/gates.png", "no image", "the image is damaged"),
    ]
    for seed, (name, text, _) in enumerate(damage):
        file = write_run(Path(f"runs/case{seed}x"), seed=seed).folder.path / name
        file.parent.mkdir(exist_ok=True)
        file.unlink() if text is None else file.write_text(text)
    main(["runs"])
    output, page = capsys.readouterr(), Path("report.html").read_text(encoding="utf-8")
    assert "4 runs" in output.out
    for seed, (_, _, reason) in enumerate(damage):
        assert any(f"case{seed}x" in line and reason in line for line in output.err.splitlines())
        assert f"case{seed}x" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "absent doesn't exist"),
        (["run/results.json"], "is a file"),
        (["empty"], "No readable run under empty"),
        (["run", "--out", "run/results.json"], "ends in .html"),
        (["run", "--markdown", "run"], "ends in .md"),
        (["run", "--out", "run/results.json/report.html"], "can't be written"),
        (["run", "--figures", "run/results.json"], "is a file. Name a folder"),
        (["run", "--port", "8000"], "Add --serve"),
        (["run", "--serve", "--latex", "table.tex"], "--serve writes no files"),
        (["run", "--serve", "--port", "70000"], "from 1 to 65535"),
        (["run", "--status", "--out", "page.html"], "--status writes no files"),
        (["run", "--status", "--serve"], "--status prints the state once"),
        (["run", "--name", "maml", "A", "--name", "maml", "B"], "one label two names"),
        (["empty", "--status"], "No readable run under empty"),
        (["absent", "--serve"], "absent doesn't exist"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, capsys):
    run = write_run(Path("run"))
    Path("empty").mkdir()
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err
    assert run.folder.read_results() == run.results
    assert not Path("report.html").exists()


def files():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("is_edited", [False, True], ids=["the user's own", "edited"])
@pytest.mark.parametrize(
    "name", ["report.html", "page.html", "table.md", "table.tex", "charts/x-1-shot-inner-steps-test.svg"]
)
def test_a_users_file_is_refused_before_anything_is_written(name, is_edited, capsys):
    config = {"stage": "test", "choices.dataset": "x", "n_way": None}
    write_run(Path("run"), val=None, test=[0.5, 0.7], config=config)
    words = ["run", "--markdown", "table.md", "--latex", "table.tex", *["--out", "page.html"] * (name != "report.html")]
    words += ["--figures", "charts"] * name.startswith("charts")
    if is_edited:
        main(words)
        write_run(Path("run"), val=None, test=[0.1, 0.3], config=config)
        main(words)
        assert "20.00" in Path("table.md").read_text(encoding="utf-8")
        write_run(Path("run"), val=None, test=[0.3, 0.5], config=config)
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("a") as file:
        file.write("my own")
    before = files()
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert files() == before
    assert f"{Path(name)} {'has been edited' if is_edited else 'has no receipt'}" in capsys.readouterr().err


def test_python_and_a_sweep_replace_no_users_file_either():
    cells = group_into_cells([write_run(Path("sweep/run"), test=[0.5, 0.7])])
    Path("sweep/report.html").write_text("as an earlier release wrote it")
    with pytest.raises(UsageError, match="isn't replaced"):
        write_report([Path("sweep")], Path("sweep/report.html"))
    write_sweep_files(Path("sweep"), cells)
    Path("sweep/summary.csv").write_text("my notes")
    for _ in range(2):
        assert write_sweep_files(Path("sweep"), cells) == Path("sweep/report.html")
    texts = {file.name: file.read_text(encoding="utf-8") for file in Path("sweep").glob("[!.]*.*")}
    assert (texts.pop("summary.csv"), texts.pop("report-earlier.html")) == (
        "my notes",
        "as an earlier release wrote it",
    )
    assert {name: "maml" in text for name, text in texts.items()} == {"summary-2.csv": True, "report.html": True}


def test_escape_codes_in_names_reach_the_terminal_as_text(capsys):
    write_run(Path("runs/a")).folder.results_file.write_text('{"format": "\\u001b[2J"}')
    with pytest.raises(SystemExit, match="2"):
        main(["runs"])
    write_run(Path("runs/b"), seed=1)
    main(["runs"])
    printed = capsys.readouterr().err
    assert (printed.count(r"\x1b[2J"), "\x1b" in printed) == (2, False)


def test_the_command_of_a_run_that_was_extended_repeats_it_in_a_new_folder():
    run = write_run(Path("run"), steps=4, command="meta-train steps=2 'dataset.path=my data' hydra.run.dir=run")
    assert shlex.split(rerun_command(run)) == ["meta-train", "dataset.path=my data", "steps=4"]


def test_each_run_is_found_once_at_any_depth():
    write_run(Path("sweep/a/b/c"))
    write_run(Path("elsewhere"), seed=1)
    Path("sweep/link").symlink_to(Path("elsewhere").absolute())
    Path("sweep/a/loop").symlink_to(Path("sweep").absolute())
    for other_tool in (".hydra", "wandb/offline-run-1/files"):
        Path("sweep/a/b/c", other_tool).mkdir(parents=True)
        Path("sweep/a/b/c", other_tool, "config.yaml").write_text("other: 1")
    runs, omissions = collect_runs([Path("sweep"), Path("sweep/a")])
    assert ([run.config["seed"] for run in runs], omissions) == ([0, 1], [])


def test_a_repeated_seed_counts_once():
    write_run(Path("runs/first"), test=[0.5, 0.7])
    write_run(Path("runs/second"), status="interrupted")
    shutil.copytree("runs/first", "runs/copy")
    (run,), omissions = collect_runs([Path("runs")])
    assert run.results.test.mean == pytest.approx(0.6)
    assert len(omissions) == 2


@pytest.mark.parametrize(("checkpoint", "joined"), [("best.ckpt", True), ("last.ckpt", False)])
def test_a_later_meta_test_of_the_best_checkpoint_joins_its_run(checkpoint, joined):
    write_run(Path("runs/trained"), config={"stage": "train"})
    later = {"stage": "test", "checkpoint": f"/moved/trained/checkpoints/{checkpoint}"}
    write_run(Path("runs/tested"), val=None, test=[0.5, 0.7], config=later)
    runs, omissions = collect_runs([Path("runs")])
    tested = {run.folder.path.name: bool(run.results.test) for run in runs}
    assert (tested, omissions) == ({"trained": True} if joined else {"trained": False, "tested": True}, [])


def test_every_chosen_first_seed_gets_its_figures_before_any_other_run(monkeypatch):
    monkeypatch.setattr("meta_exp.report.gallery.MAX_FIGURES", 2)
    settings = [[write_run(Path(f"{name}{seed}")) for seed in (0, 1)] for name in "abc"]
    for run in (run for setting in settings for run in setting):
        add_figure(run)
    gallery = embed_figures(settings[:2], settings[2:])
    assert list(gallery.pictures) == [Path("a0"), Path("b0")]
    assert gallery.left_over == {Path("a1"), Path("b1"), Path("c0"), Path("c1")}
    assert [omission.path for omission in gallery.omissions] == [Path("a1/figures"), Path("b1/figures")]


@pytest.mark.slow
def test_200_runs_of_60000_steps_would_stay_under_15_mb():
    write_large_sweep(Path("sweep"), 20)
    write_report([Path("sweep")], Path("report.html"))
    page = Path("report.html").read_text(encoding="utf-8")
    data = page.split('id="data">')[1].split("</script>")[0]
    of_runs = len(data) - sum(map(len, re.findall(r'data:image[^"]*', data)))
    assert len(page) + 9 * of_runs < 15e6
    curves = [part["curves"]["validation"][0] for name, part in json.loads(data).items() if name.startswith("setting")]
    assert [curve["x"][-1] for curve in curves] == [60_000] * 20
    assert "Not all embedded" in page  # so the figures' budget was spent too
