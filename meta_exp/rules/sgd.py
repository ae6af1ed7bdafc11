"""Gradient descent."""

import torch
from torch import Tensor, nn

from meta_exp.core.inner_loop import UpdateRule
from meta_exp.core.learner import Params


class SGD(UpdateRule):
    """θ ← θ − α ∇, with one α that is fixed or meta-learned."""

    def __init__(self, lr: float, learn_lr: bool = False) -> None:
        super().__init__()
        # A tensor, so that compiled code serves every rate. A fixed rate comes from the config, not a checkpoint.
        rate = torch.tensor(float(lr))
        self.lr = nn.Parameter(rate) if learn_lr else nn.Buffer(rate, persistent=False)

    def forward(self, params: Params, grads: Params, loss: Tensor, state: None, step: int) -> tuple[Params, None]:
        return {name: weight - self.lr * grads[name] for name, weight in params.items()}, None

    def learned_rates(self) -> dict[str, Tensor]:
        return {"all layers": self.lr} if isinstance(self.lr, nn.Parameter) else {}
