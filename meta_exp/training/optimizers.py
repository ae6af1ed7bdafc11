"""The outer loop's optimisers, and the schedule of its learning rate."""

import inspect
import math
import os
from collections.abc import Callable, Collection, Iterable
from functools import partial, reduce
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from meta_exp.base.errors import UsageError

OptimizerFactory = Callable[..., Optimizer]
Schedule = Literal["constant", "cosine", "linear"]

MOMENTUM = 0.9
QUINTIC = 3.4445, -4.7750, 2.0315  # the authors': five rounds of it take most singular values to between 0.7 and 1.2


def rate_factor(schedule: Schedule, warmup_steps: int, steps: float, step: int) -> float:
    """The share of the full learning rate that a meta-step uses. Steps count from 0.

    The rate rises in equal steps during the warm-up. The schedule then takes it to zero over the remaining steps.
    """
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    done = min(1.0, (step - warmup_steps) / max(1, steps - warmup_steps))
    return {"constant": 1.0, "cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done}[schedule]


class ScheduledRate(LRScheduler):
    """Multiplies the rate of each group by `factor(step)`, also of a group that a callback adds later."""

    def __init__(self, optimizer: Optimizer, factor: Callable[[int], float]) -> None:
        self.factor = factor
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        groups = self.optimizer.param_groups
        self.base_lrs += [group["lr"] for group in groups[len(self.base_lrs) :]]
        return [rate * self.factor(self.last_epoch) for rate in self.base_lrs]

    def move_to(self, step: int) -> None:
        self.last_epoch = step
        for group, rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = rate

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in super().state_dict().items() if name != "factor"}


def build_optimizer(factory: OptimizerFactory, algorithm: nn.Module) -> Optimizer:
    """Call `factory` on the algorithm's trained weights.

    Adam, AdamW and SGD are fused unless the factory says otherwise, as their plain forms cost as much as a small
    meta-step. A factory with an argument named `kernels` is told which weights belong to convolutions.
    """
    weights = [weight for weight in algorithm.parameters() if weight.requires_grad]
    if not weights:
        raise UsageError("learner: all its weights are frozen. To score it as it is, freeze nothing and set steps=0.")
    if not torch.cuda.is_available():
        # Lightning sets this so that looking for a GPU is safe before a fork. Without a GPU, it only makes each step
        # of Adam search for NVIDIA's library again, which is a quarter of a sinusoid's meta-step.
        os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
    kind, given = (factory.func, factory.keywords) if isinstance(factory, partial) else (factory, {})
    options: dict[str, Any] = {}
    if kind in (Adam, AdamW, SGD) and not {"fused", "foreach"} & given.keys():
        options["fused"] = all(weight.is_floating_point() for weight in weights)
    if "kernels" in inspect.signature(factory).parameters and "kernels" not in given:
        convolutions = nn.Conv1d | nn.Conv2d | nn.Conv3d
        options["kernels"] = [layer.weight for layer in algorithm.modules() if isinstance(layer, convolutions)]
    return factory(weights, **options)


class Muon(Optimizer):
    """Muon (Jordan et al., 2024) for the kernels of convolutions, and Adam for all other weights.

    Muon is Nesterov's momentum with each kernel's update made nearly orthogonal. torch's own takes only matrices, and
    computes in bfloat16. Both halves are one optimiser because Lightning counts a step for each optimiser.

    Args:
        params: All the weights to train.
        lr: About how far each number of a kernel moves in a step. It is Adam's rate too.
        weight_decay: Each step first multiplies the weights by 1 − lr · weight_decay, as in AdamW.
        kernels: The weights that Muon moves. `MetaLearner` supplies them.

    Examples:
        >>> module = MetaLearner(MAML(Conv4((1, 28, 28), 5)), optimizer=partial(Muon, lr=3e-3))
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.0, kernels: Collection[Tensor] = ()
    ) -> None:
        weights, kernel_ids = list(params), set(map(id, kernels))
        for_muon = [weight for weight in weights if id(weight) in kernel_ids]
        if not for_muon:
            raise UsageError("optimizer=muon is for convolutions, and this run trains none. Use optimizer=adam.")
        others = {"params": [weight for weight in weights if id(weight) not in kernel_ids]}
        self.adam = AdamW([others], lr, weight_decay=weight_decay, fused=True)
        super().__init__([{"params": for_muon}, others], {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[0]
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
            momentum = self.state[kernel]["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            update = orthogonalised(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            if group["weight_decay"]:
                kernel *= 1 - group["lr"] * group["weight_decay"]
            kernel -= update.view_as(kernel) * (group["lr"] * max(update.shape) ** 0.5)
        # Loading a checkpoint replaces both of these, so they are handed over at each step.
        self.adam.param_groups, self.adam.state = self.param_groups[1:], self.state
        self.adam.step()
        return loss


def orthogonalised(matrix: Tensor) -> Tensor:
    """U S Vᵀ with S moved close to 1, by Newton–Schulz iteration.

    Each round multiplies X by a polynomial of X Xᵀ. A kernel is much wider than it is high, so it costs a third as
    much to follow X Xᵀ through the rounds, and to multiply X only once.
    """
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    a, b, c = QUINTIC
    x = matrix / (matrix.norm() + 1e-12)
    gram, factors = x @ x.T, list[Tensor]()
    for _ in range(5):
        gram = factors[-1] @ gram @ factors[-1].T if factors else gram
        factors.append(torch.addmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal().add_(a)
    return reduce(torch.matmul, reversed(factors)) @ x
