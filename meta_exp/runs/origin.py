"""What a run's weights were trained on, which `stage=test` lets differ from what they are scored on."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from meta_exp.config.keys import PROBLEM, Config, flatten, role_of
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Origin, Results

TRAINED_ON = "trained_on."  # In a run's flat config, this prefix marks the keys of the problem that it was trained on.
LAST_WEIGHTS = "weights"  # a key of the flat config, in a test of last.ckpt


def trained_on(config: Config) -> Origin:
    """The `trained_on` entry of results.json, from the config of the run that trained."""
    options = {key: value for key, value in config["dataset"].items() if role_of(f"dataset.{key}") is PROBLEM}
    return Origin(dataset=config["choices"]["dataset"], n_way=config["n_way"], k_shot=config["k_shot"], options=options)


def trained_with(config: Config) -> dict[str, Any]:
    """The `trained_with` entry of results.json: keys that shaped the weights, but that a test's own config resets."""
    reset = flatten({key: config[key] for key in ("callbacks", "trainer")})
    return reset | ({"precision": "tf32"} if config["precision"] == "tf32" else {})


def run_of_checkpoint(checkpoint: Path) -> RunFolder:
    """The folder that the checkpoint is, or would lie in. It needn't hold a run."""
    return RunFolder(checkpoint if checkpoint.is_dir() else checkpoint.parent.parent)


def origin_keys(config: Config, results: Results) -> dict[str, Any]:
    """The keys that keep a test on another problem, or of other weights, apart from the runs that it resembles."""
    if config.get("stage") != "test":
        return {}
    keys = {LAST_WEIGHTS: "last"} if Path(str(config.get("checkpoint"))).name == "last.ckpt" else {}
    keys |= results.trained_with or {}
    origin = results.trained_on or _origin_in_first_release(config, results)
    if origin == trained_on(config):
        return keys
    problem = {"n_way": origin["n_way"], "k_shot": origin["k_shot"], "choices.dataset": origin["dataset"]}
    return keys | flatten(problem | {"dataset": origin["options"]}, TRAINED_ON)


def _origin_in_first_release(config: Config, results: Results) -> Origin:
    """That release didn't record the origin. The checkpoint's run has it, or else the command shows what changed."""
    with suppress(OSError, ValueError, KeyError):
        return trained_on(run_of_checkpoint(Path(str(config.get("checkpoint")))).read_config())
    named = {word.lstrip("+").partition("=")[0].partition(".")[0] for word in shlex.split(results.command)}
    origin = trained_on(config)
    if named & {"n_way", "ways"}:
        origin["n_way"] = config["train_n_way"]
    if named & {"k_shot", "shots"}:
        origin["k_shot"] = config["train_k_shot"]
    return origin | {"dataset": "unknown data", "options": {}} if "dataset" in named else origin


def config_dir_of(run_or_checkpoint: Path) -> str | None:
    """Where the command that started a run found the user's own code, if that folder is still there."""
    results = run_of_checkpoint(run_or_checkpoint).find_results()
    words = shlex.split(results.command) if results else []
    return words[2] if words[1:2] == ["--config-dir"] and Path(words[2]).is_dir() else None
