"""Reading and writing the files of one run. docs/runs.md describes them."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_json, write_text
from meta_exp.config.implied import with_implied_values
from meta_exp.config.keys import flatten
from meta_exp.runs import migrations
from meta_exp.runs.results import FORMAT, Results
from meta_exp.runs.seeds import start_from


def _parse(file: Path, load: Callable[[bytes], Any]) -> Any:
    try:
        return load(file.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{file} is damaged ({str(error).splitlines()[0]}). Restore it, or run it anew.") from error


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def results_file(self) -> Path:
        return self.path / "results.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def splits_file(self) -> Path:
        return self.path / "splits.json"

    @property
    def best_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def last_checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def figures(self) -> Path:
        return self.path / "figures"

    def holds_run(self) -> bool:
        return self.config_file.exists()

    def read_config(self) -> dict[str, Any]:
        config = self._read_config()
        if config.get("init_from") and "start" not in config["provenance"]:  # The run that it names can still tell.
            with suppress(OSError, UsageError):
                ancestor = run_of_checkpoint(Path(config["init_from"]))._read_config()
                config["provenance"]["start"] = start_from(flatten(ancestor), weights=None)
        return config

    def _read_config(self) -> dict[str, Any]:
        config = _parse(self.config_file, partial(yaml.load, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        if not isinstance(config, dict) or "choices" not in config:
            raise UsageError(f"{self.config_file} isn't the config of a run.")
        if "provenance" not in config:
            with suppress(OSError, UsageError):
                config["provenance"] = migrations.provenance_from_format_1(self.read_results().command)
        return with_implied_values(migrations.drop_former_keys(config))

    def write_config(self, config: dict[str, Any]) -> None:
        """Every config must have `stage`. It is written last, so that a file which was cut short lacks it."""
        config = dict(sorted(config.items(), key=lambda item: item[0] == "stage"))
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def read_results(self) -> Results:
        stored = _parse(self.results_file, json.loads)
        version = stored.get("format") if isinstance(stored, dict) else None
        if version not in (1, FORMAT):
            raise UsageError(
                f"{self.results_file} has format {version}, and this meta_exp reads formats 1 to {FORMAT}. "
                "If a newer version wrote it, upgrade."
            )
        stored = {"status": None} | (migrations.results_from_format_1(stored) if version == 1 else stored)
        try:
            return Results.model_validate_json(json.dumps(stored))
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            raise UsageError(f"{self.results_file} is damaged ({problem}). Restore it, or run it anew.") from error

    def find_results(self) -> Results | None:
        """None if the run hasn't started. Damaged results still raise."""
        return self.read_results() if self.results_file.exists() else None

    def write_results(self, results: Results) -> None:
        write_json(self.results_file, results.as_json())

    def read_splits(self) -> dict[str, list[str]]:
        return _parse(self.splits_file, json.loads)

    def read_metrics(self, n_rows: int | None = None) -> list[dict[str, Any]]:
        """The complete rows, or the first `n_rows` of them. A kill may have cut the last line short."""
        *lines, rest = (self.metrics_file.read_bytes() if self.metrics_file.exists() else b"").split(b"\n")
        lines = (lines + [rest] * (b"\0" in rest))[:n_rows]
        try:
            return json.loads(b"[" + b",".join(lines) + b"]")
        except ValueError as error:
            has_nul = any(b"\0" in line for line in lines)
            cause = "it holds NUL bytes, as a power cut or a full disk can leave" if has_nul else "a line isn't JSON"
            raise UsageError(
                f"{self.metrics_file} is damaged: {cause}. Restore it, or delete it to go on without the run's "
                "earlier curves."
            ) from error

    def append_metrics(self, row: dict[str, Any]) -> None:
        with self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def write_metrics(self, rows: list[dict[str, Any]]) -> None:
        write_text(self.metrics_file, "".join(json.dumps(row) + "\n" for row in rows))


def run_of_checkpoint(checkpoint: Path) -> RunFolder:
    """The folder that the checkpoint is, or would lie in. It needn't hold a run."""
    return RunFolder(checkpoint if checkpoint.is_dir() else checkpoint.parent.parent)
