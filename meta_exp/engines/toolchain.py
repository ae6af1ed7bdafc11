"""The C++ compiler, and the folder in which compiled code is kept between runs."""

import functools
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from filelock import FileLock
from platformdirs import user_cache_path

CACHE_FORMAT = 1


class CompileError(RuntimeError):
    """This computation can't be traced or compiled here. It still runs eagerly."""


def find_compiler() -> str | None:
    """The compiler that inductor will use."""
    return shutil.which(os.environ.get("CXX", "clang++" if platform.system() == "Darwin" else "g++"))


def run_compiler(*arguments: str) -> str:
    compiler = find_compiler()
    if compiler is None:
        raise CompileError("there is no C++ compiler: install g++, or name one in $CXX")
    result = subprocess.run([compiler, *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        raise CompileError(f"{compiler} failed\n{result.stderr}")
    return result.stdout


def cached_build(description: str, build: Callable[[Path], object]) -> Path:
    """The library that `build(path)` writes. It is built once for a description, a torch and a kind of CPU."""
    key = hashlib.sha256(f"{CACHE_FORMAT} {torch.__version__} {_target()} {description}".encode()).hexdigest()
    root = Path(os.environ.get("META_EXP_CACHE") or user_cache_path("meta_exp")) / "compiled"
    folder = root / key[:32]
    try:
        if not folder.exists():
            root.mkdir(parents=True, exist_ok=True)
            # Parallel trials wait for one build, and a killed build leaves nothing under the final name.
            with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=root) as scratch:
                if not folder.exists():
                    draft = Path(scratch) / "draft"
                    draft.mkdir()
                    build(draft / "library.so")
                    draft.rename(folder)
    except OSError as error:
        raise CompileError(f"can't write to {root} ({error.strerror}): set $META_EXP_CACHE") from error
    return folder / "library.so"


@functools.cache
def _target() -> str:
    """The compiler's macros name its version and the CPU's instructions. Unlike machines may share a home."""
    return "".join(sorted(run_compiler("-march=native", "-dM", "-E", "-x", "c++", "-").splitlines()))
