"""An ordinary nn.Module, called with the weights of one task."""

from collections.abc import Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from meta_exp.base.errors import UsageError
from meta_exp.core.arguments import RemembersArguments
from meta_exp.core.inputs import Inputs, tensors_of
from meta_exp.core.layers import plain_attention, without_checkpointing
from meta_exp.core.masks import unmarked
from meta_exp.core.norms import ExactNorms, RecordStatistics, ReplayStatistics, Statistics, batch_statistics
from meta_exp.core.stand_ins import copy_module

Params = dict[str, Tensor]


class Learner(RemembersArguments):
    """Wraps a network so that it can be called with the weights of one task, without changing its own.

    A norm layer that arrives with trained running statistics keeps them, frozen. Any other uses the batch's.

    Args:
        module: Any network that takes one argument.
        adapt_layers: The weights that the inner loop moves. Each entry is a layer's or a weight's name, or a glob.
            An entry that starts with `-` takes its matches out again. The other weights are still meta-learned,
            unless they are frozen with `requires_grad=False`.

    Examples:
        >>> learner = Learner(MLP((1,), 1), adapt_layers=["head"])
        >>> list(params := learner.initial_params())
        ['head.weight', 'head.bias']
        >>> learner.forward(params, torch.randn(10, 1)).shape  # or learner(params, x)
        torch.Size([10, 1])
    """

    autocast: torch.dtype | None = None  # a lower precision for the module's own arithmetic

    def __init__(self, module: nn.Module, adapt_layers: Sequence[str] = ("*",)) -> None:
        super().__init__()
        if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
            raise UsageError("learner: it has lazy layers. Call it once on an input at the end of its constructor.")
        self.module = module
        self.adapted_names = select_weights(module, adapt_layers, "adapt_layers")
        if not self.adapted_names:
            raise UsageError("adapt_layers leaves nothing to adapt. Start with a layer's name, or with '*'.")
        self._find_blank_statistics()
        self.register_load_state_dict_post_hook(Learner._find_blank_statistics)
        self.train()

    def initial_params(self) -> Params:
        """The weights that the inner loop starts from, by name."""
        weights = dict(self.module.named_parameters())
        return {name: weights[name] for name in self.adapted_names}

    def forward(self, params: Params, x: Inputs, statistics_of: Inputs | None = None) -> Tensor:
        """The network's outputs `[examples, ...]` under a task's weights.

        Args:
            params: Weights by name. The network's own stand in for any that are missing, so `{}` uses them all.
            x: Inputs `[examples, ...]`.
            statistics_of: The inputs whose statistics batch norm uses. With None, it uses those of `x`.
        """
        if statistics_of is None or not self.uses_batch_statistics:
            norms = ExactNorms()
            outputs = self._call(params, x, norms)
            # A module that calls batch norm as a function shows that it does so only when it runs.
            self.uses_batch_statistics |= norms.used_batch_statistics
            if statistics_of is None or not self.uses_batch_statistics:
                return outputs
        return self._call(params, x, ReplayStatistics(self.statistics(params, statistics_of)))

    def statistics(self, params: Params, x: Inputs) -> Statistics:
        """What batch norm computes on `x`, in the order of its calls. Frozen layers compute nothing."""
        recorder = RecordStatistics()
        self._call(params, x, recorder)
        return recorder.statistics

    @torch.no_grad()
    def as_module(self, params: Params, statistics_of: Inputs) -> nn.Module:
        """A copy of the module, in eval mode, that holds `params` and the batch statistics of `statistics_of`."""
        plain = copy_module(self).eval()
        weights = dict(plain.module.named_parameters())
        for name in weights.keys() & params.keys():
            weights[name].copy_(params[name])
        hooks = []
        for layer in filter(_lacks_trained_statistics, plain.module.modules()):
            if isinstance(layer, _BatchNorm):
                hooks.append(layer.register_forward_pre_hook(_keep_statistics))
            else:  # an instance norm, which then uses each example's own statistics
                vars(layer)["track_running_stats"] = False
                layer.running_mean = layer.running_var = None  # type: ignore[assignment]
        plain.module(statistics_of)
        for hook in hooks:
            hook.remove()
        return plain.module

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.module.modules():
            if isinstance(layer, _NormBase):
                layer.eval()  # in training mode it would carry one task's statistics into the next
        return self

    def _call(self, params: Params, x: Inputs, norms: ExactNorms) -> Tensor:
        buffers = self.module.named_buffers() if self.buffers_of_ones else ()
        norms.untrained = [buffer for name, buffer in buffers if name in self.buffers_of_ones]
        if self.uses_batch_statistics:
            x, norms.shares = unmarked(x)
        precision = self.autocast and torch.autocast(tensors_of(x)[0].device.type, self.autocast, cache_enabled=False)
        with norms, plain_attention, without_checkpointing(), precision or nullcontext():
            outputs = torch.func.functional_call(self.module, with_ties(self.module, params), (x,), tie_weights=False)
        return outputs.float() if precision and outputs.dtype == self.autocast else outputs

    def _find_blank_statistics(self, *_: object) -> None:
        self.uses_batch_statistics = any(
            isinstance(layer, _BatchNorm) and _lacks_trained_statistics(layer) for layer in self.module.modules()
        )
        # Any of these that reaches a norm as its running variance has never been trained.
        self.buffers_of_ones = {
            name for name, buffer in self.module.named_buffers() if buffer.dim() == 1 and (buffer == 1).all()
        }


def _lacks_trained_statistics(layer: nn.Module) -> bool:
    return isinstance(layer, _NormBase) and (layer.running_var is None or bool((layer.running_var == 1).all()))


def with_ties(module: nn.Module, params: Params) -> Params:
    """`params`, and each tied weight again for every further layer that holds it.

    `functional_call` can tie them itself, but then never restores a layer that the module holds under two names.
    """
    tied, first_names = dict(params), dict[int, str]()
    for prefix, layer in module.named_modules():
        for name, weight in layer.named_parameters(prefix, recurse=False, remove_duplicate=False):
            if (first := first_names.setdefault(id(weight), name)) in params:
                tied[name] = params[first]
    return tied


def _keep_statistics(layer: nn.Module, inputs: tuple[Tensor]) -> None:
    layer.running_var, layer.running_mean = batch_statistics(*inputs)


def select_weights(module: nn.Module, patterns: Sequence[str], key: str) -> list[str]:
    """The trainable weights that `patterns` name. A tied weight answers to each of its names."""
    first_names = {weight: name for name, weight in module.named_parameters() if weight.requires_grad}
    names = {
        name: first_names[weight]
        for name, weight in module.named_parameters(remove_duplicate=False)
        if weight.requires_grad
    }
    chosen: set[str] = set()
    for pattern in patterns:
        glob = pattern.removeprefix("-")
        matches = {names[name] for name in names if fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*")}
        if not matches:
            layers = ", ".join(dict.fromkeys(name.split(".")[0] for name in names)) or "none"
            raise UsageError(f"{key}: {pattern!r} matches no trainable weight. The layers are: {layers}.")
        chosen = chosen - matches if pattern.startswith("-") else chosen | matches
    return [name for name in names if name in chosen]
