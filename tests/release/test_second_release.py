"""What b446284 left on users' disks works as it did then. make_second_fixtures.py made the expected values."""

import json
import shutil
from pathlib import Path

import pytest
from release.make_fixtures import outcome, outcomes, read_table, write_inputs
from release.make_second_fixtures import HERE, RUNS, SWEEPS, predict
from release.test_stored import assert_same, trained_weights

from meta_exp.report import cli
from meta_exp.runs.folder import RunFolder

pytestmark = pytest.mark.slow
EXPECTED = json.loads((HERE / "expected.json").read_text())


@pytest.fixture(autouse=True)
def stored(meta_train, monkeypatch):
    shutil.unpack_archive(HERE / "stored.zip")
    write_inputs()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("sys.argv", [])


@pytest.mark.parametrize("run", RUNS)
def test_a_run_opens_whole_predicts_and_trains_on(meta_train, run):
    folder = RunFolder(Path(run))
    on_disk = json.loads(folder.results_file.read_text())
    assert_same(folder.read_results().as_json(), {key: value for key, value in on_disk.items() if key != "format"})

    if files := RUNS[run][1].split():
        predict(f"checkpoint={run}", f"support={files[0]}", f"query={files[1]}")
        for row, expected in zip(read_table("predictions.csv"), EXPECTED[run]["predicted"], strict=True):
            numbers = {"confidence", "familiarity", *["prediction"] * (run == "groups")}
            for column, text in expected.items():
                if column in numbers:
                    assert float(row[column]) == pytest.approx(float(text), rel=1e-4, abs=2e-4)
                else:
                    assert row[column] == text

    data = [word for word in RUNS[run][0].split() if word.startswith("dataset.path=")]
    assert meta_train(f"resume={run}", "steps=6", *data) == 0
    assert_same(outcome(run), EXPECTED[run]["resumed"])


@pytest.mark.parametrize("sweep", ["grid", "halved", "extended", "search"])
def test_a_sweep_resumes_without_training(meta_train, sweep):
    before = trained_weights(sweep)
    assert meta_train(f"resume={sweep}") == 0
    assert before == trained_weights(sweep) != {}
    assert outcomes(sweep) == EXPECTED[sweep]


def test_a_report_reads_every_folder(capsys):
    cli.main([*RUNS, *SWEEPS])
    assert "damaged" not in capsys.readouterr().err
