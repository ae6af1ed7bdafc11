"""`meta-train` as a process of its own, which can import `toys`. Each returns the exit code and the output."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import meta_exp
from meta_exp import train
from meta_exp.sweeps.isolation import IMPORTED_LATE

TIMEOUT = 900
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["shortcuts", "meta_exp.train", "meta_exp.jobs.run", "meta_exp.sweeps.sweep", *IMPORTED_LATE]
)


def forked(*arguments, cwd, **environment):
    """The process is forked from one that has imported torch, which saves seconds, and has computed nothing."""
    with tempfile.NamedTemporaryFile("r") as output:
        process = SERVER.Process(target=_main, args=(arguments, cwd, _environment(environment), output.name))
        process.start()
        process.join(TIMEOUT)
        process.kill()
        return process.exitcode, output.read()


def in_new_process(function, *arguments):
    """Returns what `function` returns in a process that has imported torch, and has computed nothing."""
    with ProcessPoolExecutor(1, SERVER, use_environment, (dict(os.environ), Path.cwd())) as pool:
        return pool.submit(function, *arguments).result(TIMEOUT)


def use_environment(environment, cwd="."):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)


def modules_imported_by(*arguments):
    meta_exp.run(arguments)
    return list(sys.modules)


def run_script(*command):
    sys.argv = list(command)
    runpy.run_path(command[0], run_name="__main__")


def _main(arguments, cwd, environment, output):
    use_environment(environment, cwd)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    sys.argv = ["meta-train", *map(str, arguments)]
    train.main()


def _environment(changes):
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path, "OMP_NUM_THREADS": "1", **changes}
    return {name: value for name, value in environment.items() if value is not None}
