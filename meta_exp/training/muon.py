"""Muon (Jordan et al., 2024), for convolutions. torch's own takes only matrices, and computes in bfloat16."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
QUINTIC = 3.4445, -4.7750, 2.0315  # the authors': five rounds of it take most singular values to between 0.7 and 1.2


class Muon(torch.optim.Optimizer):
    """Nesterov's momentum, with each kernel's update made nearly orthogonal. Its entries are about `lr` in size."""

    def __init__(self, kernels: Iterable[Tensor], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.grad is None:
                    continue
                if not self.state[kernel]:
                    self.state[kernel]["momentum"] = torch.zeros_like(kernel)
                momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
                update = orthogonalised(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
                kernel -= update.view_as(kernel) * (group["lr"] * max(update.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """U S Vᵀ with S moved close to 1, by Newton–Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    a, b, c = QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
