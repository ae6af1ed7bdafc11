"""The one inner loop. Gradient-based methods differ only in the rule that they give it."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from meta_exp.core.arguments import RemembersArguments
from meta_exp.core.learner import Params

LossFunction = Callable[[Params], Tensor]


class UpdateRule(RemembersArguments):
    """How the weights move in one inner step. A subclass defines `forward`, and perhaps `initial_state`.

    The rule's own parameters are meta-learned. Whatever belongs to one task goes in the state, and not on `self`.

    Attributes:
        has_rates_by_step: Whether each of its `learned_rates` is a vector with a rate for each inner step.

    Examples:
        >>> class Momentum(UpdateRule):
        ...     def initial_state(self, params):
        ...         return {name: torch.zeros_like(weight) for name, weight in params.items()}
        ...
        ...     def forward(self, params, grads, loss, state, step):
        ...         velocity = {name: 0.5 * state[name] + grads[name] for name in params}
        ...         return {name: params[name] - 0.01 * velocity[name] for name in params}, velocity
        >>> method = GradientBased(MLP((1,), 1), Momentum(), inner_steps=3, test_inner_steps=None, second_order=True)
        >>> network = meta_exp.adapt(method, x=torch.randn(10, 1), y=torch.randn(10, 1))
        >>> network(torch.randn(4, 1)).shape
        torch.Size([4, 1])
    """

    has_rates_by_step = False

    def initial_state(self, params: Params) -> Any:
        """The state before a task's first step. It may be any nesting of tensors, and is None by default.

        Args:
            params: θ_0, the weights that adapt, by name.
        """
        return None

    def forward(self, params: Params, grads: Params, loss: Tensor, state: Any, step: int) -> tuple[Params, Any]:
        """Take one inner step. Compute new tensors, and change none in place.

        Args:
            params: The weights that adapt, by name.
            grads: The gradient of the support loss, with the same names and shapes.
            loss: The support loss, a scalar.
            state: What the last step returned, or at first `initial_state(params)`.
            step: The number of this step, from 0.

        Returns:
            The next weights, with the same names and shapes, and the next state.
        """
        raise NotImplementedError

    def learned_rates(self) -> dict[str, Tensor]:
        """The meta-learned rates by layer, if there are any. A run plots them in its `inner_rates` figure.

        Examples:
            >>> list(SGD(0.1, learn_lr=True).learned_rates())
            ['all layers']
        """
        return {}

    def gate_values(self, params: Params, state: Any) -> dict[str, Params]:
        """Named tensors in the shapes of the weights. A run plots their means by layer in its `gates` figure.

        Args:
            params: The weights after a step.
            state: The state after that step.

        Examples:
            >>> def gate_values(self, params, state):  # for a rule whose state is a velocity
            ...     return {"speed": {name: state[name].abs() for name in params}}
        """
        return {}


def unroll(
    params: Params, loss_function: LossFunction, rule: UpdateRule, steps: int, second_order: bool
) -> Iterator[Params]:
    """Yield θ_0, θ_1, ..., θ_steps, each differentiable in θ_0 and in the rule's parameters.

    Without `second_order`, the gradient and the loss that the rule reads count as constants.
    """
    return (weights for weights, _ in unroll_with_state(params, loss_function, rule, steps, second_order))


def unroll_with_state(
    params: Params, loss_function: LossFunction, rule: UpdateRule, steps: int, second_order: bool
) -> Iterator[tuple[Params, Any]]:
    """`unroll`, with the rule's state beside each θ."""
    state = rule.initial_state(params)
    yield params, state
    for step in range(steps):
        grads, loss = gradient_and_loss(loss_function, params, second_order and torch.is_grad_enabled())
        params, state = rule(params, grads, loss, state, step)
        yield params, state


def gradient_and_loss(loss_function: LossFunction, params: Params, differentiable: bool) -> tuple[Params, Tensor]:
    if torch.is_inference_mode_enabled():  # an inner step needs a gradient even then
        with torch.inference_mode(False), CopyInferenceTensors():
            return gradient_and_loss(loss_function, params, differentiable=False)
    point = params if differentiable else detach(params)
    if torch._C._are_functorch_transforms_active():
        grads, loss = torch.func.grad_and_value(loss_function)(point)
    else:
        # Plain autograd also takes what torch.func can't, such as nn.LSTM and old-style autograd functions.
        with torch.enable_grad():
            # Each weight gets a view, so that any other use of it in the loss counts as constant, as under torch.func.
            point = {n: p.view_as(p) if p.requires_grad else p.detach().requires_grad_() for n, p in point.items()}
            loss = loss_function(point)
            values = torch.autograd.grad(
                loss, list(point.values()), create_graph=differentiable, materialize_grads=True
            )
        grads = dict(zip(point, values, strict=True))
    # Weights that don't adapt reach the gradient too, so detaching the point isn't enough.
    return (grads, loss) if differentiable else (detach(grads), loss.detach())


def gradient_and_hessian(loss_function: LossFunction, params: Params) -> tuple[Params, Callable[[Params], Params]]:
    """The differentiable gradient at `params`, and a function that multiplies by the Hessian there.

    The products count as constants. All come from one forward pass, so they share any dropout masks.
    """
    if torch._C._are_functorch_transforms_active():
        grads, backward = torch.func.vjp(torch.func.grad(loss_function), params)[:2]
        return grads, lambda vector: detach(backward(vector, create_graph=False)[0])
    point = {name: weight.detach().requires_grad_() for name, weight in params.items()}
    grads, _ = gradient_and_loss(loss_function, point, differentiable=True)

    def hessian_times(vector: Params) -> Params:
        slope = torch.stack([(grads[name] * vector[name]).sum() for name in point]).sum()
        products = torch.autograd.grad(slope, list(point.values()), retain_graph=True, materialize_grads=True)
        return detach(dict(zip(point, products, strict=True)))

    return grads, hessian_times


class CopyInferenceTensors(TorchFunctionMode):
    """Autograd refuses tensors that were made in inference mode, so each operation gets ordinary copies of them."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, lambda x: x.clone() if x.is_inference() else x, (args, kwargs or {}))
        return func(*args, **kwargs)


def detach(params: Params) -> Params:
    return {name: value.detach() for name, value in params.items()}
