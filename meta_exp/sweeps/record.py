"""sweep.json: the commands that were run into a sweep folder, so that `resume` can run them again."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_json
from meta_exp.config.command import Command
from meta_exp.runs.folder import RunFolder

FORMAT = 1


def read_commands(folder: Path) -> list[tuple[Command, Path]]:
    """Each command, with the working folder that its relative paths start from."""
    file = folder / "sweep.json"
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] == FORMAT:
            return [(Command(**entry["command"]), Path(entry["cwd"])) for entry in stored["commands"]]
    except (ValueError, KeyError, TypeError):
        pass
    raise UsageError(f"{file} is damaged, or from a newer meta_exp. Upgrade, or name another hydra.sweep.dir.")


def add_command(folder: Path, command: Command) -> None:
    commands = read_commands(folder) if (folder / "sweep.json").exists() else []
    entry = (replace(command, config_dir=command.config_dir and str(Path(command.config_dir).resolve())), Path.cwd())
    commands += [] if entry in commands else [entry]
    entries = [{"command": asdict(each), "cwd": str(cwd)} for each, cwd in commands]
    write_json(folder / "sweep.json", {"format": FORMAT, "commands": entries})


def refuse_foreign_folder(folder: Path) -> None:
    """A sweep may join an earlier sweep, but never overwrites anything else."""
    names = ("summary.csv", "report.html", "multirun.yaml")
    if not (folder / "sweep.json").exists() and (
        folder.is_file() or RunFolder(folder).holds_run() or any((folder / name).exists() for name in names)
    ):
        raise UsageError(f"hydra.sweep.dir: {folder} holds files that aren't a sweep's. Name another folder.")
