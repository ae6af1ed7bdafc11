"""Sweeps on a stand-in for SLURM, whose words are those of version 22.05. `make slurm-check` uses the real one."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import in_new_process
from submitit.core.submission import process_job
from submitit.core.utils import DelayedSubmission

from meta_exp.jobs import run as jobs
from meta_exp.runs.folder import RunFolder
from meta_exp.sweeps import checks, slurm

SBATCH = """
[ -e refuse ] && echo "sbatch: error: Batch job submission failed: Invalid partition name specified" >&2 && exit 1
echo >> submissions; id=$(($(wc -l < submissions)))
last=$(sed -n 's/^#SBATCH --array=0-\\([0-9]*\\).*/\\1/p' "$1")
if [ -z "$last" ]; then echo "$id|PENDING|Priority"; else seq -f "${id}_%g|PENDING|Priority" 0 "$last"; fi >> queue
echo "Submitted batch job $id"
"""
SQUEUE = """
[ -e down ] && echo "slurm_load_jobs error: Unable to contact slurm controller" >&2 && exit 1
cat queue
"""
GRID = "launcher=slurm meta_lr=0.1,0.2"


class Cluster:
    """Each second that the sweep sleeps, the next of the `events` happens. After the last one, a queued job runs."""

    def __init__(self):
        self.now, self.events = 1.0, []

    def sleep(self, seconds):
        self.now += slurm.LATEST
        assert self.now < 100 * slurm.LATEST
        (self.events.pop(0) if self.events else self.run_next)()

    def queue(self):
        return dict(line.split("|")[:2] for line in Path("queue").read_text().splitlines())

    def set(self, job, state):
        states = self.queue() | {job: state}
        Path("queue").write_text("".join(f"{each}|{state}|None\n" for each, state in states.items() if state))

    def run_next(self):
        for job in [job for job, state in self.queue().items() if state == "PENDING"][:1]:
            DelayedSubmission.load(f"sweep/.submitit/{job}/{job}_submitted.pkl").result()
            self.set(job, "COMPLETED")


def log_out():
    raise KeyboardInterrupt


@pytest.fixture
def cluster(made_up, monkeypatch):
    Path("bin").mkdir()
    Path("queue").touch()
    for name, script in {"sbatch": SBATCH, "squeue": SQUEUE, "srun": "", "scontrol": '\necho "$@" > scontrol'}.items():
        Path("bin", name).write_text(f"#!/bin/sh{script}")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "in_child", lambda work: work())
    cluster = Cluster()
    monkeypatch.setattr(slurm, "time", SimpleNamespace(sleep=cluster.sleep, monotonic=lambda: cluster.now))
    return cluster


def test_a_resume_adopts_queued_jobs_even_if_the_scheduler_is_silent_at_first(made_up, cluster, capsys):
    cluster.events = [log_out]
    assert made_up(GRID) == 130
    assert "scancel 1\n" in capsys.readouterr().out
    cluster.run_next()
    Path("down").touch()
    cluster.events = [Path("down").unlink]
    assert made_up.resume() == 0
    assert cluster.queue() == {"1_0": "COMPLETED", "1_1": "COMPLETED", "2": "COMPLETED"}
    assert [config["meta_lr"] for config in (*made_up.trained, *made_up.tested)] == [0.2, 0.1]


def test_a_job_that_was_lost_meanwhile_or_does_something_else_is_submitted_anew(made_up, cluster):
    cluster.events = [log_out]
    assert made_up(f"{GRID} prune=halving stage=train") == 130
    cluster.set("1_0", None)
    assert made_up.resume("prune=none") == 0
    assert list(cluster.queue()) == ["1_1", "2", "3"]
    assert [run.results.steps_done for cell in made_up.cells() for each in cell.settings for run in each.runs] == [4, 4]


def test_a_refusal_is_explained_and_fails_no_trial(made_up, cluster, capsys):
    assert (made_up(f"{GRID} +hydra.launcher.nonsense=1"), Path("sweep").exists()) == (2, False)
    assert "Unknown argument 'nonsense'" in capsys.readouterr().err
    Path("refuse").touch()
    assert made_up(GRID) == 2
    assert "SLURM refused the jobs: sbatch: error: Batch job submission failed" in capsys.readouterr().err
    assert not list(Path("sweep").glob("*/results.json"))


@pytest.mark.parametrize(("state", "message"), [("NODE_FAIL", "ended as NODE_FAIL"), (None, "left the queue")])
def test_a_lost_job_fails_its_own_trial_only(made_up, cluster, state, message):
    cluster.events = [lambda: cluster.set("1_0", state)]
    assert made_up(GRID) == 0
    (lost,) = Path("sweep").glob("*_0.1-*")
    assert f"SLURM job 1_0 {message}" in RunFolder(lost).read_results().error
    assert [config["meta_lr"] for config in made_up.tested] == [0.2]


@pytest.mark.slow
def test_a_job_outlives_sigterm_and_is_requeued_and_resumed_on_sigusr2(made_up, cluster, monkeypatch):
    def run_twice():
        signals = {"SIGTERM_DRAW": "2", "SIGNAL": "SIGUSR2", "TARGET": "parent", "DRAW": "4", "MARK": "mark"}
        for name, value in {"SLURM_JOB_ID": "1", "SUBMITIT_EXECUTOR": "slurm"}.items():
            monkeypatch.setenv(name, value)
        for name, value in signals.items():
            monkeypatch.setenv(f"TOY_{name}", value)
        with pytest.raises(SystemExit):
            in_new_process(process_job, "sweep/.submitit/%j")
        assert Path("scontrol").read_text() == "requeue 1\n"
        in_new_process(process_job, "sweep/.submitit/%j")

    cluster.events = [run_twice]
    assert made_up("launcher=slurm stage=train engine=loop dataset._target_=toys.Signalling") == 0
    (trial,) = Path("sweep").glob("maml-*")
    assert RunFolder(trial).read_results().status == "finished"
    assert "Resuming from meta-step 3" in (trial / "train.log").read_text()


def test_the_login_node_needs_no_gpu_and_encodes_nothing(made_up, cluster, monkeypatch):
    rehearsed = []
    monkeypatch.setattr(checks, "in_child", lambda work: work())
    monkeypatch.setattr(jobs, "rehearse", rehearsed.append)
    cluster.events = [log_out] * 2
    assert made_up(f"{GRID} device=gpu precision=tf32") == 130
    assert made_up.command("launcher=slurm", "dataset=text", "dataset.path=texts.csv", "hydra.sweep.dir=texts") == 130
    assert [(each["encoder"], each["device"]["kind"], each["precision"]) for each in rehearsed] == [
        (None, "cpu", "float32")
    ]
