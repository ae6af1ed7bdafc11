"""What a run's weights were trained on, which `stage=test` lets differ from what they are scored on."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import PROBLEM, Config, flatten, role_of
from meta_exp.runs import migrations
from meta_exp.runs.folder import run_of_checkpoint
from meta_exp.runs.results import Origin, Results

TRAINED_ON = "trained_on."  # In a run's flat config, this prefix marks the keys of the problem that it was trained on.
LAST_WEIGHTS = "weights"  # a key of the flat config, in a test of last.ckpt


def trained_on(config: Config) -> Origin:
    """The `trained_on` entry of results.json, from the config of the run that trained."""
    options = {key: value for key, value in config["dataset"].items() if role_of(f"dataset.{key}") is PROBLEM}
    origin = Origin(
        dataset=config["choices"]["dataset"], n_way=config["n_way"], k_shot=config["k_shot"], options=options
    )
    if config.get("protocol"):
        origin["protocol"] = {"choice": config["choices"]["protocol"], **config["protocol"]}
    return origin


def trained_with(config: Config) -> dict[str, Any]:
    """The `trained_with` entry of results.json: keys that shaped the weights, but that a test's own config resets."""
    reset = flatten({key: config[key] for key in ("callbacks", "trainer")})
    return reset | ({"precision": "tf32"} if config["precision"] == "tf32" else {})


def origin_keys(config: Config, results: Results) -> dict[str, Any]:
    """The keys that keep a test on another problem, or of other weights, apart from the runs that it resembles."""
    if config.get("stage") != "test":
        return {}
    keys = {LAST_WEIGHTS: "last"} if Path(str(config.get("checkpoint"))).name == "last.ckpt" else {}
    keys |= results.trained_with or {}
    origin = results.trained_on or trained_on(_training_config(config, results))
    if origin == trained_on(config):
        return keys
    problem = {"n_way": origin["n_way"], "k_shot": origin["k_shot"], "choices.dataset": origin["dataset"]}
    if (protocol := dict(origin.get("protocol", {}))) or config.get("protocol"):
        problem |= {"choices.protocol": protocol.pop("choice", "balanced")} | flatten(protocol, "protocol.")
    return keys | flatten(problem | {"dataset": origin["options"]}, TRAINED_ON)


def _training_config(config: Config, results: Results) -> Config:
    """For a test that didn't record what its weights were trained on."""
    with suppress(OSError, UsageError):
        return run_of_checkpoint(Path(str(config.get("checkpoint")))).read_config()
    return migrations.training_config_from_format_1(config, results.command)


def config_dir_of(run_or_checkpoint: Path) -> str | None:
    """Where a run found the user's own configs and code, if that folder is still there."""
    run = run_of_checkpoint(run_or_checkpoint)
    folder = run.read_config()["provenance"].get("config_dir") if run.holds_run() else None
    return folder if folder and Path(folder).is_dir() else None
