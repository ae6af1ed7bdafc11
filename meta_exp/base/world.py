"""The processes that torchrun or srun has started for one command, as their environment tells."""

import os
import re
from typing import NamedTuple


class World(NamedTuple):
    size: int = 1
    rank: int = 0
    local_rank: int = 0  # among the processes of this machine
    address: str = ""  # where they meet, as host:port


def launched_world() -> World:
    """torchrun comes first, because a job may start it on each machine with srun."""
    env = os.environ
    if {"WORLD_SIZE", "RANK", "MASTER_ADDR", "MASTER_PORT"} <= env.keys():
        ranks = env["WORLD_SIZE"], env["RANK"], env.get("LOCAL_RANK", env.get("SLURM_LOCALID", 0))
        return World(int(ranks[0]), int(ranks[1]), int(ranks[2]), f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}")
    if "SLURM_STEP_NUM_TASKS" not in env:  # An sbatch script has SLURM_NTASKS too, but is one process.
        return World()
    # The port differs among the jobs and steps of a machine, and lies below those that Linux hands out by itself.
    port = env.get("MASTER_PORT") or 15_000 + (16 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])) % 15_000
    address = f"{env.get('MASTER_ADDR') or first_host(env['SLURM_STEP_NODELIST'])}:{port}"
    return World(int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_PROCID"]), int(env["SLURM_LOCALID"]), address)


def first_host(hosts: str) -> str:
    """SLURM writes several names as `gpu[07-09,12],cpu3`, of which the first is `gpu07`."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).partition(",")[0]
