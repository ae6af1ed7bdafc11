"""An ordinary nn.Module, called with the weights of one task."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from meta_exp.core.norms import ExactNorms, RecordStatistics, ReplayStatistics, Statistics
from meta_exp.errors import UsageError

Params = dict[str, Tensor]


class Learner(nn.Module):
    """Wraps `module` so that calling it changes none of its weights or buffers.

    `adapt_layers` picks the weights that the inner loop moves. Each entry is a layer's or weight's name, or a
    glob, and one that starts with `-` takes its matches out again. The other weights are still meta-learned,
    unless they are frozen with `requires_grad=False`.

    A norm layer that arrives with trained running statistics keeps them, frozen. Any other uses the batch's.
    """

    def __init__(self, module: nn.Module, adapt_layers: Sequence[str] = ("*",)) -> None:
        super().__init__()
        self.module = module
        self.adapted_names = _select_weights(module, adapt_layers)
        self._find_blank_statistics()
        self.register_load_state_dict_post_hook(Learner._find_blank_statistics)
        self.train()

    def initial_params(self) -> Params:
        """The weights that the inner loop starts from."""
        weights = dict(self.module.named_parameters())
        return {name: weights[name] for name in self.adapted_names}

    def forward(self, params: Params, x: Tensor, statistics_of: Tensor | None = None) -> Tensor:
        """Outputs for `x` under `params`. Batch norm uses the statistics of `statistics_of`, else of `x`."""
        if statistics_of is None or not self.uses_batch_statistics:
            return self._call(params, x, ExactNorms())
        return self._call(params, x, ReplayStatistics(self.statistics(params, statistics_of)))

    def statistics(self, params: Params, x: Tensor) -> Statistics:
        """What batch norm computes on `x`, in the order of its calls. Frozen layers compute nothing."""
        recorder = RecordStatistics()
        self._call(params, x, recorder)
        return recorder.statistics

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.module.modules():
            if isinstance(layer, _NormBase):
                layer.eval()  # in training mode it would carry one task's statistics into the next
        return self

    def _call(self, params: Params, x: Tensor, norms: ExactNorms) -> Tensor:
        # Only the plain attention kernel has a second derivative.
        with norms, sdpa_kernel(SDPBackend.MATH):
            return torch.func.functional_call(self.module, {**params, **self.blank_statistics}, (x,))

    def _find_blank_statistics(self, *_: object) -> None:
        layers = [
            name
            for name, layer in self.module.named_modules()
            if isinstance(layer, _BatchNorm) and (layer.running_var is None or (layer.running_var == 1).all())
        ]
        self.uses_batch_statistics = bool(layers)
        self.blank_statistics: dict[str, Any] = {
            f"{layer}.{buffer}".lstrip("."): None for layer in layers for buffer in ("running_mean", "running_var")
        }


def _select_weights(module: nn.Module, patterns: Sequence[str]) -> list[str]:
    names = [name for name, weight in module.named_parameters() if weight.requires_grad]
    chosen: set[str] = set()
    for pattern in patterns:
        glob = pattern.removeprefix("-")
        matches = {name for name in names if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*")}
        if not matches:
            layers = ", ".join(dict.fromkeys(name.split(".")[0] for name in names)) or "none"
            raise UsageError(f"adapt_layers: {pattern!r} matches no trainable weight. The layers are: {layers}.")
        chosen = chosen - matches if pattern.startswith("-") else chosen | matches
    if not chosen:
        raise UsageError("adapt_layers leaves nothing to adapt. Start with a layer's name, or with '*'.")
    return [name for name in names if name in chosen]
