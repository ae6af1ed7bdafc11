"""Trials that started from, or tested, weights that have been trained again since."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import Config, flatten
from meta_exp.jobs.stored import digest_learner_weights, identify_weights
from meta_exp.runs.seeds import DIGEST_OF, START_WEIGHTS
from meta_exp.sweeps.trials import Trial, stored_runs

log = logging.getLogger(__name__)


def is_stale(config: Config) -> bool:
    """Weights that are no longer at their path have only been moved."""
    flat = flatten(config)
    known = flat["stage"] != "test" and flat.get(DIGEST_OF["learner.weights"])
    if known and digest_learner_weights(flat["learner.weights"]) not in (known, None):
        return True
    path, digest = ("checkpoint", "provenance.tested") if flat["stage"] == "test" else ("init_from", START_WEIGHTS)
    recorded = [(flat.get(path), flat.get(digest)), *flat.get("provenance.other_members", [])]
    with suppress(UsageError):
        return any(known and identify_weights(Path(str(place)))["weights"] != known for place, known in recorded)
    return False


def set_aside_stale_runs(sweep: Path, planned: Sequence[Trial]) -> None:
    """They would compete with the trials that replace them. No report looks into a hidden folder."""
    current = {trial.folder for trial in planned if not is_stale(trial.config)}
    stored = {run.folder for run in stored_runs(sweep, planned) if is_stale(run.config)}
    for folder in (stored | {trial.folder for trial in planned if trial.has_started}) - current:
        places = (sweep / ".stale" / str(number) / folder.path.name for number in count(1))
        place = next(each for each in places if not each.exists())
        place.parent.mkdir(parents=True, exist_ok=True)
        folder.path.rename(place)
        log.info("The weights that %s used have been trained again, so it has moved to %s.", place.name, place.parent)
