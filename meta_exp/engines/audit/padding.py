"""Checking that padding changes nothing that a method computes. If it does, the loop runs the method unpadded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.padding import Size, Uneven, real_size, resized
from meta_exp.engines.audit.bench import FEW_INNER_STEPS, TRIALS, Bench
from meta_exp.engines.eager import Engine
from meta_exp.engines.views import Padded, Unpadded

# Errors are shares of a result. In float32, a ReLU whose input rounds to the other side of zero moves a gradient most.
TOLERANCE_IN_FLOAT64, OF_PREDICTIONS, OF_GRADIENTS, MOST_ROUNDING = 1e-7, 1e-4, 3e-3, 0.1
SUPPORT_LABELS, QUERY_LABELS = ([0, 0, 0, 1, 2, 2], [1, 1, 2, 3]), [2, 0, 1, 1, 0]  # The second lacks class 0.
REAL_EXAMPLES = 16
NEGLIGIBLE = 1e-3  # as a share of the largest of its kind. A smaller tensor, often zero, counts as this large.

Kinds = list[list[Tensor]]  # Tensors of one kind, such as the gradients, are in one list.
Result = Callable[[Bench, int, bool], Kinds]  # takes the trial, and whether to pad


class PaddedLoop(Engine):
    pads = True


def refuse_failing_without_support(algorithm: Algorithm, example: Episode, query_norm: QueryNorm, trains: bool) -> None:
    """A method with a fixed number of outputs meets classes without examples, and mustn't seem to diverge on them."""
    task, n_way = example.select(slice(1)), example.task.shape[1]
    bench = Bench(algorithm, task, query_norm, most_inner_steps=FEW_INNER_STEPS)

    def is_finite(first_class: int) -> bool:
        support = _relabelled(task, task.support, sorted([*range(first_class, n_way)] * 2))
        lacking = Uneven(support, _relabelled(task, task.query, QUERY_LABELS), task.task)
        result = partial(_gradient, 0.0) if trains else partial(_predictions, [query_norm])
        kinds = result(replace(bench, example=lacking), TRIALS[-1], False)
        return all(each.isfinite().all() for kind in kinds for each in kind)

    with suppress(RuntimeError):  # The engine's audit explains a method that fails.
        if algorithm.fixed_ways and n_way > 1 and not is_finite(1) and is_finite(0):
            raise UsageError(
                "algorithm: what it computes isn't finite when a class has no support example, as happens under this "
                "protocol. Divide by a class's count only after .clamp(min=1)."
            )


def pads_in_training(algorithm: Algorithm, example: Episode, query_norm: QueryNorm, most_support: int) -> bool:
    """Whether the meta-loss, its gradient and the logged metrics are the same with padding."""
    return all(
        _agrees(partial(_gradient, progress), bench, TRIALS[:2], OF_GRADIENTS)
        for bench in _benches(Bench(algorithm, example, query_norm), most_support)
        for progress in bench.phases
    )


def pads_in_evaluation(
    algorithm: Algorithm,
    example: Episode,
    query_norms: Sequence[QueryNorm],
    most_support: int,
    is_trained: bool = False,
) -> bool:
    """Whether the predictions and their scores are the same with padding. Trained weights are hardly moved."""
    benches = _benches(Bench(algorithm, example, query_norms[0]), most_support)
    trials = TRIALS[-1:] if is_trained else TRIALS[:2]
    return all(_agrees(partial(_predictions, query_norms), bench, trials, OF_PREDICTIONS) for bench in benches)


def _benches(whole: Bench, most_support: int) -> Iterator[Bench]:
    """Small made-up tasks show the least difference. A real one, padded as far as the run will, shows those that come
    only with size or with confidence.
    """
    bench, task = replace(whole, most_inner_steps=FEW_INNER_STEPS), whole.example.select(slice(1))
    for labels in SUPPORT_LABELS:
        made_up = Episode(
            _relabelled(task, task.support, labels), _relabelled(task, task.query, QUERY_LABELS), task.task
        )
        yield replace(bench, example=resized(made_up, Size(9, 8)), in_float64=True)
    support, query = (_thinned(examples, n) for examples, n in zip(task[:2], real_size(task), strict=True))
    size = Size(max(most_support, 2 * REAL_EXAMPLES), 2 * REAL_EXAMPLES)
    yield replace(bench, example=resized(Episode(support, query, task.task), size))


def _thinned(examples: Examples, n_real: int) -> Examples:
    """Few examples have few ReLUs that rounding could switch."""
    return examples.map(lambda tensor: tensor[:, : n_real : math.ceil(n_real / REAL_EXAMPLES)])


def _relabelled(task: Episode, examples: Examples, labels: list[int]) -> Examples:
    y = torch.tensor([labels], device=task.task.device).clamp(max=task.task.shape[1] - 1)
    rows = torch.arange(len(labels)) % int((examples.y >= 0).sum())
    return Examples(examples.map(lambda tensor: tensor[:, rows]).x, y)


def _agrees(result: Result, bench: Bench, trials: Sequence[int], tolerance: float) -> bool:
    """`tolerance` is for float32. What rounding might explain there is decided in float64."""
    if not bench.in_float64:
        error = _least_error(result, bench, trials, tolerance)
        if error < tolerance or error > MOST_ROUNDING:
            return error < tolerance
    error = _least_error(result, replace(bench, in_float64=True), trials, TOLERANCE_IN_FLOAT64)
    if error == math.inf and bench.in_float64:  # The network may not run in float64 at all.
        return _least_error(result, replace(bench, in_float64=False), trials, tolerance) < tolerance
    return error < TOLERANCE_IN_FLOAT64


def _least_error(result: Result, bench: Bench, trials: Sequence[int], tolerance: float) -> float:
    """A fault shows in every trial, and unlucky rounding in few. It is infinite if the method fails."""
    from meta_exp.engines.audit.comparison import SameDraws  # It leans on private parts of torch, as the engines do.

    least = math.inf
    for trial in trials:
        try:
            with SameDraws(bench.device, is_constant=True):
                pairs = [*zip(result(bench, trial, True), result(bench, trial, False), strict=True)]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            break
        if (least := min(least, max(_error(*pair) for pair in pairs))) < tolerance:
            break
    return least


def _error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    sizes = torch.stack([each.norm() for each in expected])
    errors = torch.stack([(a - b).norm() for a, b in zip(found, expected, strict=True)])
    return float((errors / (sizes + NEGLIGIBLE * sizes.max() + 1e-30)).nan_to_num(math.inf, math.inf).max())


def _gradient(progress: float, bench: Bench, trial: int, padded: bool) -> Kinds:
    state, engine = bench.weights(trial), (PaddedLoop if padded else Engine)(bench.algorithm)
    with bench.holding(state):
        outcome = engine.meta_gradient(bench.tasks(0), bench.query_norm, progress)
    gradients = (torch.zeros_like(w) if w.grad is None else w.grad for w in state.values() if w.requires_grad)
    return [*([value] for value in outcome), [*gradients]]


@torch.no_grad()
def _predictions(query_norms: Sequence[QueryNorm], bench: Bench, trial: int, padded: bool) -> Kinds:
    algorithm = bench.algorithm
    with bench.holding(bench.weights(trial), training=False):
        task = Uneven(*algorithm.observe(bench.tasks(0)).select(0))
        view = (Padded if padded else Unpadded)(algorithm, task, for_training=False)
        with view.running():
            adapted = algorithm.adapt(view.episode.support)
            predictions = [algorithm.predict(adapted, view.episode.query.x, norm) for norm in query_norms]
    n_real = real_size(task).queries
    real = torch.stack([view.class_scores(each)[:n_real, view.has_support] for each in predictions])
    # A shift of all of a query's scores changes no answer, and mustn't hide a difference either.
    return [[real - real.mean(dim=-1, keepdim=True)], [*map(view.score, predictions)]]
