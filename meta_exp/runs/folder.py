"""Reading and writing the files of one run. docs/runs.md describes them."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import yaml

from meta_exp.errors import UsageError
from meta_exp.keys import with_implied_values

FORMAT = 1


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Write beside `path` and rename, so that a kill at any moment leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, allow_nan=False, ensure_ascii=False) + "\n")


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
        config = _parse(self.config_file, partial(yaml.load, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        if not isinstance(config, dict) or "choices" not in config:
            raise UsageError(f"{self.config_file} isn't the config of a run.")
        return with_implied_values(config)

    def write_config(self, config: dict[str, Any]) -> None:
        write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def read_results(self) -> dict[str, Any]:
        results = _parse(self.results_file, json.loads)
        version = results.get("format") if isinstance(results, dict) else None
        if version != FORMAT:
            raise UsageError(
                f"{self.results_file} has format {version}, and this meta_exp reads format {FORMAT}. "
                "If a newer version wrote it, upgrade."
            )
        return results

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.results_file, {"format": FORMAT, **results})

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
