"""A `meta-train` command line, to read values from and to print again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.config.compose import composer, parse_overrides
from meta_exp.config.paths import for_hydra, for_shell, for_user, from_text, in_quotes, settle_commas


@dataclass(frozen=True)
class Command:
    """Its `overrides` are in Hydra's grammar: a path that is given as typed gets Hydra's quotes."""

    overrides: list[str]
    config_dir: str | None = None
    config_name: str = "config"

    @classmethod
    def as_typed(
        cls, words: Sequence[str], config_dir: str | None = None, config_name: str = "config", multirun: bool = False
    ) -> "Command":
        """The command that a user has just typed. Here a comma may be part of a path, as well as a sweep."""
        command = cls(list(words), config_dir, config_name)

        def is_sweep() -> bool:
            with composer(config_name, config_dir) as configs:  # An experiment file can turn multirun on.
                return multirun or configs.turns_multirun_on(command.overrides)

        return replace(command, overrides=[settle_commas(word, is_sweep) for word in words])

    def __post_init__(self) -> None:
        object.__setattr__(self, "overrides", [for_hydra(word) for word in self.overrides])

    def value(self, key: str) -> str | None:
        """The last value given for `key`, as text."""
        given = [each for each in parse_overrides(self.overrides) if each.key_or_group == key]
        if given and given[-1].is_sweep_override():
            raise UsageError(f"{key} takes one value, and can't be swept.")
        return None if not given or given[-1].value() is None else from_text(given[-1].value())

    def names(self, key: str) -> bool:
        """Whether `key` is given any value but null, or several."""
        given = [each for each in parse_overrides(self.overrides) if each.key_or_group == key]
        return bool(given) and given[-1].value() is not None

    def __str__(self) -> str:
        options = ["--config-dir", str(Path(self.config_dir).resolve())] if self.config_dir else []
        options += ["--config-name", self.config_name] if self.config_name != "config" else []
        return " ".join(map(for_shell, ["meta-train", *options, *map(for_user, self.overrides)]))


def override(key: str, text: object) -> str:
    """`key=text`, quoted so that Hydra reads exactly that text."""
    return f"{key}={in_quotes(text)}"


def shell_override(key: str, text: object) -> str:
    """`key=text` as a user can paste it into a shell."""
    return for_shell(for_user(override(key, text)))
