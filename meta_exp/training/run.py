"""Taking a run folder from wherever it stands to its end: meta-train, select on meta-validation, meta-test."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from matplotlib.figure import Figure
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from meta_exp.core.devices import cuda_arithmetic
from meta_exp.errors import BUSY, OUT_OF_MEMORY, DivergedError, UsageError, is_disk_full, is_out_of_memory
from meta_exp.figures.curves import curve_figures
from meta_exp.keys import Config
from meta_exp.logs import log_to_file
from meta_exp.runs.folder import RunFolder, atomic_write, write_json
from meta_exp.runs.results import new_results
from meta_exp.tracebacks import describe_error
from meta_exp.training import distributed, resuming, stopping
from meta_exp.training.checkpoint import Checkpoint, Progress
from meta_exp.training.devices import describe_hardware
from meta_exp.training.display import Display
from meta_exp.training.experiment import Experiment, prepare
from meta_exp.training.module import MetaModule
from meta_exp.training.recorder import Recorder
from meta_exp.training.reinforcement import ReinforcementModule
from meta_exp.training.supervised import SupervisedModule
from meta_exp.training.tracking import Tracker

log = logging.getLogger(__name__)


def run(config: Config, folder: RunFolder, command: str, fresh: bool = False, bar: bool = True) -> dict[str, Any]:
    """Returns the results, whose `status` says how the run ended. Bad input raises before anything is written."""
    with _explaining_memory():
        experiment = prepare(config)
    with _exclusive(folder):
        if fresh:
            resuming.refuse_if_taken(folder)
        resuming.refuse_changed_data(experiment.source, config, folder)
        earlier = folder.read_results() if folder.results_file.exists() else {}
        results = new_results(config, command) | earlier | {"status": "interrupted", "error": None}
        engine = results["engine"] if _kind_of_device(results) == experiment.device.type else None
        follow = partial(_follow, config, folder, engine)
        with distributed.process_group(experiment.processes, experiment.device, follow), _arithmetic(config):
            with _explaining_memory():
                module = _restore(experiment, folder, engine)
            with log_to_file(folder.path / "train.log"), stopping.on_signals():
                _lead(module, folder, results, bar)
    return results


def rehearse(config: Config) -> None:
    """Raise what `run` would raise for bad input, without a folder."""
    with _explaining_memory():
        _module(prepare(config), earlier_engine="loop")


def _kind_of_device(results: dict[str, Any]) -> str:
    """Of the run's last launch. A run without an audit names only its hardware."""
    hardware = results["hardware"] or ""
    return (results.get("audit") or {}).get("device") or ("cpu" if "CPU, " in hardware else "cuda")


def _arithmetic(config: Config) -> AbstractContextManager:
    return cuda_arithmetic(config["precision"] == "tf32", config["deterministic"])


def _module(experiment: Experiment, earlier_engine: str | None) -> MetaModule:
    if experiment.source.metric == "return":
        return ReinforcementModule(experiment)
    return SupervisedModule(experiment, experiment.settings.engine, earlier_engine)


def _lead(module: MetaModule, folder: RunFolder, results: dict[str, Any], bar: bool) -> None:
    experiment = module.experiment
    _describe(module, folder, results)
    tracker = Tracker(experiment.config, folder, experiment.source.metric)
    recorder = Recorder(module, folder, results, tracker)
    try:
        _run_stages(module, folder, [recorder, Display(module, bar)])
        if experiment.settings.figures != "none":
            module.to(experiment.device).eval()  # Lightning leaves it on the CPU
            _save_figures(curve_figures(folder.read_metrics(), results) | module.figures(), folder)
        results["status"] = "finished"
    except (stopping.Stopped, KeyboardInterrupt, SystemExit):
        log.info("Stopped at meta-step %d.", results["steps_done"])
    except Exception as error:
        if is_disk_full(error):  # The run isn't at fault, so it stays `interrupted`.
            raise
        log.debug("The run failed.", exc_info=True)
        results.update(status="failed", error=_explain_failure(error))
        if isinstance(error, DivergedError) and results["val"] and experiment.settings.figures != "none":
            _save_figures(curve_figures(folder.read_metrics(), results), folder)
    finally:
        try:
            recorder.update_results()
        finally:
            tracker.log_outcome(results, module.progress.metric_rows)
            tracker.finish(failed=results["status"] == "failed")


def _follow(config: Config, folder: RunFolder, engine: str | None) -> None:
    """What the other processes of `device=ddp` do: the same computation, and no writing."""
    with suppress(DivergedError), _arithmetic(config):  # the first process reports it
        _run_stages(_restore(prepare(config), folder, engine), folder, callbacks=[])


def _restore(experiment: Experiment, folder: RunFolder, engine: str | None) -> MetaModule:
    if experiment.settings.checkpoint:
        checkpoint: Checkpoint | None = Checkpoint.load(Path(experiment.settings.checkpoint))
    else:
        checkpoint = resuming.state_to_resume(folder, experiment.settings.steps)
    if checkpoint:
        checkpoint.load_into(experiment.algorithm)
        checkpoint.warn_of_seen_classes(experiment.source.class_names()["test"])
    module = _module(experiment, engine)
    if checkpoint and not experiment.settings.checkpoint:
        module.progress = Progress(**checkpoint.progress)
        if module.count_epochs():
            for optimizer, state in zip(module.meta_optimizers, checkpoint.optimizers, strict=True):
                optimizer.load_state_dict(state)
        if module.progress.step > experiment.settings.steps:
            raise UsageError(f"steps={experiment.settings.steps}, but the run is at step {module.progress.step}.")
    return module


def _describe(module: MetaModule, folder: RunFolder, results: dict[str, Any]) -> None:
    """Write what is known before the first step."""
    experiment, progress = module.experiment, module.progress
    hardware = describe_hardware(experiment.device, experiment.processes)
    results.update(metric=experiment.source.metric, engine=module.engine_name, audit=module.audit, val=progress.best)
    if module.count_epochs() or not results["hardware"]:
        versions = {"meta_exp": version("meta-exp"), "torch": str(torch.__version__)}
        results.update(test=None, hardware=hardware, versions=versions)
    # The rows after the checkpoint are dropped, because the run will write them again.
    rows = [row for row in folder.read_metrics(progress.metric_rows) if row["step"] <= progress.step]
    folder.write_config(experiment.config | {"resume": None})
    folder.write_results(results)
    write_json(folder.splits_file, experiment.source.class_names())
    if experiment.settings.stage != "test":
        folder.write_metrics(rows)
    reason = f" ({module.engine_reason})" if module.engine_reason else ""
    log.info(
        "%s on %s: %s, engine=%s%s", results["algorithm"], results["dataset"], hardware, module.engine_name, reason
    )
    if progress.step and module.count_epochs():
        log.info("Resuming from meta-step %d.", progress.step)


def _run_stages(module: MetaModule, folder: RunFolder, callbacks: list[Callback]) -> None:
    settings = module.settings
    with _quiet_lightning():
        if settings.stage != "test":
            if module.count_epochs():
                _trainer(module, callbacks).fit(module)
            distributed.barrier()
            Checkpoint.load(folder.best_checkpoint).load_into(module.algorithm)
        if settings.stage != "train":
            _trainer(module, callbacks).test(module, verbose=False)


class _Trainer(Trainer):
    """Lightning always adds a SIGTERM handler, which ends the run without saving it. `stopping` handles the signal."""

    @property
    def received_sigterm(self) -> bool:
        return False


def _trainer(module: MetaModule, callbacks: list[Callback]) -> Trainer:
    device = module.experiment.device
    return _Trainer(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        plugins=[LightningEnvironment()],  # or under SLURM it would requeue and count processes itself
        callbacks=callbacks,
        max_epochs=module.count_epochs(),
        reload_dataloaders_every_n_epochs=1,
        num_sanity_val_steps=0,
        inference_mode=False,  # adaptation takes gradients in evaluation too
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _save_figures(figures: dict[str, Figure], folder: RunFolder) -> None:
    for name, figure in figures.items():
        with atomic_write(folder.figures / f"{name}.png") as file:
            figure.savefig(file, format="png", dpi=110)


def _explain_failure(error: Exception) -> str:
    if isinstance(error, DivergedError | UsageError):
        return str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    return f"{describe_error(error)}\nThe run's train.log has the traceback."


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UsageError(f"{OUT_OF_MEMORY} Failing that, lower meta_batch_size or use a smaller learner.") from None


@contextmanager
def _exclusive(folder: RunFolder) -> Iterator[None]:
    lock = FileLock(folder.path / ".lock")
    try:
        lock.acquire(timeout=5)  # a process that was just stopped may still be saving
    except Timeout:
        raise UsageError(f"{BUSY} is running in {folder.path}. Stop it, or wait for it.") from None
    try:
        yield
    finally:
        lock.release()
        if not folder.holds_run():  # refused: leave nothing behind
            Path(lock.lock_file).unlink(missing_ok=True)


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its tips and warnings are about data loaders, optimisers and modes that this module handles itself."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        yield
