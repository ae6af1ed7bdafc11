"""Starts a throwaway SLURM of one node, and runs meta_exp's cluster cases on it.

sudo make slurm-check                        # needs Linux, and Debian's slurm-wlm, munge and iproute2
sudo make slurm-check ARGS="srun adoption"

It all lives in a temporary folder, and in namespaces of its own: the network has only loopback, and every daemon and
job ends with this script.
"""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

TRAIN = [sys.executable, "-m", "meta_exp.train"]
RUN = ["dataset=sinusoid", "logger=none", "engine=loop", "figures=none", "val_tasks=2", "test_tasks=4"]
RUN += ["meta_batch_size=3", "algorithm.test_inner_steps=1"]
SWEEP = [*RUN, "launcher=slurm", "hydra.sweep.dir=sweep", "hydra.launcher.gpus_per_node=null"]
SWEEP += ["hydra.launcher.cpus_per_task=1", "hydra.launcher.mem_gb=1"]
ENDLESS = ["steps=100000000", "val_every=20"]
PATIENCE = 900  # seconds
CONFIG = """
ClusterName=throwaway
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.socket
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
MessageTimeout=60
KillWait=15
NodeName=node NodeHostname={host} NodeAddr=127.0.0.2 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES
"""


def output(*command: str, code: int | None = 0) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=PATIENCE)
    assert code in (None, done.returncode), f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}"
    assert "Traceback" not in done.stdout or code is None, done.stdout
    return done.stdout


def until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The wait ran out."
        time.sleep(1)


def started(*words: str) -> subprocess.Popen:
    return subprocess.Popen([*TRAIN, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def jobs(states: str = "all") -> list[str]:
    return output("squeue", "--noheader", "--array", "--format=%i", f"--states={states}").split()


def results(pattern: str) -> list[dict]:
    return [json.loads(file.read_bytes()) for file in sorted(Path().glob(f"{pattern}/results.json"))]


def steps_done(pattern: str) -> int:
    return max((each["steps_done"] for each in results(pattern)), default=0)


def refusal() -> None:
    """A refused sbatch is explained. The login node accepts precision=tf32, though it has no GPU."""
    said = output(*TRAIN, *SWEEP, "seed=0,1", "precision=tf32", "hydra.launcher.partition=missing", code=2)
    assert "SLURM refused" in said, said
    assert "invalid partition" in said.lower(), said


def adoption() -> None:
    """Launch, log out and come back: the resume submits no trial again, and goes on to test the winner."""
    output("scontrol", "update", "PartitionName=main", "State=DOWN")
    before, launcher = len(jobs()), started(*SWEEP, "steps=4", "meta_lr=1e-3,1e-2")
    until(Path("sweep/.submitit/jobs.json").exists)
    launcher.send_signal(signal.SIGHUP)
    launcher.wait()
    assert len(jobs("pending")) == 2
    launcher = started("resume=sweep")
    assert any("Adopted" in line for line in launcher.stdout or ())
    output("scontrol", "update", "PartitionName=main", "State=UP")
    said = launcher.communicate(timeout=PATIENCE)[0]
    assert (launcher.returncode, len(jobs()) - before) == (0, 3), said
    assert sorted(bool(each["test"]) for each in results("sweep/*")) == [False, True]


def requeue() -> None:
    """A trial whose time is up is requeued and goes on. One that is cancelled fails with a plain message."""
    launcher = started(*SWEEP, *ENDLESS)
    until(lambda: steps_done("sweep/*"))
    (job,), (log,) = jobs("running"), Path().glob("sweep/*/train.log")
    output("scancel", "--signal=USR2", job)
    until(lambda: jobs("pending"))
    output("scontrol", "update", f"JobId={job}", "StartTime=now")  # SLURM would wait for two minutes.
    until(lambda: "Resuming from meta-step" in log.read_text())
    output("scancel", job)
    said = launcher.communicate(timeout=PATIENCE)[0]
    assert (launcher.returncode, f"job {job} ended as CANCELLED" in said, "Traceback" in said) == (1, True, False), said


def own_script() -> None:
    """One sbatch script with resume=auto starts a run on two tasks, and after a stop continues it."""
    command = " ".join(["srun", *TRAIN, *RUN, *ENDLESS, "resume=auto", "hydra.run.dir=run"])
    for _ in range(2):
        reached = steps_done("run")
        job = output("sbatch", "--parsable", "--ntasks=2", f"--wrap={command}").strip()
        until(lambda: steps_done("run") > reached or not jobs("pending,running"))  # noqa: B023
        output("scancel", job)
        until(lambda: not jobs("running,completing"))
        assert f"Stopped at meta-step {steps_done('run')}." in Path("run/train.log").read_text()
    assert f"Resuming from meta-step {reached}." in Path("run/train.log").read_text()


def srun() -> None:
    """Under srun -n2 and under torchrun, one run spans both processes, and learns what one process does."""
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    for name, command in {"one": TRAIN, "srun": ["srun", "-n2", *TRAIN], "torchrun": [*torchrun, *TRAIN[1:]]}.items():
        said = output(*command, *RUN, "steps=5", "optimizer=sgd", f"hydra.run.dir={name}")
        (one,), (found,) = results("one"), results(name)
        assert (said.count("Run folder"), found["hardware"].startswith("2 processes")) == (1, name != "one"), said
        for expected, score in zip(one["test"]["per_task"], found["test"]["per_task"], strict=True):
            assert abs(score - expected) < 1e-4 * expected


def wide_trial() -> None:
    """A sweep's job with two tasks trains both stages of its trial on both."""
    stages = ["pretrain=finetune_sinusoid_paper", "first_stage.steps=2", "first_stage.val_tasks=2", "steps=2"]
    output(*TRAIN, *SWEEP, *stages, "stage=train", "hydra.launcher.tasks_per_node=2")
    found = results("sweep/.pretrain/*") + results("sweep/*")
    assert [(each["status"], each["hardware"][:11]) for each in found] == [("finished", "2 processes")] * 2


CASES = {case.__name__: case for case in (refusal, adoption, requeue, own_script, srun, wide_trial)}


def start_slurm(root: Path) -> None:
    host = socket.gethostname()
    output("ip", "link", "set", "lo", "up")
    output("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    root.chmod(0o755)  # munge insists that anyone can reach its socket.
    (root / "slurm.conf").write_text(CONFIG.format(host=host, root=root))
    (root / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    os.environ.update(SLURM_CONF=str(root / "slurm.conf"), MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    output("mungekey", "--create", f"--keyfile={root}/munge.key")
    files = [f"--{name}-file={root}/munge.{name}" for name in ("key", "log", "pid", "seed")]
    output("munged", f"--socket={root}/munge.socket", *files)
    for daemon in (["slurmctld"], ["slurmd", "-N", "node"]):
        subprocess.run(daemon, check=True)
    until(lambda: "idle" in output("sinfo", "--noheader", "--format=%T", code=None))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"some of: {', '.join(CASES)}")
    if unknown := {*(names := parser.parse_args().cases or CASES)} - {*CASES}:
        parser.error(f"There is no case {unknown.pop()}.")
    if not os.environ.pop("IN_OWN_NAMESPACES", ""):
        namespaces = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", [*namespaces, "env", "IN_OWN_NAMESPACES=1", sys.executable, *sys.argv])
    # When a namespace's first process ends, Linux kills the others. Until then it collects the orphans, or SLURM
    # would take a job's remains for alive.
    if checker := os.fork():
        while (ended := os.wait())[0] != checker:
            pass
        sys.exit(os.waitstatus_to_exitcode(ended[1]))
    with TemporaryDirectory(ignore_cleanup_errors=True) as root:
        start_slurm(Path(root))
        for name in names:
            Path(root, name).mkdir()
            os.chdir(Path(root, name))
            CASES[name]()
            print(f"passed: {CASES[name].__doc__}", flush=True)


if __name__ == "__main__":
    main()
