"""Building the task source, learner and algorithm that a config names. A constructor's signature is its schema."""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, get_type_hints

from hydra.utils import get_object
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from torch import nn

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.tracebacks import describe_error
from meta_exp.config.keys import HUB_DATA, Config
from meta_exp.config.settings import explain, unknown_key
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import TaskSource
from meta_exp.core.learner import Learner
from meta_exp.core.objective import require_objective
from meta_exp.core.protocol import Protocol

INSTRUCTIONS = ("_target_", "_args_", "_partial_", "_recursive_", "_convert_")


def build_source(config: Config, **for_built_in: Any) -> TaskSource:
    """The source of the `dataset` section. A user's class may have its own meaning for a name in `for_built_in`."""
    is_built_in = config["dataset"]["_target_"].startswith("meta_exp.data.")
    offered = {"data_dir": config["data_dir"], **(for_built_in if is_built_in else {})}
    source = build_object("dataset", config["dataset"], offered)
    if not isinstance(source, TaskSource):
        raise UsageError(f"dataset._target_ must give a TaskSource, not a {type(source).__name__}.")
    require_objective(getattr(source, "objective", None))
    return source


def build_protocol(config: Config) -> Protocol | None:
    protocol = config["protocol"] and build_object("protocol", config["protocol"])
    if not isinstance(protocol, Protocol | None):
        raise UsageError(f"protocol._target_ must give a meta_exp.Protocol, not a {type(protocol).__name__}.")
    return protocol


def build_algorithm(
    config: Config, sizes: dict[str, Any], initialise: Callable[[Learner], None] | None = None
) -> Algorithm:
    """`sizes` comes from `TaskSource.sizes`, or from a checkpoint, which therefore loads without its data."""
    if cause := config["learner"].get("_flaw_"):
        raise UsageError(
            f"This run's method can't be built again, as {cause}. Describe its network to RunFolderLogger, as "
            "learner={'_target_': ...}."
        )
    if algorithm_class(config).sees_task:
        if "task_size" not in sizes:
            raise UsageError("algorithm: an oracle needs task_size, which this data set's sizes() lacks.")
        sizes = {**sizes, "input_shape": (sizes["input_shape"][0] + sizes["task_size"],)}
    module = build_object("learner", config["learner"], sizes)
    if not isinstance(module, nn.Module):
        raise UsageError(f"learner._target_ must give an nn.Module, not a {type(module).__name__}.")
    learner = Learner(module, config["adapt_layers"])
    if initialise:  # This comes first, because an algorithm may remove the head or copy the weights.
        initialise(learner)
    return build_object("algorithm", config["algorithm"], {**sizes, "learner": learner})


def algorithm_class(config: Config) -> type[Algorithm]:
    target = _locate("algorithm", config["algorithm"])
    if not (isinstance(target, type) and issubclass(target, Algorithm)):
        raise UsageError("algorithm._target_ must name a subclass of meta_exp's Algorithm.")
    return target


def check_arguments(config: Config) -> None:
    """Check the keys of each section against its constructor, without building anything."""
    _check_tokens(config)
    for section in ("algorithm", "dataset", "learner", *["protocol"] * (config["protocol"] is not None)):
        target = _locate(section, config[section])
        parameters = inspect.signature(target).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        hints = _type_hints(target)
        for name, value in config[section].items():
            if name.startswith("_"):
                continue
            if name not in parameters and not takes_any:
                raise UsageError(unknown_key(f"{section}.{name}", parameters, config[section]["_target_"]))
            if name in hints and not (isinstance(value, dict) and "_target_" in value):
                _check_value(f"{section}.{name}", value, hints[name])


def _check_tokens(config: Config) -> None:
    if config["learner"].get("_target_") != "meta_exp.learners.Transformer":
        return
    if "tokenizer" not in inspect.signature(_locate("dataset", config["dataset"])).parameters:
        raise UsageError(
            f"learner=transformer reads texts, and dataset={config['choices']['dataset']} takes no tokenizer. Use "
            "dataset=text. For images, use learner=timm or encoder=NAME."
        )
    if config["dataset"].get("tokenizer") != config["learner"].get("name"):
        raise UsageError("dataset.tokenizer: learner=transformer reads only its own model's tokens. Leave the key out.")


def refuse_foreign_code(node: Any, source: object) -> None:
    """A stored config runs whatever it names. Allow only meta_exp's own networks, sources and protocols."""
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list | tuple) else ()
    for child in children:
        refuse_foreign_code(child, source)
    named = node.get("_target_") if isinstance(node, dict) else None
    if named is not None and not _is_built_in(str(named)):
        raise UsageError(f"Loading {source} would run {named}. If you trust the file, add trust=true.")


def _is_built_in(path: str) -> bool:
    try:
        target = get_object(path) if path.startswith("meta_exp.") else None
    except ImportError:
        return False
    is_component = isinstance(target, type) and issubclass(target, nn.Module | TaskSource | Protocol)
    return path == HUB_DATA or (is_component and target.__module__.startswith("meta_exp."))


def _locate(section: str, node: Config) -> Callable[..., Any]:
    if not isinstance(node.get("_target_"), str):
        raise UsageError(f"{section}._target_ must name a class or function, as package.module.Name.")
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError) as error:
        raise UsageError(
            f"{section}._target_={node['_target_']} can't be imported ({error.__cause__ or error}). "
            "Install it, or keep its file in the working folder or in --config-dir."
        ) from None


def _type_hints(target: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(target.__init__ if isinstance(target, type) else target, include_extras=True)  # type: ignore[misc]
    except (NameError, TypeError):  # other people's annotations needn't evaluate
        return {}


def _check_value(key: str, value: Any, annotation: Any) -> None:
    try:
        adapter = TypeAdapter(annotation)
        # The constructor gets the value as written, so "3" mustn't pass for 3. A list may stand for a tuple.
        adapter.validate_python(value, strict=not isinstance(value, list | dict))
    except ValidationError as error:
        if not any(problem["type"] in ("is_instance_of", "enum") for problem in error.errors()):
            raise UsageError(explain(error, prefix=key)) from None
    except PydanticUserError:  # a type that a config can't spell
        pass


def build_object(section: str, node: Config, offered: dict[str, Any] | None = None, call: bool = True) -> Any:
    """Call the node's `_target_`, also with each `offered` value that it has an argument for and the node lacks."""
    parameters = inspect.signature(_locate(section, node)).parameters
    wanted = {name: value for name, value in (offered or {}).items() if name in parameters and name not in node}
    try:
        constructor = _instantiate(node | {"_partial_": True})
        return constructor(**wanted) if call else constructor
    except Exception as error:
        if isinstance(error, UsageError | OSError) or is_out_of_memory(error):
            raise
        raise UsageError(f"{section}: {node['_target_']} can't be built: {describe_error(error)}") from error


def _instantiate(node: Any) -> Any:
    """As Hydra's `instantiate`, which would take a resolved name such as ${size} for an interpolation."""
    if not isinstance(node, dict):
        return list(map(_instantiate, node)) if isinstance(node, list) else node
    build = _instantiate if node.get("_recursive_", True) else copy.deepcopy
    values = {name: build(value) for name, value in node.items() if name not in INSTRUCTIONS}
    if "_target_" not in node:
        return values
    constructor = partial(get_object(node["_target_"]), *build(node.get("_args_", [])), **values)
    return constructor if node.get("_partial_") else constructor()
