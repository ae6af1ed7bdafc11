"""A sweep never selects over seeds, however they enter, and knows starting weights by their contents."""

import shutil
from pathlib import Path

import pytest
from toys import SINUSOID

from meta_exp.evaluation.selection import group_into_cells
from meta_exp.report.collect import collect_runs
from meta_exp.runs.folder import RunFolder

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def copied(pretrained, tmp_path):
    shutil.copytree(pretrained, tmp_path, dirs_exist_ok=True)


def retrain(run, like):
    shutil.rmtree(run)
    shutil.copytree(like, run)


@pytest.mark.parametrize(
    ("words", "seeds"),
    [
        ("seed=0,1,2 init_from=pre/${seed}", [3]),
        ("init_from=pre/0,pre/1", [2]),
        ("init_from=pre/0,pre/1/checkpoints/best.ckpt seed=0,1", [4]),
        ("init_from=pre/0,pre/1,other/0,other/1", [2, 2]),
        ("init_from=pre/${seed},other/${seed} seed=0,1", [2, 2]),
        ("seed=0,1 +learner.weights=w/${seed}.pt,v/${seed}.pt", [2, 2]),
        ("seed=0,1 +learner.first=${seed} +algorithm.second=[${learner.first}]", [2]),
        ("seed=0,1 +dataset.path=fold${seed} meta_lr=0.1,0.2", [2, 2]),
        ("seed=0,1 +dataset.seed=${seed}", [2]),
        ("+learner.seed=0,1 +algorithm.noise_seed=0,1", [4]),
        ("+learner.random_state=0,1 +learner.seed_length=3,4", [2, 2]),
    ],
)
def test_seeds_are_averaged_and_each_of_the_winners_is_tested(made_up, words, seeds):
    assert (made_up(words), made_up.seeds(), len(made_up.tested)) == (0, [seeds], seeds[0])
    assert made_up.cells()[0].findings == []


def test_a_copy_of_starting_weights_is_no_further_seed(made_up, capsys):
    shutil.copytree("pre/0", "copy")
    assert made_up("init_from=pre/0,copy") == 2
    assert "Give each value or run once" in capsys.readouterr().err


def test_a_lucky_start_does_not_make_its_setting_win_or_survive_a_rung(made_up):
    errors = {"pre/0": 0.0, "pre/1": 9.0, "other/0": 2.0, "other/1": 3.0}
    made_up.error = lambda config, step: errors["/".join(Path(config["init_from"]).parts[-2:])]
    assert made_up(f"init_from={','.join(errors)} prune=halving") == 0
    (cell,) = made_up.cells()
    assert (cell.winner.values, cell.winner.val_score) == ({"init_from": f"{Path('other').resolve()}/*"}, 2.5)
    pruned = [run.config["init_from"] for each in cell.settings for run in each.runs if run.results.status == "pruned"]
    assert sorted(pruned) == [str(Path(run).resolve()) for run in ("pre/0", "pre/1")]


def test_one_pattern_makes_one_setting_even_of_starts_that_differ_in_more_than_their_seed(made_up):
    retrain("pre/1", like="other/1")
    assert (made_up("seed=0,1 init_from=pre/${seed}"), made_up.seeds()) == (0, [[2]])


def test_a_start_counts_with_the_length_of_its_run_and_not_that_in_its_best_checkpoint(made_up):
    """After an extension, the best checkpoints of some seeds date from before it."""
    (run := RunFolder(Path("pre/1"))).write_config(run.read_config() | {"steps": 5})
    assert (made_up("init_from=pre/0,pre/1"), made_up.seeds()) == (0, [[1, 1]])


def test_a_search_never_picks_among_seeds(made_up, capsys):
    search = "sweeper=optuna hydra.sweeper.n_trials=1"
    assert made_up(f"{search} init_from=pre/0,pre/1") == 2
    assert "would pick the luckiest" in capsys.readouterr().err
    assert (made_up(f"{search} +learner.seed=0,1"), made_up.seeds()) == (0, [[2]])


def test_a_second_search_with_another_seed_is_refused_in_the_same_cell_only(made_up, capsys):
    search = "sweeper=optuna hydra.sweeper.n_trials=1"
    assert (made_up(search), made_up(f"{search} seed=1 k_shot=3"), made_up(f"{search} seed=1")) == (0, 0, 2)
    assert "the same search with seed=0" in capsys.readouterr().err


def test_separate_runs_are_seeds_of_one_setting_through_a_chain_of_starts(meta_train):
    common = [*SINUSOID, "engine=loop", "logger=none", "steps=1", "stage=train", "algorithm.test_inner_steps=1"]
    for name, start in {"0": "pre/0", "1": "pre/1", "2": "other/0"}.items():
        assert meta_train(*common, f"init_from={start}", f"hydra.run.dir=second/{name}") == 0
        assert meta_train(*common, f"init_from=second/{name}", f"hydra.run.dir=third/{name}") == 0
    for folder in ("second", "third"):
        (cell,) = group_into_cells(collect_runs([Path(folder)])[0])
        assert [[run.folder.path.name for run in setting.runs] for setting in cell.settings] == [["0", "1"], ["2"]]


@pytest.mark.parametrize("is_resumed", [False, True])
def test_retrained_weights_leave_no_stale_trial(made_up, is_resumed):
    assert made_up(words := "seed=0,1 init_from=pre/${seed}") == 0
    (stale,) = Path("sweep").glob("*seed_1-*")
    retrain("pre/1", like="pre/2")
    assert (made_up.resume() if is_resumed else made_up(words)) == 0
    assert [config["seed"] for config in made_up.trained + made_up.tested] == [1, 1]
    assert (stale.exists(), len(list(Path("sweep").glob("maml-*")))) == (False, 2)
    assert RunFolder(Path("sweep/.stale/1", stale.name)).read_results().test
    assert (made_up.resume(), made_up.trained, made_up.seeds()) == (0, [], [[2]])


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_replaced_file_of_the_learners_weights_leaves_no_stale_trial(made_up, is_resumed):
    for seed in (0, 1):
        Path(f"{seed}.pt").write_text(f"the weights of seed {seed}")
    assert made_up(words := "seed=0,1 +learner.weights=${seed}.pt") == 0
    Path("1.pt").write_text("trained again")
    assert (made_up.resume() if is_resumed else made_up(words)) == 0
    assert ([config["seed"] for config in made_up.trained], made_up.seeds()) == ([1], [[2]])
    assert (made_up.resume(), made_up.trained) == (0, [])


def test_a_search_starts_anew_from_retrained_weights(made_up):
    assert made_up("sweeper=optuna hydra.sweeper.n_trials=2 init_from=pre/0") == 0
    before = set(Path("sweep").glob("maml-*"))
    shutil.move("pre/0", "away")
    assert (made_up.resume(), made_up.trained) == (0, [])
    shutil.copytree("pre/1", "pre/0")
    assert (made_up.resume(), len(made_up.trained), made_up.seeds()) == (0, 2, [[1, 1]])
    assert not before & set(Path("sweep").glob("maml-*"))


def test_moved_weights_change_nothing_even_if_others_take_their_place(made_up):
    assert made_up("seed=0,1 init_from=pre/${seed}") == 0
    shutil.move("pre", "moved")
    assert (made_up.resume(), made_up.trained) == (0, [])
    shutil.move("other", "pre")
    assert made_up("seed=0,1,2 init_from=moved/${seed}") == 0
    assert ([config["seed"] for config in made_up.trained], made_up.seeds()) == ([2], [[3]])
    assert (made_up.resume(), made_up.trained, made_up.seeds()) == (0, [], [[3]])


def test_weights_that_change_during_the_sweep_are_not_taken_for_the_planned_ones(made_up):
    made_up.error = lambda config, step: retrain("pre/1", like="pre/2") or 1.0
    assert made_up("seed=0,1 init_from=pre/${seed}") == 1
    assert [config["seed"] for config in made_up.trained] == [0]
    assert (made_up.resume(), made_up.seeds(), len(made_up.tested)) == (0, [[2]], 2)
