"""The reference is complete, and its examples, the notebook and the methods of "Adding a method" all run."""

import doctest
import inspect
import json
import logging
import pkgutil
import re
import runpy
import shlex
import shutil
import tomllib
from functools import partial
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import polars
import pytest
import pytorch_lightning as pl
import tiny_models
import torch
import yaml
from pictures import class_folders, save
from torch import nn
from toys import GLYPHS, SINUSOID, TINY, read_results

import meta_exp
from meta_exp import Shape, UsageError
from meta_exp.algorithms import MAML, ProtoNet
from meta_exp.core.algorithm import GradientBased
from meta_exp.core.inner_loop import UpdateRule
from meta_exp.data import Glyphs, Sinusoid
from meta_exp.data.benchmarks import cifar_fs, omniglot
from meta_exp.learners import MLP, Conv4
from meta_exp.rl.navigation import Navigation
from meta_exp.runs.folder import RunFolder

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "docs/tools/reference_pages.py"))
MEMBERS = REFERENCE["MEMBERS"]
PUBLIC = {name: pkgutil.resolve_name(name) for name in MEMBERS}
GUIDE = (ROOT / "docs" / "adding-a-method.md").read_text(encoding="utf-8")
GUIDE_FILES = dict(re.findall(r"`(examples/\S+)`:\n\n```\w+\n(.*?)```", GUIDE, re.DOTALL))
EXAMPLE = re.compile(r"Examples:\n +>>> ")
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def with_members(name):
    return [PUBLIC[name], *(getattr(PUBLIC[name], member) for member in MEMBERS[name])]


def described_arguments(function):
    return re.findall(r"^    \**(\w+)(?: \(.*\))?: ", inspect.cleandoc(function.__doc__), re.MULTILINE)


def test_the_reference_is_what_the_docstrings_give():
    written = {page: page.read_text(encoding="utf-8") for page in REFERENCE["FOLDER"].glob("*.md")}
    assert written == REFERENCE["render_pages"](), "Run docs/tools/reference_pages.py."


def test_every_exported_name_is_in_the_reference():
    for package in ("", ".algorithms", ".learners", ".data", ".training", ".report"):
        module = import_module(f"meta_exp{package}")
        assert not [name for name in module.__all__ if f"{module.__name__}.{name}" not in PUBLIC]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_gives_its_arguments_and_an_example(name):
    owner, *methods = with_members(name)
    assert EXAMPLE.search(owner.__doc__)
    for method in methods:
        assert EXAMPLE.search(method.__doc__) or f"{method.__name__}(" in owner.__doc__, method.__name__
    for each in (owner, *methods):
        if each in (meta_exp.Classifier, UsageError):  # Users don't construct these.
            continue
        described = described_arguments(each)
        arguments = inspect.signature(each).parameters.values()
        expected = {argument.name for argument in arguments} - {"self", "args", "kwargs"}
        # A function may hand its arguments on to a task source.
        others = [other for other in meta_exp.data.__all__ if f"those of `{other}`" in each.__doc__]
        handed_on = [name for other in others for name in described_arguments(getattr(meta_exp.data, other))]
        assert expected <= {*described, *handed_on}, each.__name__
        if "Attributes:" not in each.__doc__ and not others:
            assert set(described) - {"UsageError"} == expected, each.__name__


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    """A folder with a miniature of each file, run and pretrained model that the examples name."""
    folder, random = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(omniglot, "CHARACTERS", 2)
        patch.setattr(omniglot, "DRAWINGS", 1)
        for part in omniglot.PARTS:
            save(Path("data/omniglot", part, "Alphabet/character01/1.png"), random.random((105, 105)) > 0.1)
        others = ["aquarium_fish", *(f"other{number}" for number in range(63))]
        class_folders(Path("data/cifar100"), [*cifar_fs.VAL, *cifar_fs.TEST, *others], each=1)
        for split in ("train", "val", "test"):
            class_folders(Path("data/mini_imagenet", split), [split], each=1)
        class_folders(Path("photos"), 15, size=32)
        for name in ("support", "query"):
            class_folders(Path(name), ["cat", "dog"], size=32)
        np.savez("heartbeats.npz", x=random.random((60, 2, 20)), y=np.arange(60) % 15)
        Path("intents.csv").write_text("text,label\n" + "".join(f"text {n},intent{n % 15}\n" for n in range(60)))
        polars.read_csv("intents.csv").write_parquet("intents.parquet")
        pupils = [f"school{n % 15},{n % 7},{n % 11},{random.random()}\n" for n in range(300)]
        for name, rows in (("pupils", pupils), ("known_pupils", pupils[:5]), ("new_pupils", pupils[5:9])):
            Path(f"{name}.csv").write_text("school,age,hours,score\n" + "".join(rows))
        # A folder with a hub model's name is found before the hub is asked.
        patch.setitem(tiny_models.SIZES, "hidden_size", 384)
        tiny_models.save_bert(ENCODER, words=["hello", "again"])

        brief = [*TINY, "logger=none", "engine=loop", "n_query=2"]
        meta_exp.run(
            [*brief, "dataset=folder", "dataset.path=photos", "n_way=2", "learner.width=4", "hydra.run.dir=run"]
        )
        table = ["dataset=table", "dataset.path=pupils.csv", "dataset.target=score", "dataset.group=school"]
        meta_exp.run([*brief, *table, "hydra.run.dir=pupils_run"])
        yield folder


class LastLinesChecker(doctest.OutputChecker):
    """An example needn't show the progress bars and tables that a call prints before its result."""

    def check_output(self, want, got, optionflags):
        return f"\n{got}".endswith(f"\n{want}")


@pytest.mark.slow
def test_the_docstrings_examples_run(example_files, monkeypatch):
    """Each example sees only the names that the reference's first page promises."""
    monkeypatch.chdir(example_files)
    names = {"partial": partial, "Path": Path, "pl": pl, "torch": torch, "nn": nn, "meta_exp": meta_exp}
    names["__name__"] = "__main__"
    for name in sorted(PUBLIC, key=lambda name: ".rl." not in name):  # The supervised MAML wins over its namesake.
        names[name.rpartition(".")[2]] = PUBLIC[name]
    runner, failures = doctest.DocTestRunner(LastLinesChecker(), verbose=False), []
    for each in (each for name in PUBLIC for each in with_members(name)):
        test = doctest.DocTestParser().get_doctest(each.__doc__, names, each.__qualname__, inspect.getfile(each), 0)
        runner.run(test, out=failures.append)
    assert not failures, "".join(failures)
    assert runner.tries >= len(PUBLIC)


@pytest.mark.slow
def test_the_notebook_trains_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = json.loads((ROOT / "examples" / "sinusoid.ipynb").read_text(encoding="utf-8"))["cells"]
    setup, *code = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names, lightning_log = {}, logging.getLogger("pytorch_lightning")
    level = lightning_log.level
    plt.close("all")
    try:
        with plt.rc_context():
            exec(setup, names)
            names.update(META_STEPS=100, TEST_TASKS=50)
            exec("\n".join(code), names)
        assert len(plt.get_fignums()) == 4
    finally:
        lightning_log.setLevel(level)
        plt.close("all")
    error_of_zeros = meta_exp.evaluation_tasks(Sinusoid(), "test", names["shape"], range(50)).query.y.square().mean()
    assert all(module.summary["per_step"][1] < error_of_zeros for module in names["modules"].values())


@pytest.fixture
def my_method(tmp_path, monkeypatch):
    """A copy of the files of "Adding a method"."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(ROOT / "examples" / "my_method", tmp_path / "examples" / "my_method")


def test_the_guide_shows_the_example_files_as_they_are():
    assert len(GUIDE_FILES) == 5
    assert {name: (ROOT / name).read_text(encoding="utf-8") for name in GUIDE_FILES} == GUIDE_FILES


@pytest.mark.slow
@pytest.mark.parametrize(("method", "small"), [("scaled", SINUSOID), ("cosine", GLYPHS), ("smoother", SINUSOID)])
def test_a_method_of_the_guide_passes_the_audit_trains_and_adapts(my_method, meta_train, method, small):
    words = shlex.split(re.search(rf"meta-train (.*algorithm={method}.*)", GUIDE)[1])
    assert meta_train(*words, *small, "engine=vmap", "logger=none", "hydra.run.dir=run") == 0
    results = read_results("run")
    assert (results["audit"]["finite_differences"], results["test"]["diverged"]) == ("agree", 0)
    assert RunFolder(Path("run")).read_config()["optimizer"] == ("adamw" if method == "cosine" else "adam")
    x, y = (torch.rand(3, 1, 28, 28), torch.arange(3)) if small == GLYPHS else torch.rand(2, 3, 1)
    network = meta_exp.adapt(meta_exp.load("run", trust=True).algorithm, x, y)
    assert network(x[:2]).shape == (2, 3 if small == GLYPHS else 1)


@pytest.mark.slow
def test_the_guides_check_passes(my_method, monkeypatch):
    monkeypatch.syspath_prepend(my_method)
    names = {}
    exec(next(code for code in re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL) if ".check_method(" in code), names)
    assert [report["largest_error"] < 1e-4 for report in names["reports"].values()] == [True, True]


class SquashWithWrongSlope(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.tanh()

    @staticmethod
    def backward(ctx, grad):
        return grad


class Squashed(UpdateRule):
    def __init__(self, squash):
        super().__init__()
        self.squash = squash

    def forward(self, params, grads, loss, state, step):
        return {name: weight - 0.05 * self.squash(grads[name]) for name, weight in params.items()}, None


def audit_squashed(squash, engine):
    method = GradientBased(MLP((1,), 1, hidden=[4], activation="tanh"), Squashed(squash), 1, None, second_order=True)
    return meta_exp.audit(method, Sinusoid(), Shape(None, 5, 5), engine)


def test_the_audit_finds_a_wrong_derivative_in_a_rule():
    assert audit_squashed(torch.tanh, "loop")["finite_differences"] == "agree"
    with pytest.raises(UsageError, match=r"meta-gradient of .*weight.* differs from finite differences"):
        audit_squashed(SquashWithWrongSlope.apply, "loop")


def test_the_audit_names_an_engine_that_cannot_run_a_rule():
    with pytest.raises(UsageError, match="engine=vmap can't be used"):
        audit_squashed(lambda grad: grad.tanh() if grad.norm() > 1 else grad, "vmap")


def test_the_audit_leaves_a_classifier_as_it_was():
    method = MAML(Conv4((1, 28, 28), 2, width=2)).double().eval()
    before = {name: weight.clone() for name, weight in method.state_dict().items()}
    assert meta_exp.audit(method, Glyphs(), Shape(2, 1, 1))["finite_differences"] == "agree"
    torch.testing.assert_close(dict(method.state_dict()), before, rtol=0, atol=0)
    assert (method.objective, method.training) == (None, False)
    assert all(weight.grad is None for weight in method.parameters())


@pytest.mark.parametrize(
    ("method", "source", "shape", "message"),
    [
        (ProtoNet(MLP((1,), 2), 2), Sinusoid(), Shape(None, 2, 2), "can't do regression"),
        (MAML(MLP((1,), 1)), Sinusoid(), Shape(5, 2, 2), "have no classes"),
        (MAML(MLP((2,), 4)), Navigation(), Shape(None, 2, 2), "PolicyMetaLearner"),
        (MAML(MLP((1,), 1)).requires_grad_(False), Sinusoid(), Shape(None, 2, 2), "frozen"),
    ],
)
def test_the_audit_refuses_what_it_cannot_check(method, source, shape, message):
    with pytest.raises(UsageError, match=message):
        meta_exp.audit(method, source, shape)


def test_the_citation_has_the_packages_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text(encoding="utf-8"))["version"] == project["version"]
