"""`meta-train` as a process of its own, which can import `toys`. Each returns the exit code and the output."""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import meta_exp
from meta_exp import train

TIMEOUT = 900
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["meta_exp.train", "meta_exp.jobs.run", "meta_exp.algorithms", "wandb", "torch._dynamo"])


def launched(*arguments, cwd, **environment):
    command = [sys.executable, "-m", "meta_exp.train", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.run(command, cwd=cwd, env=_environment(environment), timeout=TIMEOUT, **pipes)
    return process.returncode, process.stdout


def forked(*arguments, cwd, **environment):
    """As `launched`, without the seconds of importing torch again."""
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
