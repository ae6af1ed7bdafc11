"""What a reader must know before trusting a score. Every table and legend takes it from here."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from meta_exp.base.findings import Finding
from meta_exp.base.names import name_some
from meta_exp.evaluation.selection import Run, remembered
from meta_exp.runs.folder import RunFolder


class Loss(NamedTuple):
    """A run that can't be read."""

    folder: RunFolder
    kind: Literal["damaged", "missing"]
    reason: str
    cell: dict[str, Any]  # what is known of the cell that it belongs to


class Caveat(NamedTuple):
    label: str  # a few words, which stand beside the score
    message: str = ""  # whole sentences, which stand below the table


TRANSDUCTIVE = Caveat("transductive", "A query's answer depends on the other queries of its episode.")
UNMEASURED = Caveat("may be transductive", "It wasn't measured whether a query's answer depends on the other queries.")
PROVISIONAL = Caveat("provisional", "Some trials haven't finished, so the score and the chosen setting may change.")


def is_transductive(runs: Sequence[Run]) -> bool | None:
    """True if any seed is, False if none is, and None if a seed that didn't measure it might be."""
    measured = {run.results.transductive for run in runs}
    return True if True in measured else None if None in measured else False


def transduction(runs: Sequence[Run]) -> list[Caveat]:
    if (answer := is_transductive(runs)) is None:
        return [UNMEASURED] if any(run.results.test for run in runs) else []
    return [TRANSDUCTIVE] if answer else []


@remembered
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
    return run.with_results(findings=[*run.results.findings, *findings], **results)


def mark_losses(runs: Sequence[Run], losses: Sequence[Loss]) -> list[Run]:
    """Add a finding to each run of a cell that a lost run may belong to."""
    if not losses:
        return list(runs)
    examples = {(run.cell_key, run.folder.path.parent): run for run in runs}
    findings = {place: _findings_of_losses(run, losses) for place, run in examples.items()}
    return [_marked([run], found) if (found := findings[run.cell_key, run.folder.path.parent]) else run for run in runs]


@remembered
def _marked(runs: Sequence[Run], findings: tuple[Finding, ...]) -> Run:
    return with_findings(runs[0], findings)


def _findings_of_losses(run: Run, losses: Sequence[Loss]) -> tuple[Finding, ...]:
    lost: dict[str, list[str]] = {}
    for folder, kind, _, cell in losses:
        is_beside = folder.path.parent == run.folder.path.parent
        if all(run.cell_values.get(key) == value for key, value in cell.items()) if cell else is_beside:
            lost.setdefault(kind, []).append(folder.path.name)
    subjects = {kind: f"runs {name_some(n)} are" if n[1:] else f"run {n[0]} is" for kind, n in lost.items()}
    message = "The {} {} left out, so the row may lack a seed or a better setting."
    return tuple(Finding(f"{kind}_run", message.format(kind, subject)) for kind, subject in subjects.items())
