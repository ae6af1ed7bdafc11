"""Writes docs/reference/ from the docstrings. Run it after changing a public name's signature or summary."""

import inspect
import pkgutil
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "docs" / "reference"


class Page(NamedTuple):
    title: str
    about: str
    names: dict[str, str]  # each name below `meta_exp`, with its public methods


def exported(package: str) -> dict[str, str]:
    return {f"{package}.{name}": "" for name in import_module(f"meta_exp.{package}").__all__}


def within(package: str, names: str) -> dict[str, str]:
    return {f"{package}.{name}".lstrip("."): "" for name in names.split()}


PAGES = {
    "episodes": Page(
        "Episodes and objectives",
        "",
        {"Episode": "select map", "Examples": "select map", "TaskSource": "sample check sizes class_names"}
        | {"Objective": "loss score check_outputs", "Protocol": "ways sizes labels smallest"}
        | within("data.protocols", "AnyWayAnyShot MetaDataset ImbalancedQueries NoisyLabels")
        | within("", "Classification Regression Shape training_tasks evaluation_tasks"),
    ),
    "data": Page(
        "Data",
        "A task source's arguments are the `dataset.*` keys.",
        exported("data") | {"data.Sinusoid": "curve"} | within("data.encoders", "Encoder tokenise"),
    ),
    "learners": Page(
        "Learners",
        "Their arguments are the `learner.*` keys, except that a run supplies `input_shape` and `n_outputs`.",
        exported("learners") | {"Learner": "forward initial_params"},
    ),
    "algorithms": Page(
        "Algorithms",
        "Their arguments are the `algorithm.*` keys. On the command line, a recipe replaces these defaults.",
        exported("algorithms"),
    ),
    "rules": Page(
        "Update rules",
        "",
        {"core.inner_loop.UpdateRule": "forward initial_state learned_rates gate_values"}
        | within("rules", "sgd.SGD adam.Adam proximal.Proximal rates.RatesByWeight rates.RatesByStep")
        | within("rules", "curvature.Curvature gated.GatedUpdate additive.AdditiveUpdate"),
    ),
    "base-classes": Page(
        "Base classes and the audit",
        "[Add a method](../adding-a-method.md) has examples.",
        {
            "core.algorithm.Algorithm": "iterates adapt predict meta_loss anneal survey tune set_ways",
            "core.algorithm.Adapted": "statistics_of",
            "core.algorithm.GradientBased": "start support_loss losses_by_step",
            "algorithms.metric.MetricBased": "remember compare",
        }
        | within("", "core.algorithm.as_learner algorithms.metric.class_means core.objective.task_loss")
        | within("", "log_metric audit check_method"),
    ),
    "training": Page(
        "Training",
        "",
        exported("training") | exported("report") | within("", "load_results load_curves run UsageError"),
    ),
    "prediction": Page(
        "Prediction",
        "",
        {"adapt": "", "load": "", "Model": "adapt read predict_rows", "Classifier": "predict", "Prediction": ""},
    ),
    "reinforcement-learning": Page(
        "Reinforcement learning",
        "",
        within("rl.methods", "MAML FOMAML Pretrained Untrained Oracle")
        | within("rl", "policy.GaussianPolicy navigation.Navigation bodies.Locomotion gym_tasks.GymnasiumTasks"),
    ),
}
MEMBERS = {f"meta_exp.{name}": members.split() for page in PAGES.values() for name, members in page.names.items()}
NOT_CONSTRUCTED = ("meta_exp.Classifier", "meta_exp.UsageError")  # Users only receive these.
NOTICE = "<!-- Written by docs/tools/reference_pages.py. -->"
INDEX = """These names are public, and keep working in later versions. Any other name may change.

Each name links to its source. There, and in Python's `help`, its docstring explains every argument and gives a tested
example. An example assumes these names, and `partial`, `Path`, `pl`, `torch`, `nn` and `meta_exp`. A shape such as
`[examples, ...]` is that of one task, unless it starts with `tasks`."""


def render_pages() -> dict[Path, str]:
    contents = "\n".join(f"- [{page.title}]({file}.md)" for file, page in PAGES.items())
    pages = {FOLDER / "index.md": ["# Python reference", NOTICE, INDEX, contents]}
    for file, page in PAGES.items():
        pages[FOLDER / f"{file}.md"] = [f"# {page.title}", page.about, "\n".join(map(_entry, page.names))]
    return {path: "\n\n".join(filter(None, parts)) + "\n" for path, parts in pages.items()}


def _entry(short_name: str) -> str:
    name = f"meta_exp.{short_name}"
    owner = pkgutil.resolve_name(name)
    source = f"../../{owner.__module__.replace('.', '/')}.py"
    summary = " ".join(inspect.cleandoc(owner.__doc__).partition("\n\n")[0].split())
    call = "" if name in NOT_CONSTRUCTED else _arguments(owner)
    methods = ", ".join(f"`{member}{_arguments(getattr(owner, member))}`" for member in MEMBERS[name])
    return f"- [`{name}{call}`]({source}): {summary}" + f" Methods: {methods}." * bool(methods)


def _arguments(function: Any) -> str:
    """Without the annotations, and with `...` for a default that isn't plain data."""
    signature = inspect.signature(function)
    plain = [
        each.replace(annotation=each.empty, default=each.default if _is_plain(each.default) else ...)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(plain)).replace("=Ellipsis", "=...")


def _is_plain(default: Any) -> bool:
    return default is inspect.Parameter.empty or isinstance(default, str | int | float | tuple | None)


if __name__ == "__main__":
    for path, text in render_pages().items():
        path.write_text(text, encoding="utf-8")
