"""A learner's head: its last nn.Linear, under whatever name."""

from typing import Any

from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.core.learner import Learner, Params


def find_head(learner: Learner) -> tuple[str, nn.Linear]:
    """The head, and the prefix of its weights' names, such as `"fc."`."""
    linear = [(name, layer) for name, layer in learner.module.named_modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise UsageError("learner: it has no nn.Linear to serve as its head. End it with one.")
    name, head = linear[-1]
    return f"{name}.".lstrip("."), head


def find_adapted_head(learner: Learner) -> tuple[str, nn.Linear]:
    """`find_head`, for uses in which all classes start alike and only the inner loop can tell them apart."""
    prefix, head = find_head(learner)
    if f"{prefix}weight" not in learner.adapted_names:
        raise UsageError(f"adapt_layers: the head must adapt to tell new classes apart. Add {prefix}weight.")
    return prefix, head


def take_head(learner: Learner) -> nn.Linear:
    """Remove the head and return it. From then on the learner's outputs are features."""
    prefix, head = find_head(learner)
    if prefix:
        learner.module.set_submodule(prefix.removesuffix("."), nn.Identity())
    else:
        learner.module = nn.Identity()
    learner.adapted_names = [name for name in learner.adapted_names if not name.startswith(prefix)]
    if 0 < len(learner.adapted_names) < sum(weight.requires_grad for weight in learner.parameters()):
        raise UsageError("adapt_layers: this method never adapts the learner's body. Leave the key out.")
    return head


def resize_head(head: nn.Linear, n_way: int) -> None:
    for name, weight in list(head.named_parameters()):
        setattr(head, name, spread_over_classes(weight, n_way))
    head.out_features = n_way


def follow_resized_head(by_weight: nn.ParameterList, params: Params, n_way: int) -> None:
    """Resize a rule's values to match the head. `by_weight` has one tensor for each of `params`, in their order."""
    for index, weight in enumerate(params.values()):
        if by_weight[index].shape != weight.shape:
            by_weight[index] = spread_over_classes(by_weight[index], n_way)


def spread_over_classes(rows: Tensor, n_way: int) -> nn.Parameter:
    """`[classes, ...] -> [n_way, ...]`: each new row is the mean of the old ones. The right size is kept as it is."""
    values = rows if len(rows) == n_way else rows.mean(dim=0).expand(n_way, *rows.shape[1:])
    return nn.Parameter(values.detach().clone(), rows.requires_grad)


def fix_at_zero(head: nn.Linear) -> None:
    """Set the head to zeros and freeze it, so that every task starts from zeros for any number of classes."""
    for weight in head.requires_grad_(False).parameters():
        nn.init.zeros_(weight)
    load_only_if_same_size(head)


def load_only_if_same_size(head: nn.Module) -> None:
    """Let a checkpoint load even if this head has another size there. The head must play no part in evaluation."""
    head.register_load_state_dict_pre_hook(_keep_own_if_resized)


def _keep_own_if_resized(head: nn.Module, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, weight in head.named_parameters():
        if prefix + name in stored and len(stored[prefix + name]) != len(weight):
            stored[prefix + name] = weight.detach()
