"""Implicit MAML (Rajeswaran, Finn, Kakade and Levine, 2019)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, InnerSteps, Positive, QueryNorm
from meta_exp.core.algorithm import Adapted, GradientBased
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.inner_loop import detach, gradient_and_hessian, gradient_and_loss
from meta_exp.core.learner import Params
from meta_exp.core.objective import task_loss
from meta_exp.rules.coordinates import flatten, unflatten
from meta_exp.rules.proximal import Proximal


class ImplicitMAML(GradientBased):
    """Adapts to φ = argmin L(φ) + λ/2 |φ − θ|², and takes the meta-gradient (I + ∇²L(φ) / λ)⁻¹ ∇Q(φ).

    That gradient depends only on where the inner loop ends, so no inner step is kept for the backward pass.

    Args:
        learner: The network, or a `Learner` that picks which of its weights adapt.
        inner_lr: The rate of the gradient descent that finds φ. Keep its product with λ below 1.
        inner_steps: The inner steps in meta-training.
        test_inner_steps: The inner steps in evaluation. With None, there are as many as in training.
        proximal_strength: λ, on the mean support loss L.
        cg_steps: The steps of conjugate gradient that approximate the inverse.

    Examples:
        >>> method = ImplicitMAML(MLP((8,), 3), inner_lr=0.1, inner_steps=10, proximal_strength=2.0)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    rule: Proximal

    test_keys = ("inner_lr", "test_inner_steps", "proximal_strength")

    def __init__(
        self,
        learner: nn.Module,
        inner_lr: Positive = 0.1,
        inner_steps: InnerSteps = 10,
        test_inner_steps: InnerSteps | None = None,
        proximal_strength: Positive = 2.0,
        cg_steps: Count = 5,
    ) -> None:
        if inner_lr * proximal_strength >= 2:
            raise UsageError(
                f"algorithm.inner_lr={inner_lr} with algorithm.proximal_strength={proximal_strength} makes the inner "
                "loop diverge. Lower one of them until their product is below 1."
            )
        super().__init__(learner, Proximal(inner_lr, proximal_strength), inner_steps, test_inner_steps, False)
        self.cg_steps = cg_steps

    def start(self, support: Examples | None = None) -> Params:
        return detach(super().start())

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        support, query, _ = episode
        theta, phi, strength = self.learner.initial_params(), self.adapt(support).params, self.rule.strength

        def predict(params: Params) -> Tensor:
            return self.predict(Adapted(params, support), query.x, query_norm)

        prediction = predict(phi)
        loss = task_loss(prediction, query.y, self.objective)
        if not torch.is_grad_enabled():
            return loss, prediction

        query_gradient, _ = gradient_and_loss(lambda p: task_loss(predict(p), query.y, self.objective), phi, False)
        support_gradient, hessian_times = gradient_and_hessian(self.support_loss(support), phi)
        v = conjugate_gradient(
            lambda u: flatten(hessian_times(unflatten(u, phi))) + strength * u, flatten(query_gradient), self.cg_steps
        )
        # At φ the inner objective's gradient G is zero whatever is meta-learned, so the meta-gradient is −v · ∂G for
        # v = (∇²L + λ I)⁻¹ ∇Q. For θ that is λ v. The same term serves the weights that don't adapt.
        inner_gradient = flatten(support_gradient) + strength * (flatten(phi) - flatten(theta))
        implicit = -(v * inner_gradient).sum()
        return loss + (implicit - implicit.detach()), prediction


def conjugate_gradient(matrix_times: Callable[[Tensor], Tensor], b: Tensor, steps: int) -> Tensor:
    """An approximate x with A x = b, for a symmetric A. The first direction without positive curvature ends it."""
    x, residual, direction = torch.zeros_like(b), b, b
    for _ in range(steps):
        product, error = matrix_times(direction), residual.square().sum()
        curvature = (direction * product).sum()
        x = torch.where(curvature > 0, x + error / curvature * direction, x)
        residual = residual - error / curvature * product
        direction = torch.where(curvature > 0, residual + residual.square().sum() / error * direction, 0)
    return x
