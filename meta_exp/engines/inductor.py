"""Turning a stage into machine code."""

import logging
import shutil
from pathlib import Path

import torch

from meta_exp.engines.stages import Runner, Stage
from meta_exp.engines.toolchain import CompileError, cached_build
from meta_exp.engines.workers import Cores


def compile_ahead(stage: Stage, cores: Cores) -> Runner:
    """A CPU library that the workers can run at once, as it doesn't hold the GIL."""
    options = {"cpp.threads": cores.threads, "cpp.enable_floating_point_contract_flag": "fast"}

    def build(library: Path) -> None:
        logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it warns of a missing GPU
        from torch import _inductor

        workshop = library.parent.with_name("workshop")
        output = {"aot_inductor.output_path": str(workshop / library.name)}
        try:
            _inductor.aot_compile(stage.module(), stage.example_inputs(), options=options | output)
        except Exception as error:
            raise CompileError(f"inductor failed: {error}") from error
        (workshop / library.name).rename(library)
        # The runner finds the arguments of calls back into torch in a file that is named after the library.
        for calls in workshop.glob("*.wrapper.json"):
            shutil.copy(calls, library.with_suffix(".json"))

    library = cached_build(f"{options}\n{stage.description}", build)
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), cores.workers).run


def compile_just_in_time(stage: Stage) -> Runner:
    """Kernels launched from Python, which a CUDA graph can capture. Inductor keeps its own cache of them."""
    from torch import _inductor

    try:
        compiled = _inductor.compile(stage.module(), list(stage.example_inputs()))
    except Exception as error:
        raise CompileError(f"inductor failed: {error}") from error
    return lambda inputs: compiled(*inputs)
