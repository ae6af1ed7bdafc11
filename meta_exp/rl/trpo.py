"""One step of trust region policy optimisation (Schulman et al., 2015), on a flat vector of weights."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

Product = Callable[[Tensor], Tensor]  # multiplies a vector by a matrix that is never formed

CG_STEPS = 10
DAMPING = 0.01
BACKTRACKS = 15
SHRINK = 0.8


class Step(NamedTuple):
    """The new weights with their loss and KL, and the share of the full step that was taken: 0 if none."""

    weights: Tensor
    loss: float
    kl: float
    fraction: float


def trust_region_step(
    weights: Tensor,
    loss: float,
    gradient: Tensor,
    fisher: Product,
    loss_and_kl: Callable[[Tensor], tuple[float, float]],
    max_kl: float,
) -> Step:
    """Go along −F⁻¹g as far as the loss falls and the KL stays within `max_kl`, or else not at all."""

    def damped(vector: Tensor) -> Tensor:
        return fisher(vector) + DAMPING * vector

    direction = conjugate_gradients(damped, gradient, CG_STEPS)
    curvature = float(direction @ damped(direction))
    if curvature > 0:
        full_step = direction * math.sqrt(2 * max_kl / curvature)
        fraction = 1.0
        for _ in range(BACKTRACKS):
            candidate = weights - fraction * full_step
            new_loss, kl = loss_and_kl(candidate)
            if new_loss < loss and kl <= max_kl:  # false for NaN
                return Step(candidate, new_loss, kl, fraction)
            # The KL grows as the square of the step, so one that is far too large says how far to go back.
            fraction *= SHRINK * (max(0.25, math.sqrt(max_kl / kl)) if kl > max_kl / SHRINK**2 else 1)
    return Step(weights, loss, 0.0, 0.0)


def conjugate_gradients(product: Product, target: Tensor, steps: int) -> Tensor:
    """Approximately solve A x = target, for a symmetric positive definite A."""
    solution, residual, direction = torch.zeros_like(target), target, target
    error = first_error = residual @ residual
    for _ in range(steps):
        if error <= 1e-12 * first_error:
            break
        image = product(direction)
        length = error / (direction @ image)
        solution = solution + length * direction
        residual = residual - length * image
        error, last_error = residual @ residual, error
        direction = residual + error / last_error * direction
    return solution
