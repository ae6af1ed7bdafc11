"""Looking for what only the loop runs as it is written: Python state, and random numbers from outside torch."""

import io
import pickle
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm, GradientBased
from meta_exp.core.devices import python_random_state, seed_torch, torch_random_state
from meta_exp.core.episode import Episode
from meta_exp.core.stand_ins import state_of
from meta_exp.engines.audit.bench import Bench, name_weights

TORCHS_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))


@torch.enable_grad()
def find_hidden_state(bench: Bench) -> str | None:
    """Why running the method's Python code once, for many tasks or meta-steps, would change its results."""
    algorithm = bench.algorithm
    if any(isinstance(module, torch.jit.ScriptModule) for module in algorithm.modules()):
        return "it holds TorchScript code"

    def in_training(episode: Episode) -> Tensor:
        return algorithm.meta_loss(episode, bench.query_norm)[1]

    def in_evaluation(episode: Episode) -> Tensor:
        return algorithm.predict(next(algorithm.iterates(episode.support)), episode.query.x)

    return (
        _changes_between_calls(bench, in_training, training=True)
        or _changes_between_calls(bench, in_evaluation, training=False)
        or _reaches_weights_directly(bench)
    )


def is_random(bench: Bench) -> bool:
    """Whether training draws from torch's generators, as dropout does."""
    with bench.holding(bench.weights(0)), torch.no_grad():
        before = torch_random_state(bench.device)
        bench.algorithm.meta_loss(_one_task(bench), bench.query_norm)
        return not all(map(torch.equal, before, torch_random_state(bench.device)))


def refuse_weights_that_cannot_adapt(bench: Bench) -> None:
    """A task's weights replace those in the learner's layers, but not a reference that is kept anywhere else."""
    algorithm = bench.algorithm
    if not isinstance(algorithm, GradientBased):
        return
    real = algorithm.learner.initial_params()
    with bench.holding(bench.copy_of(state_of(algorithm))):
        held = algorithm.learner.initial_params()
        support = _one_task(bench).support
        names = [name for name in algorithm.start(support) if name in real and real[name].requires_grad]
        outputs = algorithm.learner({name: held[name].detach() for name in names}, support.x)
    if names and outputs.requires_grad:
        weights = [own[name] for own in (real, held) for name in names]
        found = torch.autograd.grad(outputs.sum(), weights, allow_unused=True, retain_graph=True)
        if bypassed := [name for name, gradient in zip(2 * names, found, strict=True) if gradient is not None]:
            raise UsageError(
                f"learner: it reads {name_weights(bypassed)} through a plain list, a closure or a stored view, so "
                "the inner loop's updates wouldn't reach it. Read each weight from its layer inside forward, or "
                "keep it in an nn.ParameterList."
            )


def _changes_between_calls(bench: Bench, call: Callable[[Episode], Tensor], training: bool) -> str | None:
    """Two calls with the same weights, task and seed of torch should leave the same state and give the same result."""
    algorithm, state = bench.algorithm, bench.weights(0)
    results, attributes = [], []
    with bench.holding(bench.copy_of(state), training), _repeatable_kernels(bench.device), torch.no_grad():
        streams, episode = python_random_state(), _one_task(bench)
        for _ in range(2):
            seed_torch(bench.device, 0)
            results.append(call(episode))
            attributes.append(_describe_attributes(algorithm))
        if python_random_state() != streams:
            return "it draws random numbers from NumPy or Python"
        now = state_of(algorithm)
        if written := [name for name, tensor in state.items() if not _same(tensor, now.get(name))]:
            return f"it writes to {name_weights(written)} when it runs"
    if changed := [name for name, value in attributes[1].items() if attributes[0].get(name) != value]:
        return f"its attribute {name_weights(changed)} changes each time that it runs"
    return None if _same(*results) else "it gives other outputs each time, even with the same seed of torch"


def _reaches_weights_directly(bench: Bench) -> str | None:
    """Whether a weight is read through a closure or a stored view, which a recording would treat as a constant."""
    own = {name: weight for name, weight in bench.algorithm.named_parameters() if weight.requires_grad}
    with bench.holding(bench.weights(0)):
        loss, _ = bench.algorithm.meta_loss(_one_task(bench), bench.query_norm)
        found = torch.autograd.grad(loss, list(own.values()), allow_unused=True, retain_graph=True)
    reached = [name for name, gradient in zip(own, found, strict=True) if gradient is not None]
    return f"it reads {name_weights(reached)} through a closure or a stored view" if reached else None


def _one_task(bench: Bench) -> Episode:
    return bench.algorithm.observe(bench.tasks(0)).select(0)


def _same(first: Tensor, second: Tensor | None) -> bool:
    if second is None or first.shape != second.shape:
        return False
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _describe_attributes(algorithm: Algorithm) -> dict[str, bytes]:
    """The contents of each attribute of each submodule and of its class, as bytes that are only ever compared."""
    described = {}
    for prefix, module in algorithm.named_modules():
        of_class = {name: value for name, value in vars(type(module)).items() if isinstance(value, int | float)}
        for name, value in (of_class | vars(module)).items():
            if name not in TORCHS_OWN_ATTRIBUTES:
                with suppress(Exception):  # if such a value matters, the outputs of the two calls differ
                    _Describer(stream := io.BytesIO()).dump(value)
                    described[f"{prefix}.{name}".lstrip(".")] = stream.getvalue()
    return described


class _Describer(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, Tensor):
            return f"{value.shape} {value.sum().item()!r}"
        return type(value).__name__ if _is_code(value) else None


def _is_code(value: Any) -> bool:
    """Submodules are described by themselves, and a lambda can't be pickled."""
    return isinstance(value, nn.Module) or getattr(value, "__name__", "") == "<lambda>"


@contextmanager
def _repeatable_kernels(device: torch.device) -> Iterator[None]:
    """A GPU's fastest kernels add in no fixed order, so two calls would differ in their last digits."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch.use_deterministic_algorithms(False)
