"""What a reader must know before trusting a score. Every table and legend takes it from here."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from meta_exp.base.findings import Finding
from meta_exp.evaluation.selection import Run, cell_values, flatten
from meta_exp.runs.folder import RunFolder

KEYS_IN_RESULTS = ("choices.dataset", "choices.algorithm", "n_way", "k_shot")


class Caveat(NamedTuple):
    label: str  # a few words, which stand beside the score
    message: str = ""  # whole sentences, which stand below the table


TRANSDUCTIVE = Caveat("transductive", "A query's answer depends on the other queries of its episode.")
UNMEASURED = Caveat("may be transductive", "It wasn't measured whether a query's answer depends on the other queries.")


def is_transductive(runs: Sequence[Run]) -> bool | None:
    """True if any seed is, False if none is, and None if a seed that didn't measure it might be."""
    measured = {run.results.transductive for run in runs}
    return True if True in measured else None if None in measured else False


def transduction(runs: Sequence[Run]) -> list[Caveat]:
    if (answer := is_transductive(runs)) is None:
        return [UNMEASURED] if any(run.results.test for run in runs) else []
    return [TRANSDUCTIVE] if answer else []


def findings_of(runs: Sequence[Run]) -> list[Caveat]:
    """One for each kind that any seed has. A message that only some of the seeds have names them."""
    seeds: dict[Finding, list[str]] = {}
    for run in runs:
        for finding in dict.fromkeys(run.results.findings):
            seeds.setdefault(finding, []).append(str(run.config.get("seed")))
    messages: dict[str, list[str]] = {}
    for finding, having in seeds.items():
        which = f"Seed{'s' * (len(having) > 1)} {', '.join(having)}: " if len(having) < len(runs) else ""
        messages.setdefault(finding.label, []).append(which + finding.message)
    return [Caveat(label, " ".join(texts)) for label, texts in messages.items()]


def with_findings(run: Run, findings: Sequence[Finding], **results: Any) -> Run:
    return replace(run, results=run.results.changed(findings=[*run.results.findings, *findings], **results))


def mark_damage(run: Run, clues: dict[RunFolder, dict[str, Any]]) -> Run:
    """Add a finding for each unreadable run that may be of this one's cell. `clues` has what is known of each."""

    def may_belong(folder: RunFolder, known: dict[str, Any]) -> bool:
        is_beside = folder.path.parent == run.folder.path.parent
        return all(run.config.get(key) == value for key, value in known.items()) if known else is_beside

    lost = [folder.path.name for folder, known in clues.items() if may_belong(folder, known)]
    message = "The damaged run {} is left out, so the row may lack a seed or a better setting."
    return with_findings(run, [Finding("damaged_run", message.format(name)) for name in lost])


def cell_of_damaged(folder: RunFolder) -> dict[str, Any]:
    """The keys of the run's cell from its config, or else the few that its results repeat, or else nothing."""
    unreadable = (OSError, ValueError, TypeError, KeyError, RecursionError)
    with suppress(*unreadable):
        config = flatten(folder.read_config())
        return cell_values(config) | {key: config[key] for key in KEYS_IN_RESULTS}
    with suppress(*unreadable):
        results = json.loads(folder.results_file.read_bytes())
        return {key: results[key.removeprefix("choices.")] for key in KEYS_IN_RESULTS}
    return {}
