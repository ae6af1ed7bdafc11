"""meta_exp.load_results and meta_exp.load_curves."""

import json
import subprocess
import sys

import polars as pl
import pytest
from report.made_up_runs import add_row, write_run

import meta_exp


def test_a_row_for_each_run_with_its_scores_and_its_config(tmp_path):
    copies = {"kind": "copies", "message": "The data has 4 copies."}
    write_run(tmp_path / "a", val=0.9, test=[0.5, 0.7], config={"learner.hidden": [4, 4]}, findings=[copies])
    write_run(tmp_path / "b", val=0.8, config={"algorithm.inner_lr": 1, "learner.hidden": [4, 4]})
    write_run(tmp_path / "c", "lstm", val=None, status="failed", error="Diverged", config={"learner.width": "auto"})
    runs = meta_exp.load_results(tmp_path, {"maml": "MAML"}).sort("run")
    assert runs.select("method", "setting", "status", "winner", "val_mean", "test_mean", "findings").rows() == [
        ("MAML", "inner_lr=0.4", "finished", True, 0.9, 0.6, ["copies: The data has 4 copies."]),
        ("MAML", "inner_lr=1", "finished", False, 0.8, None, []),
        ("lstm", "", "failed", False, None, None, []),
    ]
    assert runs.select("algorithm", "algorithm.inner_lr", "learner.hidden", "learner.width").rows() == [
        ("maml", 0.4, [4, 4], "32"),
        ("maml", 1.0, [4, 4], "32"),
        ("lstm", 0.4, None, "auto"),
    ]
    untested = meta_exp.load_results([str(tmp_path / "c")])
    assert untested.schema["test_mean"] == runs.schema["test_mean"] == pl.Float64


def test_a_row_for_each_logged_point_and_a_warning_for_damaged_curves(tmp_path, monkeypatch):
    long = write_run(tmp_path / "long", steps=4000)
    add_row(long, "train", 4001, score=None, metrics={"gate": 0.25})
    write_run(tmp_path / "damaged", seed=1).folder.metrics_file.write_text("[1]\n")
    monkeypatch.setattr("meta_exp.report.frames.log.warning", lambda *words: warnings.append(words[1].name))
    warnings = []
    curves = meta_exp.load_curves(tmp_path)
    logged = [json.loads(line) for line in long.folder.metrics_file.read_text().splitlines()]
    assert curves.select("split", "step", "score").rows() == [
        (row["split"], row["step"], row["score"]) for row in logged
    ]
    assert (curves["metrics.gate"].drop_nulls().to_list(), warnings) == ([0.25], ["damaged"])
    assert curves.join(meta_exp.load_results(tmp_path), on="run")["learner.width"].to_list() == [32] * len(logged)
    assert meta_exp.load_curves(tmp_path / "damaged").columns == curves.columns[:10]


@pytest.mark.parametrize(("folders", "message"), [("absent", "doesn't exist"), ([], "at least one folder")])
def test_no_runs_is_an_error(folders, message):
    with pytest.raises(meta_exp.UsageError, match=message):
        meta_exp.load_results(folders)


@pytest.mark.slow
def test_the_frames_the_status_and_the_files_need_no_training_stack(tmp_path):
    write_run(tmp_path / "run", test=[0.5, 0.7])
    program = (
        "import sys, meta_exp; from meta_exp.report.cli import main; main(); main(['run', '--status']); "
        "assert 'polars' not in sys.modules; meta_exp.load_results('run'); meta_exp.load_curves('run'); "
        "assert not {'torch', 'hydra', 'pytorch_lightning', 'wandb'} & set(sys.modules)"
    )
    arguments = ["run", "--markdown", "table.md", "--latex", "new/table.tex"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, timeout=300, cwd=tmp_path)
    for name in ("report.html", "table.md", "new/table.tex"):
        assert "60.00" in (tmp_path / name).read_text(encoding="utf-8")
