"""Reinforcement learning through `meta-train` and `meta-report`."""

from pathlib import Path

import pytest
import torch
from toys import read_results

from meta_exp.config.compose import CONF
from meta_exp.report import cli

pytestmark = pytest.mark.slow
TINY = ["dataset=navigation", "logger=none", "dataset.horizon=10", "learner.hidden=[16]", "meta_batch_size=4"]
TINY += ["val_tasks=2", "test_tasks=4", "val_every=2"]
TINIER = [*TINY, "dataset.horizon=3", "learner.hidden=[4]", "meta_batch_size=1"]
TINIER += ["figures=none"]
METHODS = {"maml": "MAML", "fomaml": "FOMAML", "finetune": "Pretrained", "random": "Untrained", "oracle": "Oracle"}


def weights(folder):
    return torch.load(f"{folder}/checkpoints/last.ckpt", weights_only=True)["state_dict"]


def test_maml_learns_to_adapt_and_draws_its_paths(meta_train):
    arguments = [*TINY, "meta_batch_size=8", "test_tasks=20", "val_every=100"]
    assert meta_train(*arguments, "steps=15", "hydra.run.dir=maml") == 0
    assert meta_train(*arguments, "steps=0", "figures=none", "hydra.run.dir=untrained") == 0
    trained, untrained = (read_results(name)["test"] for name in ("maml", "untrained"))
    assert trained["per_step"][1] > max(trained["per_step"][0], untrained["per_step"][1]) + 0.5
    assert all(len(trained[key]) == 4 for key in ("per_step", "per_step_ci95"))
    assert {file.name for file in Path("maml/figures").glob("*.png")} == {"curves.png", "paths.png"}


def test_all_methods_meet_the_same_tasks_and_share_a_report(meta_train):
    for seed, (name, target) in enumerate(METHODS.items()):
        steps = f"steps={int(name != 'random')}"
        assert meta_train(*TINIER, f"algorithm={name}", steps, f"seed={seed}", f"hydra.run.dir=runs/{name}") == 0
        assert f"meta_exp.rl.methods.{target}\n" in Path(f"runs/{name}/config.yaml").read_text()
    results = [read_results(f"runs/{name}") for name in METHODS]
    assert [len(each["test"]["per_step"]) for each in results] == [4, 4, 4, 4, 1]
    assert len({each["test"]["episodes"] for each in results}) == 1
    assert results[0]["test"]["episodes"] != results[0]["val"]["episodes"]

    cli.main(["runs", "--out", "report.html"])
    page = Path("report.html").read_text()
    assert "-3.23" in page
    assert all(f"{each['test']['mean']:.2f}" in page for each in results)


def test_a_continued_run_is_the_unbroken_one_and_its_checkpoint_tests_alike(meta_train):
    arguments = [*TINIER, "schedule=constant"]
    assert meta_train(*arguments, "steps=4", "hydra.run.dir=unbroken") == 0
    assert meta_train(*arguments, "steps=2", "stage=train", "hydra.run.dir=run") == 0
    assert not torch.equal(*(weights(name)["learner.module.log_std"] for name in ("run", "unbroken")))
    assert meta_train("resume=run", "steps=4", "stage=all") == 0
    torch.testing.assert_close(weights("run"), weights("unbroken"), rtol=0, atol=0)
    assert meta_train("stage=test", "checkpoint=run/checkpoints/best.ckpt", "hydra.run.dir=test") == 0
    assert read_results("test")["test"] == read_results("run")["test"] == read_results("unbroken")["test"]


def test_a_policy_that_blows_up_fails_the_run(meta_train):
    assert meta_train(*TINY, "algorithm.inner_lr=1e30", "hydra.run.dir=run") == 1
    assert read_results("run")["error"].startswith("Diverged")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("n_way=5", "these tasks have no classes"),
        ("train_n_way=5", "these tasks have no classes"),
        ("optimizer=adam", "takes optimizer=trpo"),
        ("grad_clip=1", "takes grad_clip=null"),
        ("query_norm=support", "query_norm=support doesn't apply"),
        ("engine=compile", "engine=compile doesn't apply"),
        ("chunk_size=2", "chunk_size=2 doesn't apply"),
        ("algorithm=random steps=5", "isn't trained"),
        ("algorithm=finetune train_k_shot=3", "Set train_n_query"),
        ("algorithm=oracle adapt_layers=[log_std]", "doesn't adapt"),
        ("algorithm=oracle algorithm.inner_lr=1", "has no key algorithm.inner_lr"),
        ("algorithm.inner_lr_scales=[]", "algorithm.inner_lr_scales"),
        ("algorithm.discount=2", "algorithm.discount=2"),
        ("k_shot=5000", "count trajectories"),
        ("meta_batch_size=100000", "the limit is"),
        ("learner=mlp learner.norm=true", "batch norm"),
        ("learner=mlp +learner.n_outputs=3", "needs 2 means"),
        ("dataset=sinusoid optimizer=trpo", "is for reinforcement learning"),
        ("dataset=sinusoid algorithm=random", "is for reinforcement learning"),
        *[
            (f"algorithm={file.stem}", "but dataset=navigation is reinforcement learning")
            for file in sorted((CONF / "algorithm").glob("*.yaml"))
            if file.stem not in METHODS
        ],
    ],
)
def test_what_means_nothing_here_is_refused(meta_train, capsys, arguments, expected):
    dataset = [] if "dataset=" in arguments else ["dataset=navigation"]
    assert meta_train(*dataset, *arguments.split(), "hydra.run.dir=run") == 2
    assert expected in capsys.readouterr().err
    assert not Path("run").exists()
