"""Makes the fixtures in b446284/ with that release: runs, sweeps and checkpoints of every kind of data.

    git worktree add /tmp/second-release b446284
    PYTHONPATH=/tmp/second-release:/tmp/second-release/tests:tests/release python tests/release/make_second_fixtures.py

Don't run it with a later version: the fixtures stand for what users have on their disks.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent / "b446284"
WORK = Path("/tmp/fixtures")  # Runs store absolute paths, so they are made in a place that says nothing.
WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay", "kid", "lynx", "mole", "newt", "owl"]

BRIEF = "steps=4 val_every=2 val_tasks=4 test_tasks=6 meta_batch_size=2 log_every=2 figures=none logger=none"
SMALL = f"engine=loop n_query=2 train_n_query=2 {BRIEF}"
SINUSOID = f"dataset=sinusoid learner.hidden=[8,8] n_query=10 engine=loop {BRIEF}"
# Each run's command, and the support set and the queries that it predicts from.
RUNS = {
    "images": (f"dataset=folder dataset.path=photos learner.width=4 {SMALL} val_tasks=20", "support query"),
    "encoded": (
        f"dataset=folder dataset.path=photos encoder=fixtures/resnet algorithm=protonet {SMALL}",
        "support query",
    ),
    "classes": (f"dataset=table dataset.path=kinds.csv algorithm=protonet {SMALL}", "kinds-1.csv kinds-2.csv"),
    "groups": (
        f"dataset=table dataset.path=shops.csv dataset.target=sales dataset.group=shop k_shot=3 {SMALL}",
        "shops-1.csv shops-2.csv",
    ),
    "arrays": (f"dataset=arrays dataset.path=waves.npz algorithm=protonet {SMALL}", "waves-1.npz waves-2.npz"),
    "texts": (f"dataset=text dataset.path=texts.csv encoder=fixtures/bert {SMALL}", "texts-1.csv texts-2.csv"),
    "warm": (f"dataset=folder dataset.path=photos learner.width=4 algorithm=anil init_from=images {SMALL}", ""),
    "glyphs": (f"algorithm=lstm algorithm.inner_steps=2 learner.width=4 {SMALL}", ""),
    "navigation": (f"dataset=navigation dataset.horizon=10 k_shot=3 {SMALL}", ""),
    "pre/0": (f"{SINUSOID} seed=0", ""),
    "pre/1": (f"{SINUSOID} seed=1", ""),
}
SWEEPS = {
    "grid": f"-m {SINUSOID} algorithm.inner_lr=0.001,0.004 seed=0,1",
    "halved": f"-m {SINUSOID} algorithm.inner_lr=0.001,0.004 prune=halving",
    "extended": f"-m {SINUSOID} algorithm.inner_lr=0.001,0.004",
    "warm_seeds": f"-m {SINUSOID} seed=0,1 init_from=pre/${{seed}}",
    "search": f"{SINUSOID} sweeper=optuna hydra.sweeper.n_trials=2 algorithm.inner_lr=interval(0.001,0.004)",
    "tests": "-m stage=test checkpoint=pre/0 k_shot=3,7",
}


def write_inputs():
    """All but the pictures are stored with the runs, because a library's generator may change."""
    from own_tables import blobs, shops, waves, write_table

    Path("inputs").mkdir()
    texts = {
        "text": [f"{word} {word} {WORDS[(place + n) % 15]} {n}" for place, word in enumerate(WORDS) for n in range(6)],
        "label": [word for word in WORDS for _ in range(6)],
    }
    for name, columns, each in (("kinds", blobs(), 8), ("shops", shops(15, 8), 8), ("texts", texts, 6)):
        write_table(Path(f"inputs/{name}.csv"), columns)
        for half in (1, 2):
            part = {key: values[half - 1 : 3 * each : 2] for key, values in columns.items()}
            write_table(Path(f"inputs/{name}-{half}.csv"), part)
    x, y = waves()
    np.savez("inputs/waves.npz", x=x, y=y)
    for half in (1, 2):
        np.savez(f"inputs/waves-{half}.npz", x=x[half - 1 : 24 : 2], y=y[half - 1 : 24 : 2])


def write_models():
    """Two tiny models, as the cache of the Hugging Face hub holds them after a download."""
    from tiny_models import save_bert, save_image_model

    for name, save in (("bert", lambda folder: save_bert(folder, words=WORDS)), ("resnet", save_image_model)):
        folder, commit = Path(f"inputs/hub/models--fixtures--{name}"), "1" * 40
        save(folder / "snapshots" / commit)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(commit)


def train_under_own_trainer():
    import pytorch_lightning as pl

    from meta_exp import Shape
    from meta_exp.algorithms import MAML
    from meta_exp.data import Sinusoid
    from meta_exp.learners import MLP
    from meta_exp.training import EpisodeDataModule, MetaLearner

    trainer = pl.Trainer(max_steps=2, logger=False, enable_checkpointing=False)
    module = MetaLearner(MAML(MLP((1,), 1, hidden=[8, 8]), inner_lr=0.003), engine="loop")
    trainer.fit(module, EpisodeDataModule(Sinusoid(), Shape(None, 5, 5), val_tasks=2))
    trainer.save_checkpoint("own-trainer.ckpt")


def predict(*words):
    from meta_exp import predict

    sys.argv = ["meta-predict", *words]
    predict.main()


def main():
    WORK.mkdir()
    os.chdir(WORK)
    os.environ.update(META_EXP_CACHE=str(WORK / "cache"), HF_HUB_CACHE=str(WORK / "hub"), HF_HUB_OFFLINE="1")
    import make_fixtures as first
    from processes import forked, in_new_process

    def meta_train(command):
        code, output = forked(*command.split(), cwd=WORK)
        assert code == 0, output

    first.write_inputs()
    write_inputs()
    write_models()
    shutil.copytree("inputs", "stored")
    shutil.copytree("inputs", ".", dirs_exist_ok=True)
    for name, (command, _) in RUNS.items():
        meta_train(f"{command} hydra.run.dir={name}")
    for name, command in SWEEPS.items():
        meta_train(f"{command} hydra.sweep.dir={name}")
    meta_train("resume=extended steps=6")
    in_new_process(train_under_own_trainer)
    shutil.copy("own-trainer.ckpt", "stored")
    for folder in (*RUNS, *SWEEPS):
        ignored = shutil.ignore_patterns(".lock", "multirun.yaml", "report.html")  # The page holds 5 MB of Plotly.
        shutil.copytree(folder, Path("stored", folder), ignore=ignored)
    shutil.make_archive(str(HERE / "stored"), "zip", "stored")

    expected = {name: first.outcomes(name) for name in SWEEPS}
    for name, (_, files) in RUNS.items():
        expected[name] = {"stored": first.outcome(name)}
        if files:
            support, query = files.split()
            in_new_process(predict, f"checkpoint={name}", f"support={support}", f"query={query}", f"out={name}.out.csv")
            expected[name]["predicted"] = first.read_table(f"{name}.out.csv")
        meta_train(f"resume={name} steps=6")
        expected[name]["resumed"] = first.outcome(name)
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
