"""What every method owes the engines, checkpoints and `meta-predict`, as one check for someone who is writing one."""

import inspect
import io
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.devices import keeping_random_streams, seed_torch
from meta_exp.core.episode import Episode, Shape, TaskSource
from meta_exp.core.stand_ins import copy_module
from meta_exp.core.tasks import training_tasks
from meta_exp.engines.check import audit
from meta_exp.engines.eager import Engine
from meta_exp.inference.network import adapt, device_of

EngineName = Literal["loop", "vmap", "replay", "compile"]
ENGINES: dict[str, tuple[EngineName, ...]] = {"cpu": ("vmap", "compile"), "cuda": ("vmap", "replay", "compile")}


def check_method(
    method: Algorithm, source: TaskSource, shape: Shape, engines: Sequence[EngineName] | None = None
) -> dict[str, dict[str, Any]]:
    """Check all that a run and `meta-predict` expect of a method, on two training tasks. The method stays as it is.

    It must pass the audit on each engine, keep nothing of a task, give the same answers after a save and a load, and
    work with `meta_exp.adapt`. A classifier must also take another number of classes.

    Args:
        method: A method for classification or regression, on the device to check.
        source: Gives the tasks and the objective.
        shape: The classes, support examples and query examples of an episode.
        engines: The engines to compare with the plain loop. By default they are all that the device has. For a method
            that only the loop can run, pass `["loop"]`.

    Returns:
        For each engine, what `meta_exp.audit` returns.

    Raises:
        UsageError: With the cause, if the method breaks the contract.

    Examples:
        >>> method = MAML(MLP((1,), 1), inner_lr=0.01)
        >>> meta_exp.check_method(method, Sinusoid(), Shape(None, 5, 5), ["vmap"])["vmap"]["finite_differences"]
        'agree'
    """
    if not isinstance(method, Algorithm):
        raise UsageError(f"check_method takes a method such as MAML(network), not a {type(method).__name__}.")
    _check_declarations(method)
    device, shape = device_of(method), Shape(*shape)
    engines = engines or ENGINES.get(device.type, ("vmap",))
    reports = {str(name): audit(method, source, shape, name) for name in engines}
    method, dtype = copy_module(method), next(method.parameters()).dtype
    method.objective = source.objective
    tasks = training_tasks(source, shape, n_tasks=2, seed=0, step=0)
    tasks = tasks.map(lambda x: x.to(device, dtype if x.is_floating_point() else None))
    with keeping_random_streams(device):
        trained = _briefly_trained(method, tasks)
        _check_memory(trained, tasks, shape)
        _check_loading(trained, method, tasks)
        if not method.sees_task:
            _check_adapting(trained, tasks.select(0), shape)
    return reports


def _check_declarations(method: Algorithm) -> None:
    name, arguments = type(method).__name__, inspect.signature(type(method)).parameters
    declared = vars(type(method)).get("test_keys", ())  # A subclass needn't keep the arguments of its base.
    if isinstance(declared, str) or not set(declared) <= arguments.keys():
        raise UsageError(f"{name}.test_keys must be a tuple of its constructor's arguments, but it is {declared!r}.")
    of_network = set(method.learner.modules())
    for prefix, part in method.named_modules():
        loose = [key for key, value in vars(part).items() if isinstance(value, Tensor)]
        if loose and part not in of_network:
            raise UsageError(
                f"{name} keeps the tensor {f'{prefix}.{loose[0]}'.lstrip('.')} as a plain attribute, which no "
                "checkpoint saves and no device receives. Wrap it in nn.Parameter or nn.Buffer."
            )


def _briefly_trained(method: Algorithm, tasks: Episode) -> Algorithm:
    """A copy that has been through each hook of training once. Signs keep the step small whatever the gradient is."""
    trained = copy_module(method).train()
    Engine(trained).meta_gradient(tasks, "batch", progress=0.99)
    with torch.no_grad():
        for weight in trained.parameters():
            if weight.grad is not None:
                weight.sub_(1e-3 * weight.grad.sign())
        shown = trained.eval().observe(tasks)
        trained.survey(shown.select(number).query.x for number in range(tasks.n_tasks))
        trained.tune(lambda: 0.0)
    return trained


def _check_memory(method: Algorithm, tasks: Episode, shape: Shape) -> None:
    method = copy_module(method)
    assert method.objective is not None
    first = _answers(method, tasks, 0)
    method.objective.check_outputs(first, tasks.query.y[0], shape.n_way)
    if not _same(first, _answers(method, tasks, 0, meanwhile=1)):
        raise UsageError(
            f"{type(method).__name__}'s answers to one task change once it has adapted to another. Keep nothing of a "
            "task on self, and return it from iterates instead."
        )


def _check_loading(trained: Algorithm, untrained: Algorithm, tasks: Episode) -> None:
    name, file, loaded = type(trained).__name__, io.BytesIO(), copy_module(untrained).eval()
    try:
        torch.save(trained.state_dict(), file)
        loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    except Exception as error:  # Pickling and loading each have several kinds of error.
        raise UsageError(
            f"{name}'s state can't be saved and loaded. It must consist of tensors, numbers, strings, lists and dicts, "
            "whose names and shapes don't change in training."
        ) from error
    if not _same(_answers(trained, tasks, 0), _answers(loaded, tasks, 0)):
        raise UsageError(
            f"{name} answers otherwise after a save and a load. Keep whatever anneal, survey or tune decides for its "
            "answers in a persistent buffer."
        )


def _check_adapting(method: Algorithm, task: Episode, shape: Shape) -> None:
    """`adapt` itself checks that its network predicts as the method does."""
    support, query, _ = task
    adapt(method, support.x, support.y)
    if shape.n_way and shape.n_way > 2 and support.y.dim() == 1:
        fewer = support.select(support.y < shape.n_way - 1)
        if (n_scores := adapt(method, fewer.x, fewer.y)(query.x).shape[-1]) != shape.n_way - 1:
            raise UsageError(
                f"{type(method).__name__} gives {n_scores} scores to a task of {shape.n_way - 1} classes. Define "
                "set_ways, so that it can be tested and can predict with another number of classes."
            )


@torch.no_grad()
def _answers(method: Algorithm, tasks: Episode, number: int, meanwhile: int | None = None) -> Tensor:
    """The answers to a task's queries. Between adapting and answering, the method may adapt to another task."""
    shown, device = method.observe(tasks), tasks.task.device
    seed_torch(device, 0)
    adapted = method.adapt(shown.select(number).support)
    if meanwhile is not None:
        method.adapt(shown.select(meanwhile).support)
    seed_torch(device, 0)
    return method.predict(adapted, shown.select(number).query.x)


def _same(first: Tensor, second: Tensor) -> bool:
    """A GPU adds in no fixed order, so the last digits may differ."""
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)
