"""A SLURM job for each trial, through submitit."""

import shutil
import time
from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.places import Ended
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import Work

SHARED = ("name", "timeout_min", "mem_gb", "nodes", "cpus_per_task", "gpus_per_node", "tasks_per_node")


def is_slurm(master: DictConfig) -> bool:
    return "submitit" in master.hydra.launcher._target_


@dataclass(frozen=True)
class _Requeued:
    work: Work

    def __call__(self) -> str | None:
        try:
            return in_child(self.work)
        except UsageError as error:
            return str(error)

    def checkpoint(self) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


class Slurm:
    def __init__(self, master: DictConfig) -> None:
        self.master, self.jobs = master, list[tuple[Trial, Any]]()
        self.cluster = "slurm" if "SlurmLauncher" in master.hydra.launcher._target_ else "local"
        if self.cluster == "slurm" and not shutil.which("srun"):
            raise UsageError("This machine has no SLURM (srun). Launch from a login node, or leave launcher out.")

    def has_room(self, trial: Trial) -> bool:
        return True

    def start(self, work: Work) -> None:
        from submitit import AutoExecutor

        launcher = self.master.hydra.launcher
        options = {key: launcher[key] for key in launcher if key not in ("_target_", "submitit_folder", "name")}
        options = {key: OmegaConf.to_container(v) if OmegaConf.is_config(v) else v for key, v in options.items()}
        timeouts = {"slurm_max_num_timeout": options.pop("max_num_timeout", 3)}
        executor = AutoExecutor(work.trial.folder.path.parent / ".submitit/%j", self.cluster, **timeouts)
        executor.update_parameters(**{key if key in SHARED else f"slurm_{key}": v for key, v in options.items()})
        self.jobs.append((work.trial, executor.submit(_Requeued(work))))

    def wait(self, seconds: float) -> Ended:
        time.sleep(1)
        done = [each for each in self.jobs if each[1].done()]
        self.jobs = [each for each in self.jobs if not any(each is other for other in done)]
        return [(trial, str(job.exception() or "") or job.result()) for trial, job in done]

    def close(self) -> None:
        """The jobs go on."""
