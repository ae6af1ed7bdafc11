"""The C++ compiler, and the folder in which compiled code is kept between runs."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from meta_exp.base.cache import cache_folder
from meta_exp.base.locks import file_lock
from meta_exp.engines.trace.recorder import CompileError

# None of these reorders arithmetic or assumes that numbers are finite.
FLAGS = "-std=c++17 -O2 -fpeel-loops -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math -shared -fPIC"


def load_library(source: str) -> ctypes.CDLL:
    """Build the headers and `source` once for each compiler and kind of CPU, as machines may share a cache."""
    headers = "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("kernels.h", "winograd.h"))
    source = f"#define VECTOR_BYTES {vector_bytes()}\n{headers}{source}"
    key = hashlib.sha256(f"{identify()} {source}".encode()).hexdigest()[:32]
    folder = cache_folder() / "compiled"
    library = folder.absolute() / f"{key}.so"
    try:
        if not _is_intact(library):
            folder.mkdir(parents=True, exist_ok=True)
            # Parallel trials wait for one build, and a killed build leaves nothing under the final name.
            with file_lock(library.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder) as scratch:
                if not _is_intact(library):
                    draft = Path(scratch) / library.name
                    _run(_command(), "-o", str(draft), source=source)
                    draft.rename(library)
                    library.with_suffix(".sha256").write_bytes(_checksum(library))
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise CompileError(f"the cache {folder} can't be used ({error}): empty it, or set $META_EXP_CACHE") from error


def identify() -> str:
    """The compiler, its options and the kind of CPU."""
    return f"{_command()} {_macros(_command())}"


def _is_intact(library: Path) -> bool:
    """Loading a damaged library would kill the process, or compute something else."""
    try:
        return library.with_suffix(".sha256").read_bytes() == _checksum(library)
    except FileNotFoundError:
        return False


def _checksum(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).hexdigest().encode()


def vector_bytes() -> int:
    """Where vectors have 16 bytes, as on ARM, the compiler uses two registers for each."""
    return 64 if "__AVX512F__" in _macros(_command()) else 32


def tile_vectors(channels: int, dtype: torch.dtype) -> int:
    """How many vectors of channels a matrix product writes at a time. AVX-512 has registers for twice as many."""
    return 4 if vector_bytes() == 64 and channels * dtype.itemsize % (4 * 64) == 0 else 2


def _command() -> tuple[str, ...]:
    """$CXXFLAGS comes last, so it can name another CPU than this one."""
    return _find_compiler(os.environ.get("CXX") or "c++", os.environ.get("CXXFLAGS", ""))


@functools.cache
def _find_compiler(compiler: str, flags: str) -> tuple[str, ...]:
    if platform.system() == "Windows":
        raise CompileError("compiling needs Linux or macOS")
    if not shutil.which(shlex.split(compiler)[0]):
        raise CompileError(f"there is no C++ compiler ({compiler}): install g++ or clang, or name one in $CXX")
    this_cpu = "-march=native -mprefer-vector-width=512" if platform.machine() == "x86_64" else "-mcpu=native"
    return tuple(shlex.split(f"{compiler} {FLAGS} {this_cpu} {flags}"))


@functools.cache
def _macros(command: tuple[str, ...]) -> str:
    """The compiler's predefined macros, which identify its version and the CPU's instructions."""
    return "\n".join(sorted(_run(command, "-dM", "-E").splitlines()))


def _run(command: tuple[str, ...], *arguments: str, source: str = "") -> str:
    result = subprocess.run(
        [*command, *arguments, "-x", "c++", "-"], input=source, capture_output=True, encoding="utf-8"
    )
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        raise CompileError(f"{command[0]} failed: {errors[0] if errors else f'exit status {result.returncode}'}")
    return result.stdout
