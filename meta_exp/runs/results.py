"""The results of a run that has only just begun."""

from typing import Any


def new_results(config: dict[str, Any], command: str) -> dict[str, Any]:
    """`interrupted` is what stays true if the process is killed."""
    return {
        "status": "interrupted",
        "error": None,
        **{group: config["choices"][group] for group in ("dataset", "algorithm")},
        **{key: config[key] for key in ("n_way", "k_shot", "seed")},
        "metric": None,
        "steps_done": 0,
        "train_seconds": 0.0,
        "engine": None,
        "hardware": None,
        "command": command,
        "versions": {},
        "val": None,
        "test": None,
    }
