"""`learner=transformer`: its gradients, its first features, and checkpoints without the frozen weights."""

import random
import shutil
from pathlib import Path

import pytest
import tiny_models
import torch
from toys import read_results

import meta_exp
from meta_exp.algorithms import FOMAML, MAML
from meta_exp.base.errors import UsageError
from meta_exp.core.episode import Episode, Examples
from meta_exp.data.encoders.encoder import Encoder, tokenise
from meta_exp.learners import Transformer
from meta_exp.runs.checkpoint import Checkpoint

pytestmark = pytest.mark.slow

TEXTS = ["a long sentence that comes first", "", "hi", "café 42"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return tiny_models.save_bert(tmp_path_factory.mktemp("bert"))


@pytest.mark.parametrize("kind", ["bert", "gpt2", "sentence"])
def test_its_first_features_are_the_encoders(kind, bert, tmp_path):
    name = {
        "bert": lambda: bert,
        "gpt2": lambda: tiny_models.save_gpt2(tmp_path),
        "sentence": lambda: tiny_models.save_sentence_transformer(tmp_path, bert),
    }[kind]()
    learner = Transformer(2, name, feature_norm=1.0)
    learner.head = torch.nn.Identity()
    for texts in (TEXTS * 5, [*TEXTS, "words without an end " * 9]):
        torch.testing.assert_close(learner(tokenise(name, texts)), Encoder(name, "text")(texts))


def test_the_meta_gradient_is_the_slope_of_the_loss_and_first_order_drops_a_part(bert):
    learner = Transformer(2, bert, lora_rank=2).double()
    weights = [weight for weight in learner.parameters() if weight.requires_grad]
    for weight in weights:
        torch.nn.init.normal_(weight, std=0.1)
    y = torch.arange(2)
    episode = Episode(Examples(tokenise(bert, TEXTS[:2]), y), Examples(tokenise(bert, TEXTS[2:]), y), y)
    maml, fomaml = (method(learner, inner_lr=0.1, inner_steps=2) for method in (MAML, FOMAML))
    adapted = maml.adapt(episode.support).params
    assert len(adapted) == 2 * 6 + 2
    assert not any(torch.equal(weight, learner.get_parameter(name)) for name, weight in adapted.items())

    start = torch.nn.utils.parameters_to_vector(weights).detach()
    direction = torch.randn_like(start)
    second, first = (
        torch.nn.utils.parameters_to_vector(torch.autograd.grad(method.meta_loss(episode)[0], weights)) @ direction
        for method in (maml, fomaml)
    )

    def loss_at(step):
        torch.nn.utils.vector_to_parameters(start + step * direction, weights)
        return maml.meta_loss(episode)[0].item()

    assert second.item() == pytest.approx((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, rel=1e-6)
    assert first.item() != pytest.approx(second.item(), rel=0.01)


def test_a_run_resumes_tests_and_loads_from_checkpoints_without_frozen_weights(meta_train, bert, monkeypatch):
    shutil.copytree(bert, "my model")
    draw = random.Random(0)
    rows = [f"{label * 2} {draw.randrange(10**4)},{label}" for label in "abcdefghijkl" for _ in range(4)]
    Path("texts.csv").write_text("\n".join(["text,label", *rows]))
    command = ["dataset=text", "dataset.path=texts.csv", "learner=transformer", "learner.name=my model", "logger=none"]
    command += ["n_way=2", "train_n_way=2", "n_query=1", "val_tasks=2", "test_tasks=2", "figures=none"]
    assert meta_train(*command, "schedule=constant", "steps=1", "stage=train", "hydra.run.dir=run") == 0
    assert meta_train("resume=run", "steps=2", "stage=all") == 0
    assert meta_train("stage=test", "checkpoint=run", "hydra.run.dir=again") == 0
    assert read_results("again")["test"] == read_results("run")["test"]
    assert read_results("run")["audit"]["finite_differences"] == "agree"
    with pytest.raises(UsageError, match="depends on the values of a tensor"):
        meta_exp.run([*command, "engine=compile"])

    run = Path("run").resolve()
    for file in (run / "checkpoints/best.ckpt", run / "checkpoints/last.ckpt"):
        stored = Checkpoint.load(file).state_dict
        assert {".lora_" in name for name in stored if ".body." in name} == {True}
    monkeypatch.chdir(run)
    loaded = dict(meta_exp.load(file).algorithm.named_parameters())
    tokens, y = tokenise(bert, TEXTS), torch.tensor([0, 1, 0, 1])
    assert meta_exp.adapt(meta_exp.load(file).algorithm, tokens, y)(tokens).shape == (4, 2)
    changes = [name for name in stored if "lora_B" in name]
    assert changes and all(stored[name].any() and torch.equal(loaded[name], stored[name]) for name in changes)

    tiny_models.save_bert(run.parent / "my model", seed=1)
    with pytest.raises(UsageError, match="has changed since"):
        meta_exp.load(run)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["dataset=glyphs"], "reads texts, and dataset=glyphs"),
        (["dataset=text", "dataset.path=texts.csv", "dataset.tokenizer=other"], "only its own model's tokens"),
    ],
)
def test_other_inputs_are_refused(overrides, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=expected):
        meta_exp.run(["learner=transformer", "logger=none", *overrides])


def test_an_exported_program_takes_other_texts(bert):
    learner, axes = Transformer(2, bert).eval(), dict.fromkeys((0, 1), torch.export.Dim.AUTO)
    torch.nn.init.normal_(learner.head.weight)
    x, other = tokenise(bert, TEXTS), tokenise(bert, TEXTS[1:])
    program = torch.export.export(learner, (x,), dynamic_shapes=(dict.fromkeys(x, axes),))
    torch.testing.assert_close(program.module()(other), learner(other))
