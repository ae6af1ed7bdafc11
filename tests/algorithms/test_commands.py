"""The methods from the command line."""

from pathlib import Path

import pytest
from torch.testing import assert_close
from toys import GLYPHS, SINUSOID, last_weights, read_results

import meta_exp
from meta_exp.config.compose import CONF

pytestmark = pytest.mark.slow
RUN = ["logger=none", "engine=loop", "hydra.run.dir=run"]
BRIEF = ["steps=1", "val_tasks=1", "test_tasks=2", "meta_batch_size=1"]
METHODS = sorted(file.stem for file in (CONF / "algorithm").glob("*.yaml"))


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"maml", "fomaml", "lstm", "random"}))
def test_each_recipe_trains_and_its_checkpoint_loads(meta_train, method):
    data = SINUSOID if method == "oracle" else GLYPHS + ["algorithm.inner_steps=2"] * (method == "tim")
    assert meta_train(f"algorithm={method}", *data, *BRIEF, *RUN) == 0
    assert read_results("run")["test"]["diverged"] == 0
    assert_close(meta_exp.load("run").algorithm.state_dict(), last_weights("run"), rtol=0, atol=0)


def test_a_zero_head_trains_on_wide_episodes_and_is_tested_on_any(meta_train):
    assert meta_train("algorithm=anil", "algorithm.zero_head=true", "train_n_way=8", *GLYPHS, *BRIEF, *RUN) == 0
    assert meta_train("stage=test", "checkpoint=run", "n_way=4", "hydra.run.dir=again") == 0
    assert [read_results(folder)["test"]["per_step"][0] for folder in ("run", "again")] == pytest.approx([1 / 5, 1 / 4])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("algorithm=protonet dataset=sinusoid", "is for classification, but dataset=sinusoid is regression"),
        ("algorithm=matching dataset=sinusoid", "is for classification"),
        ("algorithm=nearest_neighbor dataset=sinusoid", "is for classification"),
        ("algorithm=proto_maml dataset=sinusoid", "is for classification"),
        ("algorithm=oracle", "dataset=glyphs is classification"),
        ("algorithm=matching algorithm.context_steps=2", "without algorithm.full_context=true"),
        ("algorithm=anil adapt_layers=[block4]", "adapt_layers"),
        ("algorithm=anil adapt_layers=[head.weight]", "adapts the whole head"),
        ("algorithm=anil train_n_way=8", "algorithm.zero_head=true"),
        ("algorithm=boil adapt_layers=[head]", "adapts only the learner's body"),
        ("algorithm=finetune adapt_layers=[block4]", "the head must adapt"),
        ("algorithm=maml_pp adapt_layers=[block4.norm]", "nothing else is left"),
        ("dataset=sinusoid learner=resnet12", "resnet12 takes images"),
    ],
)
def test_a_pairing_that_makes_no_sense_is_refused_with_the_reason(meta_train, capsys, arguments, expected):
    assert meta_train(*arguments.split(), *RUN) == 2
    assert expected in capsys.readouterr().err
    assert not Path("run").exists()
