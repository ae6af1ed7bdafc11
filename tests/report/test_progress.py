"""A sweep that is half done, killed or damaged reads as what it is: in the model, the page and `--status`."""

import re
import shutil
from pathlib import Path

import pytest
from report.made_up_runs import add_row, write_plan, write_run

from meta_exp.report.cli import main
from meta_exp.report.live import LiveServer
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.summary import setting_rows
from meta_exp.runs.lock import locked
from meta_exp.runs.sweep_state import note_run

SWEEP = Path("sweep")


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    """Two rates with two seeds, which have all trained. 0.4 is the better one, and nothing is tested yet."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    made = {
        name: write_run(SWEEP / name, val=rate + seed / 10, seed=seed, config={"meta_lr": rate, "stage": "train"})
        for rate in (0.1, 0.4)
        for seed in (0, 1)
        for name in [f"maml-{rate}-{seed}"]
    }
    write_plan(SWEEP, made.values())
    return made


def change(run, config=None, **results):
    run.folder.write_config(run.folder.read_config() | (config or {}))
    run.folder.write_results(run.results.changed(**results))


def leader():
    (problem,) = read_model([SWEEP]).problems
    (row,) = problem.leaders
    return row.setting, row.standing, [caveat.label for caveat in row.caveats]


def status(capsys):
    before = sorted(Path().rglob("*"))
    main([str(SWEEP), "--status"])
    assert sorted(Path().rglob("*")) == before
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_a_winner_stays_the_winner_while_it_is_tested_and_if_it_is_killed_there(runs):
    change(runs["maml-0.4-0"], {"stage": "all"}, status="interrupted", trained_for=400)
    with locked(SWEEP), locked(SWEEP / "maml-0.4-0"):
        assert leader() == ("meta_lr=0.4", "chosen", ["being tested"])
    assert leader() == ("meta_lr=0.4", "chosen", ["meta-test interrupted"])


def test_trials_that_have_not_started_are_shown_and_make_the_winner_provisional(capsys):
    for name in ("maml-0.4-0", "maml-0.4-1"):
        shutil.rmtree(SWEEP / name)
    assert leader() == ("meta_lr=0.1", "provisional", ["provisional"])
    shutil.rmtree(SWEEP / "maml-0.1-1")
    assert leader() == ("meta_lr=0.1", "provisional", ["provisional", "1 of 2 waiting"])
    model = read_model([SWEEP])
    assert [(row["seeds"], row["status"], row["val_mean"], row["cause"]) for row in setting_rows(model.problems)] == [
        (2, "waiting", pytest.approx(0.1), "provisional"),
        (2, "waiting", None, None),
    ]
    lines = status(capsys)
    assert lines[:2] == ["sweep: 1 done, 3 waiting; stopped", "waiting maml-0.1-1; maml-0.4-0; maml-0.4-1"]
    assert "* maml meta_lr=0.1 2 10.00 provisional; 1 of 2 waiting" in lines
    page = build_report(model).html()
    assert ("3 waiting" in page, "provisional" in page, "No run has failed or is unfinished" in page) == (
        True,
        True,
        False,
    )


def test_a_sweep_that_was_killed_before_its_meta_tests_is_not_complete(runs, capsys):
    assert status(capsys)[0] == "sweep: 4 done"  # It was planned with stage=train.
    plan = SWEEP / "sweep.json"
    plan.write_text(plan.read_text().replace('"stage": "train"', '"stage": "all"'))
    assert status(capsys)[:2] == ["sweep: 2 done, 2 waiting; stopped", "waiting maml-0.4-0; maml-0.4-1"]
    assert "has yet to choose, train or meta-test 2 trials" in build_report(read_model([SWEEP])).content
    for name in ("maml-0.4-0", "maml-0.4-1"):
        change(runs[name], {"stage": "all"}, test=runs[name].results.val)
    assert status(capsys)[0] == "sweep: 4 done"


def test_a_narrow_terminal_crops_no_caveat(runs, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name, run in runs.items():
        change(run, {"algorithm": {"a_rather_long_name": name[:-2]}}, test=run.results.val, transductive=True)
    assert sum(line.endswith(" transductive") for line in status(capsys)) == 2


def test_a_search_with_trials_left_to_choose_has_only_a_provisional_winner(runs):
    write_plan(SWEEP, runs.values(), budget={"maml": 4})
    assert leader() == ("meta_lr=0.4", "chosen", ["not meta-tested"])
    write_plan(SWEEP, runs.values(), budget={"maml": 6})
    assert leader() == ("meta_lr=0.4", "provisional", ["provisional"])


def test_the_status_names_running_and_failed_trials(runs, capsys):
    change(runs["maml-0.1-0"], status="failed", error="Diverged at\nstep [red]200", diverged=True)
    change(runs["maml-0.4-1"], {"steps": 400}, status="interrupted", steps_done=200)
    runs["maml-0.4-1"].folder.write_metrics([])
    add_row(runs["maml-0.4-1"], "train", 250)
    with locked(SWEEP), locked(SWEEP / "maml-0.4-1"):
        assert status(capsys)[:3] == [
            "sweep: 2 done, 1 running, 1 failed",
            "running maml-0.4-1: step 250 of 400",
            "failed maml-0.1-0: Diverged at step [red]200",
        ]


def test_a_deleted_seed_is_named_and_its_row_marked(runs, capsys):
    note_run(runs["maml-0.4-1"].folder)
    shutil.rmtree(SWEEP / "maml-0.4-1")
    model = read_model([SWEEP])
    assert [omission.path.name for omission in model.omissions] == ["maml-0.4-1"]
    assert "missing run" in leader()[2]
    assert "The missing run maml-0.4-1 is left out" in " ".join(status(capsys))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text.replace("k_shot: 1", "k_shot: five"), r"config.yaml is damaged \(k_shot: "),
        (lambda text: "".join(text.splitlines(keepends=True)[:-1]), "config.yaml lacks "),
        (lambda text: text[: text.index("meta_lr")], "config.yaml lacks "),
    ],
)
def test_a_config_that_is_yaml_but_wrong_is_named_and_the_rest_work(runs, damage, reason):
    change(runs["maml-0.1-1"])  # Its config now has the keys that older ones may lack, too.
    file = runs["maml-0.1-1"].folder.config_file
    file.write_text(damage(file.read_text()))
    report = build_report(read_model([SWEEP]))
    ((path, why),) = [(omission.path, omission.reason) for omission in report.omissions]
    assert (path.name, bool(re.search(reason, why))) == ("maml-0.1-1", True)
    assert (leader()[0], "damaged run" in leader()[2]) == ("meta_lr=0.4", True)


def test_deleted_curves_and_a_damaged_plan_are_named(runs):
    runs["maml-0.1-1"].folder.metrics_file.unlink()
    (SWEEP / "sweep.json").write_text("{")
    plan, curves = build_report(read_model([SWEEP])).omissions
    assert "sweep.json is damaged" in plan.reason
    assert (curves.path.name, "metrics.jsonl is missing" in curves.reason) == ("maml-0.1-1", True)


def test_an_extended_sweep_keeps_its_rows_and_its_trials_wait(runs):
    def rows():
        return {row.id: (row.setting, row.status) for row in read_model([SWEEP]).problems[0].rows}

    before = rows()
    for run in runs.values():
        change(run, {"steps": 800}, status="interrupted", trained_for=400, extended_from=400)
    with locked(SWEEP):
        assert rows() == {key: (setting, "waiting") for key, (setting, _) in before.items()}
    write_run(SWEEP / "shorter", config={"meta_lr": 0.1})
    assert len(rows()) == 3


def test_a_pruned_trial_has_one_validation_figure_and_does_not_win(runs):
    for name in ("maml-0.4-0", "maml-0.4-1"):
        change(runs[name], status="pruned", steps_done=200)
    (problem,) = read_model([SWEEP]).problems
    assert [(row["val_mean"], row["winner"]) for row in setting_rows([problem])] == [
        (pytest.approx(0.15), True),
        (pytest.approx(0.45), False),
    ]


def test_a_winner_among_tests_stays_the_winner_while_it_is_tested(runs):
    for run in runs.values():
        change(run, {"stage": "test", "provenance": {"rival": "test"}})
    change(runs["maml-0.4-0"], status="interrupted")
    with locked(SWEEP / "maml-0.4-0"):
        assert leader() == ("meta_lr=0.4", "chosen", ["being tested"])


@pytest.mark.slow
def test_a_live_update_keeps_what_is_unchanged_and_shows_what_a_new_report_would(runs):
    write_run(SWEEP / "rival", "lstm", test=[0.5, 0.7])
    write_run(SWEEP / "other problem", config={"k_shot": 5})
    changes = [
        lambda: add_row(runs["maml-0.1-1"], "val", 600),
        lambda: change(runs["maml-0.4-1"], {"steps": 800}),
        lambda: shutil.rmtree(SWEEP / "maml-0.1-0"),
        lambda: write_run(SWEEP / "best", "anil", test=[0.8, 0.9], config={"n_query": 2}),
    ]
    with LiveServer([SWEEP], 0) as server:
        first = server.latest()[1].model
        for number, make in enumerate(changes):
            make()
            live = server.latest()[1]
            assert live.parts == build_report(read_model([SWEEP])).parts
            assert live.model.problems[1] is first.problems[1]
            if number == 0:
                assert [run.folder.path.name for run in live.model.runs if run not in first.runs] == ["maml-0.1-1"]
                assert [row.name for row in live.model.problems[0].leaders if row in first.problems[0].rows] == ["lstm"]
