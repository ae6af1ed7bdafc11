"""A SLURM job for each trial. submitit submits it, and requeues it when its time is up.

The jobs outlive the process that submitted them. So the sweep's folder has a record of each trial's job, from which a
later process adopts those that are still queued. Only `squeue` is asked, as many clusters have no `sacct`.
"""

import getpass
import json
import logging
import shutil
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from omegaconf import DictConfig, OmegaConf

from meta_exp.base.errors import UsageError
from meta_exp.base.files import write_json, write_text
from meta_exp.base.world import launched_world
from meta_exp.runs.seeds import short_hash
from meta_exp.sweeps.isolation import in_child
from meta_exp.sweeps.places import Ended
from meta_exp.sweeps.trials import Trial
from meta_exp.sweeps.workers import Work

log = logging.getLogger(__name__)
ENDS = {"BOOT_FAIL", "CANCELLED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
ADVICE = {"OUT_OF_MEMORY": " Raise hydra.launcher.mem_gb.", "TIMEOUT": " Raise hydra.launcher.max_num_timeout."}
USUAL_REASONS = ("None", "Priority", "Resources", "BeginTime", "JobArrayTaskLimit", "Prolog", "Cleaning", "Nodes req")
LARGEST_ARRAY = 1000  # SLURM's default limit
SOONEST, LATEST = 1.0, 30.0  # seconds between two questions to the scheduler, which other users share
FILE_DELAY = 90  # seconds. NFS may take a minute to show a file that another machine has written.
NOT_OF_SLURM = ("name", "timeout_min", "mem_gb", "nodes", "cpus_per_task", "gpus_per_node", "tasks_per_node")


def is_slurm(master: DictConfig) -> bool:
    return master.hydra.launcher._target_.endswith(".SlurmLauncher")


class Record(NamedTuple):
    id: str
    launch: str  # a hash of what it does with its trial, such as pausing at a rung or meta-testing


@dataclass
class Job:
    """What a node runs. Its `outcome` file says why the trial's process failed, and is empty if it didn't."""

    work: Work
    outcome: Path
    id: str = ""  # It is empty until the job is submitted.
    is_inherited: bool = False  # An earlier process submitted it, and it may be over or may do something else.
    gone_since: float | None = None

    def __call__(self) -> None:
        problem = ""
        try:
            in_child(self.work)
        except UsageError as error:
            problem = str(error)
        if not launched_world().rank:
            write_text(self.outcome, problem)

    def checkpoint(self) -> Any:
        """submitit requeues only a job that has this method. The trial resumes from its own folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    @property
    def launch(self) -> str:
        trial, config = self.work.trial, self.work.trial.config_to_run()
        return short_hash([config["stage"], config["steps"], trial.pause_at, trial.is_winner])


class Slurm:
    def __init__(self, master: DictConfig) -> None:
        if missing := [name for name in ("sbatch", "squeue", "srun") if not shutil.which(name)]:
            raise UsageError(f"This machine has no SLURM ({missing[0]}). Use a login node, or leave launcher out.")
        self.options = cast(dict[str, Any], OmegaConf.to_container(master.hydra.launcher, resolve=True))
        self._executor()  # This checks the options.
        self.folder = Path(master.hydra.sweep.dir) / ".submitit"
        file = self.folder / "jobs.json"
        stored = json.loads(file.read_bytes()) if file.exists() else {}
        self.records = {name: Record(*record) for name, record in stored.items()}  # by the name of a trial's folder
        self.jobs, self.notes = dict[str, Job](), set[str]()
        self.pause, self.next_question = SOONEST, 0.0

    def has_room(self, trial: Trial) -> bool:
        return True

    def start(self, work: Work) -> None:
        name = work.trial.folder.path.name
        record = self.records.get(name)
        self.jobs[name] = Job(work, self.folder / "outcomes" / name, record.id if record else "", bool(record))
        self.pause, self.next_question = SOONEST, 0.0

    def wait(self, seconds: float) -> Ended:
        deadline = time.monotonic() + seconds
        while True:
            problems = self._ask_scheduler() if time.monotonic() >= self.next_question else {}
            self._submit([name for name, job in self.jobs.items() if not job.id])
            for name, job in self.jobs.items():
                if not job.is_inherited and job.outcome.exists():
                    problems[name] = job.outcome.read_text(encoding="utf-8")
            if problems or time.monotonic() >= deadline:
                break
            time.sleep(SOONEST)
        if problems:
            self._write_records(dict.fromkeys(problems))
        return [(self.jobs.pop(name).work.trial, problem or None) for name, problem in problems.items()]

    def close(self) -> None:
        if ids := [job.id for job in self.jobs.values() if job.id]:
            arrays = " ".join(dict.fromkeys(each.partition("_")[0] for each in ids))
            log.info("The sweep's SLURM jobs go on, and a resume adopts them. To end them instead: scancel %s", arrays)

    def _ask_scheduler(self) -> dict[str, str]:
        """Returns why each lost job has ended. An inherited one is adopted, or else is due for submission."""
        self.pause, now = min(1.5 * self.pause, LATEST), time.monotonic()
        self.next_question, problems = now + self.pause, {}
        if not any(job.id for job in self.jobs.values()) or (queue := self._read_queue()) is None:
            return {}
        for name, job in self.jobs.items():
            state, reason = queue.get(job.id, ("gone", ""))
            if state not in (*ENDS, "COMPLETED", "gone"):
                job.gone_since = None
                if job.is_inherited and self.records[name].launch == job.launch:
                    job.is_inherited = False
                    log.info("Adopted SLURM job %s: %s", job.id, job.work.trial.name)
                if state == "PENDING" and not reason.startswith(USUAL_REASONS):
                    self._note(f"SLURM holds back jobs of this sweep, and gives the reason {reason}.")
            elif job.is_inherited:
                job.id, job.is_inherited = "", False
            elif job.id:
                job.gone_since = job.gone_since or now
                if state in ENDS or now - job.gone_since >= FILE_DELAY:
                    logs = self.options["submitit_folder"].replace("%j", job.id)
                    what = f"ended as {state}" if state in ENDS else "left the queue without a result"
                    problems[name] = f"SLURM job {job.id} {what}.{ADVICE.get(state, '')} Its logs are in {logs}."
        return problems

    def _read_queue(self) -> dict[str, tuple[str, str]] | None:
        """The state and the reason of each of the user's jobs. A scheduler that doesn't answer has lost no job."""
        command = ["squeue", "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r"]
        answer = subprocess.run([*command, f"--user={getpass.getuser()}"], capture_output=True, text=True)
        if answer.returncode:
            self._note(f"squeue fails, so the sweep waits and asks again: {answer.stderr.strip()}")
            return None
        rows = (line.strip().split("|", 2) for line in answer.stdout.splitlines() if line.count("|") >= 2)
        return {job: (state, reason) for job, state, reason in rows}

    def _submit(self, names: list[str]) -> None:
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        for array in (names[first : first + LARGEST_ARRAY] for first in range(0, len(names), LARGEST_ARRAY)):
            jobs = [self.jobs[name] for name in array]
            for job in jobs:
                job.outcome.unlink(missing_ok=True)
            try:
                submitted = self._executor().submit_array(jobs)
            except (FailedJobError, FailedSubmissionError) as error:
                raise UsageError(
                    f"SLURM refused the jobs: {' '.join(str(error).split())}\nChange the hydra.launcher keys, such as "
                    "partition, account or gpus_per_node. Under a limit on queued jobs, add parallel=N."
                ) from None
            for job, each in zip(jobs, submitted, strict=True):
                job.id = each.job_id
            self._write_records({name: Record(job.id, job.launch) for name, job in zip(array, jobs, strict=True)})
            log.info("Submitted SLURM job %s, for %d of the trials.", jobs[0].id.partition("_")[0], len(jobs))

    def _executor(self) -> Any:
        from submitit import AutoExecutor

        options = {key: value for key, value in self.options.items() if key != "_target_"}
        folder, timeouts = options.pop("submitit_folder"), options.pop("max_num_timeout")
        executor = AutoExecutor(folder, "slurm", slurm_max_num_timeout=timeouts)
        try:
            executor.update_parameters(**{k if k in NOT_OF_SLURM else f"slurm_{k}": v for k, v in options.items()})
        except (NameError, ValueError, AssertionError) as error:  # submitit raises these for a bad option.
            raise UsageError(f"hydra.launcher: {str(error).splitlines()[0]}") from None
        return executor

    def _write_records(self, changes: dict[str, Any]) -> None:
        self.records = {name: record for name, record in (self.records | changes).items() if record}
        write_json(self.folder / "jobs.json", self.records)

    def _note(self, message: str) -> None:
        if message not in self.notes:
            log.warning("%s", message)
        self.notes.add(message)
