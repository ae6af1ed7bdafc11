"""The published figure for a run's problem and method, and how the run's protocol departs from it."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from meta_exp.report.wording import as_typed, short_key

# A key left null takes another's value.
FOLLOWS = {
    "algorithm.test_inner_steps": "algorithm.inner_steps",
    "train_n_way": "n_way",
    "train_k_shot": "k_shot",
    "train_n_query": "n_query",
    "train_query_norm": "query_norm",
}


@dataclass(frozen=True)
class Published:
    figure: str  # with the digits that its source gives
    source: str
    note: str
    differences: list[tuple[str, str, str]]  # the key, the run's value, the source's

    @property
    def other_problem(self) -> list[str]:
        """The differences that change what is measured, and not only how it was trained."""
        return [key for key, _, _ in self.differences if key in ("query_norm", "k_shot") or key.startswith("dataset.")]


def find_published(config: dict[str, Any]) -> Published | None:
    """`config` has dotted keys."""
    if config.get("protocol._target_"):  # Every figure on record is for balanced episodes.
        return None
    config = config | {key: config.get(other) for key, other in FOLLOWS.items() if config.get(key, 0) is None}
    problem = [config.get(key) for key in ("choices.algorithm", "choices.dataset", "n_way")]
    k_shot = config.get("k_shot")
    candidates = [
        entry
        for entry in _entries()
        if [entry["algorithm"], entry["dataset"], entry.get("n_way")] == problem and k_shot in list(entry["shots"])
    ]
    if not candidates:
        return None
    entry = next((e for e in candidates if "when" in e and e["when"].items() <= config.items()), candidates[0])
    protocol = entry.get("protocol", {}) | entry.get("by_shots", {}).get(k_shot, {}) | entry.get("when", {})
    differences = [
        (short_key(key), as_typed(config[key]), as_typed(value))
        for key, value in protocol.items()
        if key in config and config[key] != value
    ]
    return Published(str(entry["shots"][k_shot]), entry["source"], entry.get("note", ""), differences)


@cache
def _entries() -> list[dict[str, Any]]:
    return yaml.safe_load((files("meta_exp.report") / "published.yaml").read_bytes())["figures"]
