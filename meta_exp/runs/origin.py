"""What a run's weights were trained on, which `stage=test` lets differ from what they are scored on."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from meta_exp.keys import PROBLEM, Config, flatten, role_of
from meta_exp.runs.folder import RunFolder

TRAINED_ON = "trained_on."  # In a run's flat config, this prefix marks the keys of the problem that it was trained on.
LAST_WEIGHTS = "weights"  # a key of the flat config, in a test of last.ckpt


def trained_on(config: Config) -> dict[str, Any]:
    """The `trained_on` entry of results.json, from the config of the run that trained."""
    options = {key: value for key, value in config["dataset"].items() if role_of(f"dataset.{key}") is PROBLEM}
    shape = {key: config[key] for key in ("n_way", "k_shot")}
    return {"dataset": config["choices"]["dataset"], **shape, "options": options}


def trained_with(config: Config) -> dict[str, Any]:
    """The `trained_with` entry of results.json: keys that shaped the weights, but that a test's own config resets."""
    reset = flatten({key: config[key] for key in ("callbacks", "trainer")})
    return reset | ({"precision": "tf32"} if config["precision"] == "tf32" else {})


def run_of_checkpoint(checkpoint: Path) -> RunFolder:
    """The folder that the checkpoint is, or would lie in. It needn't hold a run."""
    return RunFolder(checkpoint if checkpoint.is_dir() else checkpoint.parent.parent)


def origin_keys(config: Config, results: dict[str, Any]) -> dict[str, Any]:
    """The keys that keep a test on another problem, or of other weights, apart from the runs that it resembles."""
    if config.get("stage") != "test":
        return {}
    keys = {LAST_WEIGHTS: "last"} if Path(str(config.get("checkpoint"))).name == "last.ckpt" else {}
    keys |= results.get("trained_with") or {}
    origin = results.get("trained_on") or _origin_in_first_release(config, results)
    if origin == trained_on(config):
        return keys
    problem = {key: origin[key] for key in ("n_way", "k_shot")} | {"choices.dataset": origin["dataset"]}
    return keys | flatten(problem | {"dataset": origin["options"]}, TRAINED_ON)


def _origin_in_first_release(config: Config, results: dict[str, Any]) -> dict[str, Any]:
    """That release didn't record the origin. The checkpoint's run has it, or else the command shows what changed."""
    with suppress(OSError, ValueError, KeyError):
        return trained_on(run_of_checkpoint(Path(str(config.get("checkpoint")))).read_config())
    named = {word.lstrip("+").partition("=")[0].partition(".")[0] for word in shlex.split(results.get("command") or "")}
    origin = trained_on(config)
    for key, group in (("n_way", "ways"), ("k_shot", "shots")):
        if named & {key, group}:
            origin[key] = config.get(f"train_{key}")
    return origin | {"dataset": "unknown data", "options": {}} if "dataset" in named else origin
