"""A `meta-train` command line, to read values from and to print again."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

from meta_exp.config.compose import parse_overrides
from meta_exp.errors import UsageError
from meta_exp.runs.folder import RunFolder


@dataclass(frozen=True)
class Command:
    overrides: list[str]
    config_dir: str | None = None
    config_name: str = "config"

    def value(self, key: str) -> str | None:
        """The last value given for `key`, as text."""
        given = [each for each in parse_overrides(self.overrides) if each.key_or_group == key]
        if given and given[-1].is_sweep_override():
            raise UsageError(f"{key} takes one value, and can't be swept.")
        return None if not given or given[-1].value() is None else str(given[-1].value())

    def __str__(self) -> str:
        options = ["--config-dir", str(Path(self.config_dir).resolve())] if self.config_dir else []
        options += ["--config-name", self.config_name] if self.config_name != "config" else []
        return shlex.join(["meta-train", *options, *self.overrides])

    @staticmethod
    def config_dir_of(run_or_checkpoint: Path) -> str | None:
        """Where the command that started a run found the user's own code, if that folder is still there."""
        folder = RunFolder(run_or_checkpoint if run_or_checkpoint.is_dir() else run_or_checkpoint.parent.parent)
        words = shlex.split(folder.read_results()["command"]) if folder.results_file.exists() else []
        return words[2] if words[1:2] == ["--config-dir"] and Path(words[2]).is_dir() else None


def override(key: str, text: object) -> str:
    """`key=text`, with the inner quotes that Hydra needs around spaces, brackets and accents."""
    is_plain = re.fullmatch(r"/[A-Za-z0-9_./-]*", str(text))
    return f"{key}={text if is_plain else QuotedString(str(text), Quote.single).with_quotes()}"


def shell_override(key: str, text: object) -> str:
    """`key=text` as a user can paste it into a shell."""
    return shlex.quote(override(key, text))
