import numpy as np
import pytest
from report.made_up_runs import evaluation, write_run
from report.rendered import html_of
from scipy import stats

from meta_exp.base.logs import print_table
from meta_exp.evaluation.selection import group_into_cells
from meta_exp.report.leaderboard import compare, rank_problems
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report
from meta_exp.report.summary import summary_table


def entries(tmp_path, metric="accuracy", **seeds_by_algorithm):
    runs = [
        write_run(tmp_path / f"{algorithm}{seed}", algorithm, test=test, seed=seed, metric=metric)
        for algorithm, seeds in seeds_by_algorithm.items()
        for seed, test in enumerate(seeds)
    ]
    (problem,) = rank_problems(group_into_cells(runs))
    return {entry.algorithm: entry for entry in problem.leaders}


def half_width(interval):
    return (interval.high - interval.low) / 2


def test_intervals_match_scipy(tmp_path):
    noise = np.random.default_rng(0)
    a, b = noise.uniform(0.6, 1, (3, 40)), noise.uniform(0.5, 0.9, (4, 40))
    found = entries(tmp_path, maml=a.tolist(), lstm=b.tolist())

    score = found["maml"].test
    assert score.mean == pytest.approx(a.mean())
    assert score.ci95 == pytest.approx(half_width(stats.ttest_1samp(a.mean(0), 0).confidence_interval()))
    assert score.seed_sd == pytest.approx(a.mean(1).std(ddof=1))

    difference, _ = compare(found["maml"], found["lstm"])
    paired = stats.ttest_rel(a.mean(0), b.mean(0))
    welch = stats.ttest_ind(a.mean(1), b.mean(1), equal_var=False)
    assert difference.mean == pytest.approx(a.mean() - b.mean())
    assert difference.task_ci95 == pytest.approx(half_width(paired.confidence_interval()))
    assert difference.seed_ci95 == pytest.approx(half_width(welch.confidence_interval()))


TASKS = np.linspace(0.3, 0.8, 20)
WOBBLE = np.resize([0.05, -0.05], 20)


@pytest.mark.parametrize(
    ("offsets", "baseline_offsets", "metric", "verdict"),
    [
        ([0.01], [0], "accuracy", "better (one seed)"),  # far inside the unpaired intervals
        ([0.01], [0], "mse", "worse (one seed)"),
        ([-0.01], [0], "return", "worse (one seed)"),
        ([0.01 + WOBBLE], [0], "accuracy", "within noise (tasks)"),
        ([0.1, -0.08], [0, 0.001], "accuracy", "within noise (seeds)"),
        ([0.1, 0.101], [0, 0.001], "accuracy", "better"),
        ([0, 0], [0, 0], "accuracy", "within noise (tasks)"),
    ],
)
def test_verdict(tmp_path, offsets, baseline_offsets, metric, verdict):
    maml, lstm = ([(TASKS + offset).tolist() for offset in side] for side in (offsets, baseline_offsets))
    found = entries(tmp_path, metric, maml=maml, lstm=lstm)
    assert compare(found["maml"], found["lstm"])[1] == verdict


@pytest.mark.parametrize("hashes", [["other"], ["same", "other"], [None]])
def test_different_episodes_are_never_paired(tmp_path, hashes):
    scores = TASKS.tolist()
    found = entries(tmp_path, maml=[scores], lstm=[evaluation(scores, episodes) for episodes in hashes])
    assert compare(found["lstm"], found["maml"]) == (None, "different episodes: not paired")


def test_lowest_error_ranks_first_and_a_diverged_run_last(tmp_path):
    found = entries(tmp_path, "mse", lstm=[[0.1, None]], fomaml=[[2.0, 3.0]], maml=[[0.5, 0.6]])
    assert list(found) == ["maml", "fomaml", "lstm"]
    assert found["lstm"].caveats == [("tasks diverged", "")]
    assert compare(found["lstm"], found["maml"]) == (None, "no score for some tasks")


def test_no_test_score_from_some_of_the_seeds(tmp_path):
    entry = entries(tmp_path, maml=[[0.9, 1.0], None])["maml"]
    assert (entry.test, entry.caveats) == (None, [("1 of 2 tested", "")])


def test_the_row_is_the_best_on_validation_whatever_its_test_score(tmp_path):
    runs = [
        write_run(tmp_path / "a", val=0.8, test=[0.98, 1.0], config={"meta_lr": 0.1}),
        write_run(tmp_path / "b", val=0.9, test=[0.5, 0.7], config={"meta_lr": 0.2}),
    ]
    (entry,) = rank_problems(group_into_cells(runs))[0].leaders
    assert (entry.setting, entry.test.mean) == ("meta_lr=0.2", pytest.approx(0.6))


def test_a_split_makes_a_problem_and_a_compared_key_a_row(tmp_path):
    ablation = {"compare": ["learner.width"]}
    configs = [ablation, ablation | {"learner.width": 64}, {"dataset.split": "alphabets"}]
    runs = [write_run(tmp_path / str(n), config=config) for n, config in enumerate(configs)]
    assert {p.title: [entry.name for entry in p.leaders] for p in rank_problems(group_into_cells(runs))} == {
        "omniglot dataset.split=alphabets 5-way 1-shot": ["maml"],
        "omniglot dataset.split=characters 5-way 1-shot": ["maml learner.width=32", "maml learner.width=64"],
    }


def test_intervals_and_the_baselines_verdict_are_over_groups_and_seeds(tmp_path, capsys):
    noise = np.random.default_rng(0)
    groups, ridge = np.arange(40) % 4, noise.uniform(5, 6, 40)
    # Each group has a gain of its own. Over tasks, the uneven gains would seem to be beyond noise.
    gains = {"maml": [1.0, 1.1, 0.9, 1.0], "anil": [2.0, 0.0, 0.0, 0.1], "lstm": [-1.0, -1.1, -0.9, -1.0]}
    baseline = {"name": "ridge", "mean": ridge.mean(), "ci95": 0.1, "per_task": ridge.tolist()}
    for name, gain in gains.items():
        for seed in (0, 1):
            test = evaluation((ridge - np.take(gain, groups) + seed / 100).tolist()) | {"task_groups": groups.tolist()}
            write_run(tmp_path / f"{name}{seed}", name, 5, test, seed=seed, steps=0, metric="mse", baseline=baseline)
    report = build_report(read_model([tmp_path]))
    found = {entry.algorithm: entry for entry in report.model.problems[0].leaders}
    verdicts = {"maml": "better", "anil": "within noise (groups)", "lstm": "worse"}
    assert {name: entry.baseline.verdict for name, entry in found.items()} == verdicts

    def over_groups(means):
        return pytest.approx(half_width(stats.ttest_1samp(means, 0).confidence_interval()))

    assert found["anil"].baseline.difference.task_ci95 == over_groups(gains["anil"])
    assert found["anil"].test.ci95 == over_groups(ridge.reshape(10, 4).mean(axis=0) - gains["anil"])
    assert compare(found["anil"], found["maml"])[0].task_ci95 == over_groups(np.subtract(gains["anil"], gains["maml"]))
    print_table(summary_table([entry.cell for entry in found.values()]))
    for text in (html_of(report), capsys.readouterr().out, *map(report.export, ("md", "tex", "csv"))):
        assert all(part in text for part in ("ridge", "better", "(groups)", "worse"))
        assert "over tasks." not in text
