"""sweep.json: the plan of each command that was run into a sweep's folder. A resume runs those plans again."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_text
from meta_exp.base.findings import Finding
from meta_exp.config.command import Command
from meta_exp.config.implied import with_implied_values
from meta_exp.config.keys import Config
from meta_exp.config.nested import overlay
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.migrations.sweeps import record_from_format_1
from meta_exp.runs.sweep_state import is_sweep
from meta_exp.sweeps.trials import Trial

FORMAT = 2


@dataclass(frozen=True)
class Plan:
    command: Command
    cwd: Path  # Relative paths and the user's modules start from here.
    trials: list[Trial]  # Those of a search lie at the ends of its space. They are checked, and never run.
    # A search has a study for each cell. Under its name are the overrides of each seed, with the ranges left in them.
    studies: dict[str, list[list[str]]] = field(default_factory=dict)
    budget: dict[str, int] = field(default_factory=dict)  # the number of runs that a search makes of each algorithm

    @property
    def is_evaluation(self) -> bool:
        return self.command.names("checkpoint")

    def changed(self, source: Config, keys: Sequence[str]) -> "Plan":
        """Each trial gets the values that `source` has for the keys."""
        return replace(self, trials=[replace(each, config=overlay(each.config, source, keys)) for each in self.trials])


def read_plans(folder: Path) -> list[Plan]:
    """A plan has no trials if its sweep didn't store them."""
    if not is_sweep(folder):
        return []
    try:
        stored = json.loads((folder / "sweep.json").read_bytes())
        stored = record_from_format_1(stored) if stored["format"] == 1 else stored
        if stored["format"] == FORMAT:
            return [_read_plan(folder, **each) for each in stored["plans"]]
    except (ValueError, KeyError, TypeError, yaml.YAMLError):
        pass
    raise UsageError(f"{folder / 'sweep.json'} is damaged, or from a newer meta_exp. Restore it, or upgrade.")


def write_plans(folder: Path, plans: Sequence[Plan]) -> None:
    entries = [
        {"command": asdict(plan.command), "cwd": str(plan.cwd), "studies": plan.studies, "budget": plan.budget}
        | {"trials": [_as_json(trial) for trial in plan.trials]}
        for plan in plans
    ]
    write_text(folder / "sweep.json", json.dumps({"format": FORMAT, "plans": entries}, allow_nan=False) + "\n")


def with_plan(plans: Sequence[Plan], new: Plan) -> list[Plan]:
    """The new plan replaces an earlier one of the same command, and any whose trials it has too."""
    trials = {(trial.folder, trial.study) for trial in new.trials}
    others = [plan for plan in plans if (plan.command, plan.cwd) != (new.command, new.cwd)]
    return [*(plan for plan in others if {(t.folder, t.study) for t in plan.trials} - trials), new]


def refuse_foreign_folder(folder: Path) -> None:
    """A sweep may join an earlier sweep, but never overwrites anything else."""
    names = ("summary.csv", "report.html", "multirun.yaml")
    if not is_sweep(folder) and (
        folder.is_file() or RunFolder(folder).holds_run() or any((folder / name).exists() for name in names)
    ):
        raise UsageError(f"hydra.sweep.dir: {folder} holds files that aren't a sweep's. Name another folder.")


def _read_plan(folder: Path, command: dict[str, Any], cwd: str, trials: list[Config], **search: Any) -> Plan:
    def typed(trial: Config) -> Trial:
        values = {key: yaml.safe_load(trial[key]) for key in ("config", "given") if isinstance(trial[key], str)}
        trial |= values | {"folder": RunFolder(folder / trial["folder"])}
        trial |= {"config": with_implied_values(trial["config"]), "findings": [Finding(**f) for f in trial["findings"]]}
        return Trial(**trial)

    return Plan(Command(**command), Path(cwd), list(map(typed, trials)), **search)


def _as_json(trial: Trial) -> Config:
    names = {"name": trial.name, "group": trial.group, "folder": trial.folder.path.name, "command": trial.command}
    values = {"config": _exactly(trial.config), "given": _exactly(trial.given)}
    return names | values | {"findings": list(map(asdict, trial.findings)), "study": trial.study}


def _exactly(values: Config) -> Config | str:
    """JSON has no infinity and no keys that are numbers, so values with either are stored as YAML text."""
    read_back = json.loads(json.dumps(values), parse_constant=lambda _: None)
    return values if read_back == values else yaml.safe_dump(values, sort_keys=False)
