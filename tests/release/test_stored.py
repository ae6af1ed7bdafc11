"""What the first release left on users' disks works as it did then. make_fixtures.py made the expected values."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from release.make_fixtures import HERE, RUNS, SWEEP, outcome, outcomes, read_table, write_inputs

from meta_exp import predict
from meta_exp.config import compose, keys
from meta_exp.evaluation.selection import Run, group_into_cells, trial_hash
from meta_exp.report import cli
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder

pytestmark = pytest.mark.slow
EXPECTED = json.loads((HERE / "expected.json").read_text())
PLUGINS_OPTIONS = ["launcher=joblib", "hydra.launcher.backend=loky", "hydra/sweeper/sampler=tpe"]
PLUGINS_OPTIONS += ["hydra.sweeper.sampler.n_startup_trials=4", "hydra.sweeper.max_failure_rate=0.5"]
NEW_DEFAULTS = {"meta_lr": 0.05, "schedule": "linear", "k_shot": 3, "algorithm": {"test_inner_steps": 2}}


@pytest.fixture(autouse=True)
def stored(meta_train):
    shutil.unpack_archive(HERE / "stored.zip")
    write_inputs()


@pytest.fixture
def new_defaults(monkeypatch):
    """A later version, whose recipe for the sweeps' trials and whose search space have changed."""
    conf = Path(shutil.copytree(compose.CONF, Path("later-conf").absolute()))
    with (conf / "config.yaml").open("r+") as file:
        config = yaml.safe_load(file)
        config["defaults"].insert(config["defaults"].index({"ways": None}), "later")
        file.seek(0), file.truncate()
        yaml.safe_dump(config, file, sort_keys=False)
    (conf / "later.yaml").write_text(yaml.safe_dump(NEW_DEFAULTS))
    space = conf / "search/optuna.yaml"
    wider, n_changes = re.subn(r"(?m)^(maml\b.*\n  meta_lr: .*interval\()[^,]+", r"\g<1>1e-7", space.read_text())
    assert n_changes == 1
    space.write_text(wider)
    monkeypatch.setattr(compose, "CONF", conf)


def assert_same(actual, expected):
    """Up to another processor's rounding. Later versions may add entries to a dictionary."""
    if isinstance(expected, dict):
        for key in expected:
            assert_same(actual[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == (pytest.approx(expected, rel=1e-3, abs=1e-6) if isinstance(expected, float) else expected)


def trained_weights(sweep):
    finished = [name for name, trial in outcomes(sweep).items() if trial["status"] == "finished"]
    return {file: file.stat().st_mtime_ns for name in finished for file in Path(sweep, name).glob("checkpoints/*")}


@pytest.mark.parametrize("run", RUNS)
def test_a_run_predicts_is_meta_tested_and_trains_on(meta_train, monkeypatch, run):
    monkeypatch.setattr(sys, "argv", ["meta-predict", f"checkpoint={run}", "support=support", "query=query"])
    predict.main()
    for row, expected in zip(read_table("predictions.csv"), EXPECTED[run]["predicted"], strict=True):
        assert (Path(row["path"]), row["label"]) == (Path(expected["path"]), expected["label"])
        assert float(row["confidence"]) == pytest.approx(float(expected["confidence"]), abs=2e-4)

    assert meta_train("stage=test", f"checkpoint={run}", "k_shot=2", "dataset.path=photos", "hydra.run.dir=tested") == 0
    assert_same(outcome("tested"), EXPECTED[run]["tested"])
    assert meta_train(f"resume={run}", "steps=6", "dataset.path=photos") == 0
    assert_same(outcome(run), EXPECTED[run]["resumed"])


def test_an_interrupted_run_resumes(meta_train, new_defaults):
    assert meta_train("resume=interrupted") == 0
    assert_same(outcome("interrupted"), EXPECTED["interrupted"])


def test_the_report_has_the_same_scores(capsys):
    cli.main([*RUNS, "interrupted", "sweep", "--markdown", "report.md"])
    assert "damaged" not in capsys.readouterr().err
    scores = re.findall(r"\d+\.\d\d+(?: ± \d+\.\d+)?", EXPECTED["report"])
    report = Path("report.md").read_text(encoding="utf-8")
    assert len(scores) > 8
    assert [score for score in scores if score not in report] == []


@pytest.mark.parametrize("command", ["resume=sweep", SWEEP], ids=["resumed", "run again"])
def test_a_sweep_retrains_nothing_and_keeps_its_defaults(meta_train, new_defaults, capfd, command):
    """Two of its trials have finished, one was interrupted, and one hadn't started."""
    before = trained_weights("sweep")
    assert meta_train(*command.split()) == 0
    output = capfd.readouterr()
    assert "Resuming from meta-step 3" in output.out
    assert "keep the earlier ones" in output.err
    assert "meta_lr=0.003" in output.err
    assert len(before) == 4
    assert before.items() <= trained_weights("sweep").items()
    assert outcomes("sweep").keys() == EXPECTED["sweep"].keys()
    assert_same(outcomes("sweep"), EXPECTED["sweep"])
    for row, expected in zip(read_table("sweep/summary.csv"), EXPECTED["summary"], strict=True):
        assert (row["winner"], row["seeds"]) == (expected["winner"], expected["seeds"])
        assert float(row["val_mean"]) == pytest.approx(float(expected["val_mean"]), rel=1e-3)


def test_a_search_continues_its_study(meta_train, new_defaults):
    started, before = list(outcomes("search")), trained_weights("search")
    record = json.loads(Path("search/sweep.json").read_text())
    record["commands"][0]["command"]["overrides"] += PLUGINS_OPTIONS
    Path("search/sweep.json").write_text(json.dumps(record))
    assert meta_train("resume=search", "stage=train") == 0
    assert before.items() <= trained_weights("search").items()
    trials = outcomes("search")
    assert {RunFolder(Path("search", name)).read_config()["schedule"] for name in trials} == {"cosine"}
    assert "sweeper=optuna" in RunFolder(Path("search", started[0])).read_results().command.split()
    assert (len(started), [trial["status"] for trial in trials.values()]) == (2, ["finished"] * 3)
    for name in started:
        assert_same(trials[name]["val"], EXPECTED["search"][name]["val"])


@pytest.mark.parametrize(
    ("name", "targets"), [("later", ()), ("algorithm.later", ("meta_exp.algorithms.MAML",)), ("choices.later", ())]
)
def test_a_later_key_has_its_implied_value_and_leaves_each_trial_as_it_was(monkeypatch, name, targets):
    monkeypatch.setitem(
        keys.KEYS, name, keys.Key("A key of a later version.", keys.TRAINING, implied=1, targets=targets)
    )
    runs = [Run.read(RunFolder(folder)) for folder in sorted(Path("sweep").glob("maml-*"))]
    for run in runs:
        assert run.config[name] == keys.flatten(Checkpoint.load(run.folder.path).config)[name] == 1
        assert run.folder.path.name.endswith(trial_hash(run.folder.read_config()))
    assert [len(cell.settings) for cell in group_into_cells(runs)] == [2]
    assert not runs[0].folder.path.name.endswith(trial_hash(runs[0].config | {name: 2}))
    assert (name in Run.read(RunFolder(Path("lstm"))).config) == (not targets)


def test_every_key_that_the_release_lacks_has_an_implied_value():
    assert RunFolder(Path("maml")).read_config().keys() == keys.Settings.model_fields.keys()


@pytest.mark.parametrize("run", [*RUNS, "interrupted"])
def test_every_argument_that_the_release_lacks_has_an_implied_value(run):
    config = RunFolder(Path(run)).read_config()
    groups = [f"{group}={config['choices'][group]}" for group in ("algorithm", "dataset", "learner")]
    with compose.composer() as configs:
        today = compose.resolve(configs.compose([*groups, "logger=none", "++dataset.path=photos"]))
    assert keys.flatten(today).keys() - keys.flatten(config).keys() <= {"dataset.path"}
