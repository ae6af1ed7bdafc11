"""The CPU kernels of convolution.cpp, as torch operators that inductor can call without the GIL."""

import functools
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.engines.toolchain import cached_build, run_compiler

VECTOR_BYTES = 64 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 32

_GEOMETRY = "int rows, int columns, int stride, int padding"
torch.library.define("meta_exp::convolve", f"(Tensor image, Tensor weight, {_GEOMETRY}, bool transposed) -> Tensor")
torch.library.define("meta_exp::correlate", f"(Tensor image, Tensor gradient, {_GEOMETRY}) -> Tensor")


@torch.library.register_fake("meta_exp::convolve")
def _(image: Tensor, weight: Tensor, rows: int, columns: int, *_: int) -> Tensor:
    return image.new_empty(len(image), rows, columns, weight.shape[3])


@torch.library.register_fake("meta_exp::correlate")
def _(image: Tensor, gradient: Tensor, rows: int, columns: int, *_: int) -> Tensor:
    return image.new_empty(rows, columns, image.shape[3], gradient.shape[3])


@functools.cache
def load() -> None:
    """Build the kernels if this machine hasn't yet, which takes a few seconds."""
    source, torch_folder = Path(__file__).with_name("convolution.cpp"), Path(torch.__file__).parent
    flags = f"-std=c++20 -O3 -march=native -ffp-contract=fast -shared -fPIC -DVECTOR_BYTES={VECTOR_BYTES}"
    libtorch = [f"-I{torch_folder / 'include'}", f"-L{torch_folder / 'lib'}", "-ltorch_cpu"]
    torch.ops.load_library(
        cached_build(
            flags + source.read_text(),
            lambda library: run_compiler(*flags.split(), str(source), "-o", str(library), *libtorch),
        )
    )


def convolve(
    image: Tensor, weight: Tensor, size: tuple[int, int], stride: int, padding: int, transposed: bool
) -> Tensor:
    out = torch.ops.meta_exp.convolve(image.contiguous(), _fill_tile(weight), *size, stride, padding, transposed)
    return out[..., : weight.shape[-1]]


def correlate(image: Tensor, gradient: Tensor, size: tuple[int, int], stride: int, padding: int) -> Tensor:
    out = torch.ops.meta_exp.correlate(image.contiguous(), _fill_tile(gradient), *size, stride, padding)
    return out[..., : gradient.shape[-1]]


def _fill_tile(matrix: Tensor) -> Tensor:
    """The kernels write two vectors of channels at a time."""
    missing = -matrix.shape[-1] % (2 * VECTOR_BYTES // matrix.element_size())
    return (F.pad(matrix, (0, missing)) if missing else matrix).contiguous()
