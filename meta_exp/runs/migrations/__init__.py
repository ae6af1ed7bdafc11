"""Everything that meta_exp knows of its older formats. What is stored is upgraded as it is read, and not on disk.

The rest of the package knows only today's formats.
"""

import re
import shlex
from contextlib import suppress
from typing import Any

Stored = dict[str, Any]
FOLDER = "meta_exp.data.Folder"


def results_from_format_1(results: Stored) -> Stored:
    """Its first form recorded a divergence only in the text of the error, and no direction of the metric."""
    implied = {
        "diverged": str(results.get("error")).startswith("Diverged"),
        "higher_is_better": results.get("metric") != "mse",
        "transductive": _used_statistics_of_queries(results.get("test") or results.get("val")) or None,
    }
    upgraded = implied | {key: value for key, value in results.items() if value is not None} | {"format": 2}
    if upgraded.get("engine") and isinstance(audit := upgraded.get("audit", {}), dict):  # Only the hardware was named.
        upgraded["audit"] = {"device": "cpu" if "CPU, " in str(results.get("hardware")) else "cuda"} | audit
    command = upgraded.get("command", "")
    return upgraded | {"command": with_launch_groups(command) if isinstance(command, str) else command}


def _used_statistics_of_queries(scores: Any) -> bool:
    """The other norm was scored only where batch norm made a difference. Any other transduction went unmeasured."""
    return isinstance(scores, dict) and scores.get("query_norm") == "batch" and bool(scores.get("other_norm"))


def with_launch_groups(command: str) -> str:
    """Three experiments did nothing but choose a sweeper or a launcher. `command` may be one override."""
    for name, group in {"optuna": "sweeper", "joblib": "launcher", "slurm": "launcher"}.items():
        command = re.sub(rf"(?<!\S)experiment={name}(?!\S)", f"{group}={name}", command)
    return command


def words_of(command: str) -> list[str]:
    """Format 1 recorded some facts only in the command. One whose quotes don't pair up has been edited."""
    with suppress(ValueError):
        return shlex.split(command)[1:]
    return []


def provenance_from_format_1(command: str) -> Stored:
    words = words_of(command)
    given = dict(word.lstrip("+").partition("=")[::2] for word in words)
    provenance: Stored = {"patterns": {key: value.strip("'") for key, value in given.items() if "${seed}" in value}}
    return provenance | ({"config_dir": words[1]} if words[:1] == ["--config-dir"] else {})


def training_config_from_format_1(config: Stored, command: str) -> Stored:
    """Its first form didn't record what a test's weights were trained on. The command shows what the test changed."""
    named = {word.lstrip("+").partition("=")[0].partition(".")[0] for word in words_of(command)}
    for key, group in {"n_way": "ways", "k_shot": "shots"}.items():
        if named & {key, group}:
            config = config | {key: config[f"train_{key}"]}
    return config | {"dataset": {}, "choices": {"dataset": "unknown data"}} if "dataset" in named else config


def drop_former_keys(config: Stored) -> Stored:
    """`dataset.legacy` marked the folders of version 0.1.0. A checkpoint's description now does."""
    if (config.get("dataset") or {}).get("_target_") != FOLDER:
        return config
    return config | {"dataset": {key: value for key, value in config["dataset"].items() if key != "legacy"}}


def upgraded_checkpoint(stored: Stored) -> Stored:
    """Raises `KeyError` for what has none of the formats."""
    upgrades = {1: [_checkpoint_from_format_1, _checkpoint_from_format_2], 2: [_checkpoint_from_format_2], 3: []}
    for upgrade in upgrades[stored["format"]]:
        upgrade(stored)
    return stored


def _checkpoint_from_format_2(stored: Stored) -> None:
    """Format 2 kept all that it knew of the data in `sizes`, its own classes only by name, and no ancestor's."""
    sizes, config = dict(stored["sizes"]), stored["config"]
    reader, preprocessing, encoder = (sizes.pop(key, None) for key in ("reader", "preprocessing", "encoder"))
    if preprocessing:
        names = {"encoder": encoder["name"], "weights": encoder["weights"]} if encoder else {}
        reader = {"kind": "ImageReader", "preprocessing": preprocessing, **names}
    dataset = config["dataset"]
    stored["description"] = {
        "input_shape": sizes.pop("input_shape", ()),
        "n_outputs": sizes.pop("n_outputs", 1),
        "objective": sizes.pop("stored_objective", None),
        "baseline": sizes.pop("ridge", None),
        "other_sizes": sizes,
        "splits": stored.get("classes", {}),
        "reader": reader,
        "is_unchecked": True,
        "has_plain_names": dataset["_target_"] == FOLDER and dataset.get("legacy", True),
    }
    stored["config"], start = drop_former_keys(config), config.get("init_from")
    stored["ancestors"] = [{"weights": None, "path": start, "data": {}}] if start else []


def _checkpoint_from_format_1(stored: Stored) -> None:
    """Format 1 kept the unlogged steps as pairs of loss and score, and Muon and its Adam as two optimisers."""
    stored["calibration"] = None
    pairs = stored["progress"].get("unlogged") or []
    stored["progress"]["unlogged"] = dict(zip(("loss", "score"), map(list, zip(*pairs, strict=True)), strict=False))
    if len(stored["optimizers"]) == 2:
        muon, adam = stored["optimizers"]
        (kernels,), (others,) = muon["param_groups"], adam["param_groups"]
        first = len(kernels["params"])
        state = muon["state"] | {first + number: values for number, values in adam["state"].items()}
        groups = [kernels | {"weight_decay": 0.0}, others | {"params": [first + n for n in others["params"]]}]
        stored["optimizers"] = [{"state": state, "param_groups": groups}]
