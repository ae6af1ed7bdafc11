"""Matrix products with one long side, as a coordinate-wise rule has. BLAS spends their time on repacking."""

import math

import torch

from meta_exp.engines.cpu.expressions import Access
from meta_exp.engines.cpu.schedule import Kernel
from meta_exp.engines.cpu.source import C_TYPES
from meta_exp.engines.cpu.toolchain import vector_bytes

SHORT, LONG = 128, 256
COLUMNS_PER_JOB = 1024


def thin_product_step(out: Access, left: Access, right: Access) -> Kernel | None:
    """None if `left @ right` has another shape or layout."""
    (rows, terms), columns = left.shape, right.shape[1]
    if out.dtype not in (torch.float32, torch.float64) or out.strides != (columns, 1) or not 0 < rows <= SHORT:
        return None
    if 0 < terms <= SHORT and columns >= LONG and right.strides[1] == 1:
        links = [(row * left.strides[0], row * columns) for row in range(rows)]
        links += [(term * left.strides[1], term * right.strides[0]) for term in range(terms)]
        name, jobs = f"multiply<{C_TYPES[out.dtype]}, {vector_bytes() // 16}>", math.ceil(columns / COLUMNS_PER_JOB)
        table = Access.constant(torch.tensor(links))
        return Kernel([table, left, right], [out], name, [rows, terms, columns, jobs], jobs)
    if 0 < columns <= SHORT and terms >= LONG and left.strides[1] == right.strides[0] == 1:
        numbers = [rows, columns, terms, left.strides[0], right.strides[1]]
        jobs = math.ceil(rows / (vector_bytes() // 8))  # That is DOT_ROWS in kernels.h.
        return Kernel([left, right], [out], f"dots<{C_TYPES[out.dtype]}>", numbers, jobs)
    return None
