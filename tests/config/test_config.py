"""Configs compose as documented, and bad ones are refused by name."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from meta_exp.base.errors import UsageError
from meta_exp.config import PACKAGE
from meta_exp.config.build import refuse_foreign_code
from meta_exp.config.compose import composer, resolve
from meta_exp.config.settings import check_settings
from meta_exp.evaluation.selection import flatten

pytestmark = pytest.mark.slow


def compose(*overrides):
    with composer() as configs:
        return resolve(configs.compose(overrides))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("stepz=3", "Did you mean steps?"),
        ("+stepz=3", "Did you mean steps?"),
        ("algorithm.inner_lrr=1", "Did you mean algorithm.inner_lr?"),
        ("+algorithm.momentum=1", "has no key algorithm.momentum"),
        ("algorithm=lstm algorithm.inner_lr=1", "algorithm=lstm has no key algorithm.inner_lr"),
        ("algorithm=mammal", "fomaml"),
        ("steps=-1", "steps=-1: must be greater than or equal to 0"),
        ("k_shot=many", "k_shot='many': must be a valid integer"),
        ("query_norm=both", "'batch' or 'support'"),
        ("algorithm.inner_lr=-1", "algorithm.inner_lr=-1: must be greater than 0"),
        ("algorithm.inner_steps=1.5", "algorithm.inner_steps=1.5"),
        ("algorithm.inner_steps=10000", "the limit in training is 1,000"),
        ("dataset=folder dataset.path=unread dataset.image_size=1024", "the limit on a CPU is 25,000,000"),
        ("logger.project=team/few-shot", "W&B allows up to 128 characters, and none of /"),
        (f"logger.tags=[{'x' * 65}]", "has 65"),
        ("n_way=26", "the val split has 25 classes"),
        ("k_shot=39", "The largest has 40"),
        ("train_n_way=10", "must be equal"),
        ("dataset=sinusoid ways=5way", "n_way: these tasks have no classes"),
        ("dataset=sinusoid learner=conv4", "learner=mlp"),
        ("dataset=sinusoid +learner.n_outputs=3", "these tasks need [100, 1]"),
        ("learner._target_=no.Such", "can't be imported"),
        ("adapt_layers=[tail]", "The layers are: block1"),
        ("device=gpu", "no CUDA GPU"),
        ("device=ddp meta_batch_size=1", "can't be divided among 2"),
        ("stage=test", "needs checkpoint="),
        ("stage=test checkpoint=nothing.ckpt", "isn't a file"),
        ("logger.name=Kid's(2)", "Quote a value"),
        ("seed=0,1", "multirun"),
        ("logger._target_=my.Logger", "needs logger=custom"),
        ("logger=null", "Use logger=none"),
        ("algorithm=protonet adapt_layers=[block4]", "never adapts the learner's body"),
        ("learner.width=1000000000000000", "Out of memory"),
        ("choices.dataset=omniglot", "the run fills this key in"),
        ("hydra.sweep.dir=elsewhere", "is for a sweep"),
        ("prune=halving", "is for a sweep"),
        ("trust=true", "read by stage=test only"),
        ("compare=[colour]", "compare: the config has no key colour"),
    ],
)
def test_bad_input_is_refused_briefly_and_leaves_nothing(meta_train, capsys, arguments, expected):
    assert meta_train(*arguments.split(), "hydra.run.dir=run") == 2
    error = capsys.readouterr().err
    assert expected in error
    assert len(error.splitlines()) <= 6
    assert "Error executing job" not in error
    assert not Path("run").exists()


def test_presets_beat_the_data_set_and_the_command_line_beats_recipes():
    assert compose("dataset=sinusoid")["k_shot"] == 5
    config = compose("dataset=omniglot", "ways=20way", "shots=5shot", "meta_lr=0.5")
    assert [config[key] for key in ("train_n_way", "k_shot", "n_query", "meta_lr")] == [20, 5, 5, 0.5]
    assert compose("algorithm=fomaml", "dataset=omniglot")["algorithm"]["test_inner_steps"] == 3


def test_a_users_config_may_not_hide_behind_a_built_in_name(meta_train, capsys):
    Path("mine/algorithm").mkdir(parents=True)
    Path("mine/algorithm/maml.yaml").write_text("inner_lr: 1")
    assert meta_train("--config-dir", "mine") == 2
    assert "Rename it" in capsys.readouterr().err


@pytest.mark.parametrize("value", [{"_target_": "os.mkdir"}, {"_target_": "meta_exp.runs.folder.Path"}])
def test_a_checkpoint_names_only_built_in_components(value):
    refuse_foreign_code(compose(), "file")
    with pytest.raises(UsageError, match="trust=true"):
        refuse_foreign_code({"learner": {"hidden": [value]}}, "file")


def test_a_pickle_is_never_run(meta_train, capsys):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save(Payload(), "bad.ckpt")
    assert meta_train("stage=test", "checkpoint=bad.ckpt") == 2
    assert "isn't a meta_exp checkpoint" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_the_script_gives_help_without_importing_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", PACKAGE / "train.py", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "omniglot" in done.stdout
    assert " torch\n" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [
        (["-m", "meta_exp.train", "--help"], ""),
        (["-m", "meta_exp.train", "--help"], "1"),
        (["-m", "meta_exp.predict", "--help"], ""),
        (["-m", "meta_exp.report.cli", "--help"], ""),
        (
            ["-c", "from meta_exp.base.logs import log, log_to_terminal; log_to_terminal(); log.info('a run goes on')"],
            "",
        ),
    ],
)
def test_output_into_a_closed_pipe_is_dropped_quietly(arguments, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with os.fdopen(writing, "wb") as pipe:
        done = subprocess.run([sys.executable, *arguments], stdout=pipe, stderr=subprocess.PIPE, env=environment)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("words", "key", "expected"),
    [
        (["optimizer._target_=torch.optim.RMSprop", "optimizer.alpha=0.5"], "optimizer.alpha", 0.5),
        (["callbacks.mine._target_=my.Callback"], "callbacks.mine._target_", "my.Callback"),
        (
            ["debug=profiler", "trainer.profiler=advanced", "trainer.max_time='00:00:01:00'"],
            "trainer.max_time",
            "00:00:01:00",
        ),
        (["learner=custom", "learner._target_=my.Net", "learner.depth=3"], "learner.depth", 3),
        (["logger.name=Kid's run (2)"], "logger.name", "Kid's run (2)"),
    ],
)
def test_a_hint_works_as_printed(words, key, expected):
    with pytest.raises(UsageError) as refusal:
        compose(*words)
    mended = shlex.split(re.split("Write |twice: ", str(refusal.value))[1])
    config = compose(*words[: -len(mended)], *mended)
    check_settings(config)
    assert flatten(config)[key] == expected
