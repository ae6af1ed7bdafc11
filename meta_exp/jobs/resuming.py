"""Finding where a stored run stands, and refusing to go on if that would lose or mix its results."""

import hashlib
import json
from dataclasses import asdict, replace

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Split
from meta_exp.config.build import build_protocol
from meta_exp.config.command import shell_override
from meta_exp.config.keys import Config, Settings
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.core.objective import Return
from meta_exp.core.tasks import drawn_tasks
from meta_exp.runs.checkpoint import Checkpoint, Progress, advice_without
from meta_exp.runs.folder import RunFolder
from meta_exp.runs.results import Results, Scores
from meta_exp.runs.sweep_state import FIRST_STAGES
from meta_exp.training.evaluation import digest_tasks


def refuse_if_taken(folder: RunFolder) -> None:
    ours = (folder.config_file, folder.results_file, folder.metrics_file, folder.splits_file)
    subfolders = (folder.best_checkpoint.parent, folder.figures, folder.path / FIRST_STAGES)
    if taken := [path.name for path in (*ours, *subfolders) if path.exists()]:
        resume = f", or continue that run: meta-train {shell_override('resume', folder.path)}"
        raise UsageError(
            f"{folder.path} already holds {taken[0]}, and a new run never overwrites one. "
            f"Choose another hydra.run.dir{resume if folder.holds_run() else '.'}"
        )


def restore(folder: RunFolder, settings: Settings, algorithm: Algorithm) -> tuple[Checkpoint | None, Progress]:
    """Load the run's latest weights, if it has any. Returns their checkpoint, and how far the run has come."""
    checkpoint = None if settings.checkpoint else _state_to_resume(folder, settings.steps)
    if not checkpoint:
        return None, Progress()
    checkpoint.load_into(algorithm)
    progress = Progress(**checkpoint.progress)
    # What callbacks learn from validating the start isn't saved, so a run that has come no further starts again.
    if settings.callbacks and settings.steps and not progress.step:
        return None, Progress(train_seconds=progress.train_seconds)
    if progress.step > settings.steps:
        raise UsageError(f"steps={settings.steps}, but the run is at step {progress.step}.")
    limits = ("steps", "patience", "trainer")
    if checkpoint.optimizers and any(checkpoint.config[key] != getattr(settings, key) for key in limits):
        progress.stopped_early = False
    return checkpoint, progress


def _state_to_resume(folder: RunFolder, steps: int) -> Checkpoint | None:
    """The state from which the run goes on to `steps`, or None if it has none yet and starts from the beginning."""
    if folder.last_checkpoint.exists():
        last = Checkpoint.load(folder.last_checkpoint)
        if last.progress["best"]:
            Checkpoint.load(folder.best_checkpoint)  # The meta-test needs it, so damage must show before training.
        return last

    results = folder.find_results() or Results()
    if results.val and results.steps_done == steps == folder.read_config()["steps"]:
        # Training is over, and the meta-test needs only the best weights.
        rows = len(folder.read_metrics())
        progress = Progress(steps, steps, results.train_seconds, rows, results.val.as_json())
        return replace(Checkpoint.load(folder.best_checkpoint), progress=asdict(progress))
    # A run that was killed while saving for the first time has a best.ckpt, but has recorded no score.
    if results.val or results.test or (not folder.results_file.exists() and folder.best_checkpoint.exists()):
        raise UsageError(
            f"{folder.last_checkpoint} is missing, so training can't continue. Starting again would overwrite the "
            f"run's best weights and scores. {advice_without(folder.last_checkpoint)}"
        )
    return None


def earlier_engines(results: Results) -> dict[str, str]:
    """The engine that the run has used so far, under its kind of device. On another kind, `auto` chooses again."""
    device = results.audit.get("device")
    return {device: results.engine} if device and results.engine else {}


def refuse_changed_data(source: TaskSource, config: Config, folder: RunFolder) -> None:
    """Compare the data with that on which the run in `folder` got its scores."""
    classes = source.class_names()
    if folder.splits_file.exists() and folder.read_splits() != json.loads(json.dumps(classes)):
        raise UsageError(
            f"The data's classes differ from those in {folder.splits_file}. Restore them, or start anew in another "
            "folder."
        )
    if source.objective.name == Return.name or not folder.results_file.exists():
        return
    results = folder.read_results()
    if results.data_digest:  # It covers the training examples too, and no machine rounds it otherwise.
        if (results.steps_done or results.val or results.test) and results.data_digest != source.data_digest:
            raise UsageError(
                f"The data or the encoder has changed since {folder.path} was scored, so new scores can't be ranked "
                "against the stored ones. Restore it, or start anew in another folder."
            )
        # Equal data may still give a test other episodes, if an earlier version let a leak into them. An encoder's
        # features can't be compared, as each machine rounds them otherwise.
        if not config["checkpoint"] or config["encoder"]:
            return
    splits: tuple[Split, ...] = ("val",) if config["stage"] == "train" else ("val", "test")
    for split in splits:
        if (scores := results.scores(split)) and scores.episodes != _hash_episodes(source, split, config, scores):
            problem = (
                f"The data, or how it is checked for leaks, has changed since {folder.path} was scored: its {split} "
                "episodes are no longer the same, so new scores can't be ranked against the stored ones."
            )
            if any(classes.values()):
                raise UsageError(f"{problem} Restore the data, or start anew in another folder.")
            message = f"{problem} If your source generates its tasks, this processor may just round otherwise."
            findings.report(findings.Kind.INEXACT_RESUME, message)


def _hash_episodes(source: TaskSource, split: Split, config: Config, scores: Scores) -> str:
    shape, protocol = Shape(config["n_way"], config["k_shot"], config["n_query"]), build_protocol(config)
    episodes = (drawn_tasks(source, split, shape, range(n, n + 1), protocol) for n in range(scores.tasks))
    return hashlib.sha256(b"".join(digest_tasks(episode)[0] for episode in episodes)).hexdigest()[:16]
