from pathlib import Path

import pytest

from meta_exp.evaluation.selection import Run, group_into_cells
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results, Scores


def run(val, status="finished", metric="accuracy", test=0.0, **config):
    results = Results(
        status=status,
        metric=metric or "",
        higher_is_better=metric != "mse",
        val=Scores(mean=val),
        test=Scores(mean=test),
    )
    return Run(RunFolder(Path()), {"choices.algorithm": "maml", "steps": 4, **config}, results)


def winners(*runs):
    return [cell.winner and cell.winner.values for cell in group_into_cells(runs)]


def test_the_mean_over_seeds_wins_and_not_the_best_seed_or_the_test_score():
    lucky = run(0.99, meta_lr=1, seed=0, test=1.0), run(0.5, meta_lr=1, seed=1, test=1.0)
    assert winners(*lucky, run(0.8, meta_lr=2, seed=0), run(0.8, meta_lr=2, seed=1)) == [{"meta_lr": 2}]


@pytest.mark.parametrize("status", ["failed", "interrupted"])
def test_a_setting_does_not_win_on_its_survivors(status):
    broken = run(0.99, meta_lr=1, seed=0), run(0.99, status, meta_lr=1, seed=1)
    assert winners(*broken, run(0.5, meta_lr=2, seed=0)) == [{"meta_lr": 2}]
    assert winners(*broken) == [None]


def test_the_lowest_error_wins_and_a_diverged_one_is_last():
    runs = run(None, "failed", None, meta_lr=0), *(run(v, metric="mse", meta_lr=v) for v in (None, 0.2, 0.9))
    assert winners(*runs) == [{"meta_lr": 0.2}]


@pytest.mark.parametrize("key", ["query_norm", "dataset.split", "n_query", "k_shot", "choices.algorithm"])
def test_keys_of_the_problem_are_never_selected_over(key):
    assert winners(run(0.9, **{key: "a"}), run(0.5, **{key: "b"})) == [{}, {}]


def test_compared_keys_make_cells_too():
    runs = [run(lr / 10, compare=["width"], width=width, meta_lr=lr) for width in (8, 16) for lr in (1, 2)]
    assert winners(*runs) == [{"meta_lr": 2}] * 2


def test_a_tested_checkpoint_with_another_seed_does_not_unseat_the_winner():
    trained = run(0.9, meta_lr=1, seed=0), run(0.5, meta_lr=2, seed=0)
    cell, tested = group_into_cells([*trained, run(None, meta_lr=1, seed=1, stage="test")])
    assert (cell.winner.values, cell.winner.runs) == ({"meta_lr": 1}, [trained[0]])
    assert (tested.values["stage"], tested.winner) == ("test", None)
