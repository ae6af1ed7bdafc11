"""Parts of the learned rules, which treat every weight as one coordinate of a long vector."""

import math

import torch
from torch import Tensor, nn

from meta_exp.core.learner import Params


def flatten(params: Params) -> Tensor:
    return torch.cat([weight.flatten() for weight in params.values()])


def unflatten(vector: Tensor, like: Params) -> Params:
    pieces = vector.split([weight.numel() for weight in like.values()])
    return {name: piece.view(weight.shape) for (name, weight), piece in zip(like.items(), pieces, strict=True)}


def log_and_sign(x: Tensor, p: float = 10.0) -> Tensor:
    """`[n] -> [2, n]`: (log|x| / p, sign x) where |x| ≥ e^−p, else (−1, e^p x) (Andrychowicz et al., 2016)."""
    return torch.stack([x.abs().clamp(min=math.exp(-p)).log() / p, (x * math.exp(p)).clamp(-1, 1)])


class CoordinateLSTM(nn.Module):
    """An LSTM cell that all coordinates share. nn.LSTMCell fails under vmap.

    Inputs are `[features, coordinates]`, so that each gate is one contiguous block.
    """

    def __init__(self, n_inputs: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.gates = nn.Linear(n_inputs + hidden_size, 4 * hidden_size)

    def initial_state(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        zeros = coordinates.new_zeros(self.hidden_size, len(coordinates))
        return zeros, zeros

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        hidden, cell = state
        gates = self.gates.weight @ torch.cat([x, hidden]) + self.gates.bias[:, None]
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell
