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

    def refuse_if_taken(self) -> None:
        ours = (self.config_file, self.results_file, self.metrics_file, self.best_checkpoint.parent, self.figures)
        if taken := [path.name for path in (*ours, self.path / "splits.json") if path.exists()]:
            raise UsageError(
                f"{self.path} already holds {taken[0]}, and a new run never overwrites one. Choose another "
                f"hydra.run.dir, or continue that run with resume={self.path}."
            )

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

    def read_metrics(self) -> list[dict[str, Any]]:
        """The complete rows. A kill may have cut the last line short."""
        lines = self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        return json.loads(b"[" + b",".join(lines) + b"]")

    def append_metrics(self, row: dict[str, Any]) -> None:
        with self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False) + "\n")

    def keep_metrics(self, n_rows: int) -> None:
        """Drop the rows written after the checkpoint that a run resumes from: it will write them again."""
        write_text(self.metrics_file, "".join(json.dumps(row) + "\n" for row in self.read_metrics()[:n_rows]))
