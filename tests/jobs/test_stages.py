"""`pretrain=EXPERIMENT` is the same as training that experiment by hand and naming it with `init_from`."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from processes import forked
from toys import GLYPHS, SINUSOID, last_weights, read_results

from meta_exp.base.errors import UsageError
from meta_exp.config.compose import composer, resolve
from meta_exp.config.nested import differing_keys
from meta_exp.config.stages import first_stage_of
from meta_exp.jobs.stages import first_stage_folder, with_winner
from meta_exp.runs.checkpoint import Checkpoint
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results, Scores

EXPERIMENTS = {
    "classifier": "defaults: [{override /algorithm: nearest_neighbor}]\nlearner: {width: 4}\ntrain_n_way: 8\n"
    "steps: 3\nval_every: 3\nval_tasks: 2",
    "waves": "defaults: [{override /dataset: sinusoid}, {override /algorithm: finetune}]\nsteps: 6\nval_every: 2\n"
    "val_tasks: 2\nmeta_batch_size: 2",
    "both": "defaults: [{override /dataset: omniglot}]\npretrain: cifar_fs_best\nfirst_stage: {steps: 7}\n"
    "learner: {widths: [8, 8]}",
}
QUICK = ["--config-dir", "mine", "logger=none", "engine=loop"]


@pytest.fixture(autouse=True)
def config_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("mine/experiment").mkdir(parents=True)
    for name, text in EXPERIMENTS.items():
        Path(f"mine/experiment/{name}.yaml").write_text(f"# @package _global_\n{text}")
    with composer(config_dir="mine") as configs:
        yield lambda command: resolve(configs.compose(command.split()))


def test_the_first_stage_is_its_experiment_and_gives_the_run_its_data_and_network(config_of):
    alone = config_of("experiment=cifar_fs_best stage=train figures=none seed=3 device=cpu data_dir=d logger=none")
    run = config_of(
        "algorithm=maml pretrain=cifar_fs_best shots=5shot steps=9 seed=3 device=cpu data_dir=d logger=none"
    )
    assert differing_keys(first_stage_of(run), alone) == ["test_tasks"]
    plain = config_of("algorithm=maml dataset=cifar_fs learner=unit_conv shots=5shot")
    assert (run["learner"], run["dataset"], run["meta_lr"]) == (alone["learner"], plain["dataset"], plain["meta_lr"])


def test_each_stage_has_the_feature_length_that_its_own_method_needs(config_of):
    def lengths(command):
        run = config_of(f"pretrain=mini_imagenet_best {command}")
        return [config["learner"]["feature_norm"] for config in (first_stage_of(run), run)]

    assert lengths("algorithm=lstm") == [
        6,
        config_of("algorithm=lstm dataset=mini_imagenet")["learner"]["feature_norm"],
    ]
    assert lengths("algorithm=lstm learner.feature_norm=3 first_stage.learner.feature_norm=2") == [2, 3]


def test_the_users_data_and_network_hold_for_both_stages(config_of):
    run = config_of("experiment=both first_stage.meta_lr=0.5")
    first = first_stage_of(run)
    assert [(each["choices"]["dataset"], each["learner"]["widths"]) for each in (run, first)] == [
        ("omniglot", [8, 8])
    ] * 2
    assert (first["steps"], first["meta_lr"], run["meta_lr"] != 0.5) == (7, 0.5, True)
    assert first_stage_of(config_of("pretrain=cifar_fs_best learner.widths=[2]"))["learner"]["widths"] == [2]


def test_trials_share_a_first_stage_unless_it_differs(config_of):
    Path("sweep.json").touch()
    same = ["", "algorithm=protonet shots=5shot meta_lr=0.1 test_tasks=7 device=cpu engine=loop"]
    other = ["seed=1", "learner.width=8", "first_stage.steps=4"]
    folders = [first_stage_folder(config_of(f"pretrain=classifier {w}"), RunFolder(Path("t"))) for w in same + other]
    assert folders[0] == folders[1]
    assert len(set(folders)) == 4
    engines = [config_of(f"pretrain=classifier engine=loop {word}") for word in ("", "first_stage.engine=vmap")]
    assert [first_stage_of(config)["engine"] for config in engines] == ["loop", "vmap"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pretrain=missing", "isn't an experiment"),
        ("pretrain=both", "starts from other weights itself"),
        ("pretrain=waves init_from=mine", "pretrain and init_from"),
        ("pretrain=waves first_stage.seed=1", "Set seed instead"),
        ("pretrain=waves pretrain.steps=1", "Write first_stage.steps"),
        ("pretrain=waves first_stage.val_every=0", "pretrain=waves: val_every=0"),
        ("pretrain=waves algorithm=protonet", "algorithm=protonet is for classification"),
        ("first_stage.steps=1", "needs pretrain"),
    ],
)
def test_a_mistake_in_either_stage_is_refused_before_the_first(meta_train, capsys, words, message):
    assert meta_train(*QUICK, *words.split(), "hydra.run.dir=run") == 2
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


@pytest.mark.slow
def test_both_stages_in_one_command(meta_train):
    second = [*QUICK, *GLYPHS, "algorithm=protonet", "train_n_way=5", "seed=1"]
    assert meta_train(*second, "pretrain=classifier", "hydra.run.dir=run") == 0
    by_hand = ["experiment=classifier", "seed=1", "stage=train", "figures=none", "hydra.run.dir=first"]
    assert meta_train(*QUICK, *by_hand) == 0
    assert meta_train(*second, "init_from=first", "hydra.run.dir=second") == 0
    torch.testing.assert_close(last_weights("run"), last_weights("second"), rtol=0, atol=0)

    first, results = read_results("run/.pretrain"), read_results("run")
    assert (first["status"], first["test"], results["test"]) == ("finished", None, read_results("second")["test"])
    assert 0 < first["train_seconds"] == results["pretrain_seconds"] < results["train_seconds"]
    assert RunFolder(Path("run")).read_metrics()[0]["seconds"] > first["train_seconds"] - 1e-3
    assert read_results("second")["pretrain_seconds"] == read_results("first")["train_seconds"]
    (ancestor,), start = Checkpoint.load(Path("run")).ancestors, Checkpoint.load(Path("first"))
    assert (ancestor.weights, ancestor.data.splits) == (start.digest, start.description.splits)


@pytest.mark.slow
def test_a_run_that_is_stopped_in_its_first_stage_resumes(meta_train, monkeypatch):
    run = [*QUICK, *SINUSOID, "pretrain=waves", "dataset._target_=toys.Signalling"]
    assert meta_train(*run, "hydra.run.dir=unbroken") == 0
    for name, value in {"SIGNAL": "SIGTERM", "DRAW": "5", "MARK": "mark"}.items():
        monkeypatch.setenv(f"TOY_{name}", value)
    assert meta_train(*run, "hydra.run.dir=run") == 130
    assert 0 < read_results("run/.pretrain")["steps_done"] < 6
    shutil.copytree("run/.pretrain", "emptied/.pretrain")  # as `rm -r run/*` leaves it
    assert meta_train(*run, "hydra.run.dir=emptied") == 2
    Path("mine/experiment/waves.yaml").unlink()  # The run has stored its first stage.
    assert meta_train("resume=run") == 0
    torch.testing.assert_close(last_weights("run"), last_weights("unbroken"), rtol=0, atol=0)


@pytest.mark.slow
def test_a_sweep_trains_each_seeds_first_stage_once_and_waits_for_it_without_a_core():
    words = [*QUICK, *SINUSOID, "pretrain=waves", "algorithm.test_inner_steps=1", "stage=train", "parallel=2"]
    code, output = forked("-m", *words, "seed=0,1", "k_shot=2,3", "hydra.sweep.dir=sweep", cwd=Path.cwd())
    assert code == 0, output
    assert re.findall(r"Starting .*seed=(\d)", output)[:2] == ["0", "1"]
    stages = {read_results(path)["seed"]: path for path in Path("sweep/.pretrain").iterdir()}
    assert [(path / "train.log").read_text().count("engine=loop") for path in stages.values()] == [1, 1]
    for trial in (trials := list(Path("sweep").glob("maml-*"))):
        start = Checkpoint.load(stages[read_results(trial)["seed"]])
        assert [each.weights for each in Checkpoint.load(trial).ancestors] == [start.digest]
    assert len(trials) == 4


def test_cfg_and_explain_show_the_first_stages_network(meta_train, capsys):
    for flags in (["--cfg", "job", "--package", "learner"], ["--explain", "learner.width"]):
        assert meta_train(*QUICK, "pretrain=classifier", *flags) == 0
        assert re.search(r"width: 4\n|pretrain=classifier +4\n", capsys.readouterr().out)


def test_a_sweep_stands_for_its_winner_of_the_same_seed_and_problem(config_of):
    base = config_of("init_from=sweep")
    scores = {(1, 0.1): (0.9, 0.5), (1, 0.2): (0.7, 0.8), (5, 0.1): (0.9, 0.9), (5, 0.2): (0.1, 0.1)}
    for (k_shot, rate), by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            folder = RunFolder(Path(f"sweep/{k_shot}-{rate}-{seed}"))
            folder.write_config(base | {"init_from": None, "k_shot": k_shot, "meta_lr": rate, "seed": seed})
            folder.write_results(Results(status="finished", val=Scores(mean=score)))
    Path("sweep/sweep.json").write_text('{"format": 2, "plans": []}')

    def start(**keys):
        return Path(with_winner(base | keys)["init_from"]).name

    assert [start(), start(seed=1), start(k_shot=5)] == ["1-0.2-0", "1-0.2-1", "5-0.1-0"]
    for keys, message in (({"seed": 2}, "has seed=0,1"), ({"k_shot": 3}, "a winner for each of: k_shot=1; k_shot=5")):
        with pytest.raises(UsageError, match=message):
            start(**keys)
    folder.write_results(Results(status="interrupted"))
    with pytest.raises(UsageError, match="unfinished trials"):
        start()
