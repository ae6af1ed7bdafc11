"""What b446284 left on users' disks works as it did then. make_second_fixtures.py made the expected values."""

import copy
import json
import shutil
from pathlib import Path

import pytest
from release.make_fixtures import outcome, outcomes, read_table, write_inputs
from release.make_second_fixtures import HERE, RUNS, SWEEPS, WORK, predict
from release.test_stored import assert_same, trained_weights

from meta_exp.base.errors import UsageError
from meta_exp.evaluation.selection import Run, group_into_cells
from meta_exp.report import cli
from meta_exp.report.collect import collect_runs
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps.sweep import _refuse_mixed_data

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
    expected = copy.deepcopy(EXPECTED[run]["resumed"])
    for scores in (expected["val"], expected["test"]) if run == "texts" else ():
        del scores["episodes"]  # It is a hash of encoded features, which another kind of processor rounds differently.
    assert_same(outcome(run), expected)


def as_if_made_in(folder, sweep):
    """Runs store absolute paths."""
    for file in (
        file for name in (sweep, "pre") for file in Path(name).rglob("*") if file.suffix in (".json", ".yaml")
    ):
        file.write_text(file.read_text().replace(str(WORK), folder.as_posix()))


@pytest.mark.parametrize(
    ("sweep", "has_moved"), [*((sweep, True) for sweep in SWEEPS), ("warm_seeds", False), ("tests", False)]
)
def test_a_sweep_resumes_and_is_run_again_without_training(meta_train, capsys, tmp_path, sweep, has_moved):
    as_if_made_in(tmp_path / "gone" if has_moved else tmp_path, sweep)
    before, table = trained_weights(sweep), Path(sweep, "summary.csv").read_bytes()
    assert meta_train(f"resume={sweep}") == 0
    assert json.loads(Path(sweep, "sweep.json").read_text())["format"] == 2
    assert meta_train(*SWEEPS[sweep].split(), f"hydra.sweep.dir={sweep}") == 0
    assert trained_weights(sweep) == before
    assert outcomes(sweep).keys() == EXPECTED[sweep].keys()
    for name, trial in outcomes(sweep).items():
        expected = EXPECTED[sweep][name]
        if sweep == "warm_seeds":  # That release took the seeds for rivals, and tested only the luckier one.
            assert trial["test"]["tasks"] == 6
            expected = expected | {"test": expected["test"] or trial["test"]}
        assert trial == expected
    assert Path(sweep, "summary-earlier.csv").read_bytes() == table
    assert "Defaults have changed" not in capsys.readouterr().err


@pytest.mark.parametrize("has_moved", [False, True])
def test_the_seeds_of_a_warm_start_are_one_setting_before_any_resume(tmp_path, has_moved):
    as_if_made_in(tmp_path / "gone" if has_moved else tmp_path, "warm_seeds")
    (cell,) = group_into_cells(collect_runs([Path("warm_seeds")])[0])
    assert [[run.config["seed"] for run in setting.runs] for setting in cell.settings] == [[0, 1]]


def test_a_report_reads_every_folder(capsys):
    cli.main([*RUNS, *SWEEPS])
    assert "damaged" not in capsys.readouterr().err


def test_trials_whose_features_were_rounded_differently_still_compete():
    """As on a cluster whose nodes have different processors, and each a cache of its own."""
    first, second = (Run.read(RunFolder(Path("texts"))) for _ in range(2))
    first.results.data_digest = second.results.data_digest = "the same"
    second.results.val.episodes = "rounded otherwise"
    _refuse_mixed_data(group_into_cells([first, second]))
    second.results.data_digest = "another"
    with pytest.raises(UsageError, match="The data changed"):
        _refuse_mixed_data(group_into_cells([first, second]))
