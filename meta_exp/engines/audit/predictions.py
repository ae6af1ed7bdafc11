"""Checking that a query's answer follows from its input, and finding whether it depends on the other queries too."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError, is_out_of_memory
from meta_exp.base.ranges import QueryNorm
from meta_exp.base.tracebacks import first_line
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.devices import arithmetic, keeping_random_streams, seed_torch
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.padding import Uneven
from meta_exp.engines.audit.bench import FEW_INNER_STEPS, TRIALS, Bench
from meta_exp.engines.views import plain_tasks

TOLERANCE, ROUNDING = 1e-3, 1e-5  # as shares of the outputs' range, and of their size
MOST_FOR_CLASSES = 1e-2  # A class may be masked with a huge score, which mustn't hide the others.
ASKED_ALONE = 3  # queries

Answer = Callable[[Examples], Tensor]


class FollowsOrder(UsageError):
    def __init__(self) -> None:
        super().__init__(
            "algorithm: its answers follow the order of the queries, which is arbitrary. The usual cause is a position "
            "embedding, a causal mask or a recurrent layer along the axis of examples. Treat the queries as a set."
        )


@torch.no_grad()
def audit_predictions(
    algorithm: Algorithm, tasks: Episode, query_norms: Sequence[QueryNorm], is_trained: bool = False
) -> dict[QueryNorm, bool]:
    """Whether the method is transductive under each norm. It is refused if its answers follow positions or labels.

    First weights are moved at random, as they often hide a part of the method behind zeros. Trained ones hardly move.
    The result is empty, with a finding, if the method gives no predictions to check.
    """
    if isinstance(tasks, Uneven):
        with plain_tasks(algorithm, tasks) as plain:
            return audit_predictions(algorithm, plain, query_norms, is_trained)
    whole = Bench(algorithm, tasks, query_norms[0])
    cause = "they aren't finite"
    for bench in (replace(whole, most_inner_steps=FEW_INNER_STEPS), whole):  # A method may rely on its number of steps.
        try:
            for trial in TRIALS[::-1] if is_trained else TRIALS:
                if verdicts := _audit_exactly(bench, trial, query_norms):
                    return verdicts
        except Exception as error:
            if isinstance(error, UsageError) or is_out_of_memory(error):
                raise
            cause = f"the method fails on other weights or queries ({first_line(error)})"
    findings.report(findings.Kind.UNCONFIRMED_AUDIT, f"The predictions weren't audited, because {cause}.")
    return {}


def is_transductive(answer: Answer, queries: Examples) -> bool:
    """Whether a query's answer depends on the others. Raises `FollowsOrder` if it depends on the query's place."""
    n, device = len(queries.y), queries.y.device

    def answer_to(rows: Tensor, seed: int = 0) -> Tensor:
        with keeping_random_streams(device):
            seed_torch(device, seed)
            return answer(queries.select(rows.to(device)))

    rows = torch.arange(n)
    expected = answer_to(rows)
    agrees = partial(_agrees, among=expected, labels=queries.y)
    if not agrees(answer_to(rows, seed=1), expected):
        # Its draws follow each query's place, so only the first query can be compared, in its place and with its seed.
        message = "The method answers at random, so the audit can't tell whether its answers follow the queries' order."
        findings.report(findings.Kind.UNCONFIRMED_AUDIT, message)
        return not agrees(answer_to(torch.zeros_like(rows))[0], expected[0])

    # A plain turn or reversal would miss a method that looks at each query's neighbours.
    cycle = torch.randperm(n, generator=torch.Generator().manual_seed(0))
    moved = torch.empty_like(rows).scatter(0, cycle, cycle.roll(1))
    if not agrees(answer_to(moved), expected[moved]):
        raise FollowsOrder
    try:
        return not all(agrees(answer_to(rows[[row]]), expected[[row]]) for row in range(min(n, ASKED_ALONE)))
    except Exception as error:  # A method that can't answer one query alone needs the others.
        if is_out_of_memory(error):
            raise
        return True


def _audit_exactly(bench: Bench, trial: int, query_norms: Sequence[QueryNorm]) -> dict[QueryNorm, bool]:
    """Another order rounds otherwise, and a long iteration can magnify that. So a refusal is confirmed in float64."""
    try:
        return _audit(bench, trial, query_norms)
    except FollowsOrder:
        with suppress(RuntimeError, TypeError):
            return _audit(replace(bench, in_float64=True), trial, query_norms)
        raise


def _audit(bench: Bench, trial: int, query_norms: Sequence[QueryNorm]) -> dict[QueryNorm, bool]:
    algorithm, state, task = bench.algorithm, bench.weights(trial), bench.tasks(trial)
    queries = task.select(0).query

    def shown(queries: Examples) -> Episode:
        return algorithm.observe(task._replace(query=queries.map(lambda tensor: tensor[None]))).select(0)

    def answer(adapted: Adapted, query_norm: QueryNorm, queries: Examples) -> Tensor:
        return algorithm.predict(adapted, shown(queries).query.x, query_norm)

    @contextmanager
    def adapting(queries: Examples) -> Iterator[Adapted]:
        with bench.holding(state, training=False), arithmetic(bench.device):
            algorithm.learner.autocast = None
            if not torch.equal((episode := shown(queries)).query.y, queries.y):
                raise UsageError("algorithm: its observe changes the labels that it is scored by. Leave query.y alone.")
            yield algorithm.adapt(episode.support)

    def afresh(queries: Examples) -> Tensor:
        with adapting(queries) as adapted:
            return answer(adapted, query_norms[0], queries)

    under_other_labels = afresh(queries._replace(y=torch.zeros_like(queries.y)))
    with adapting(queries) as adapted:
        expected = answer(adapted, query_norms[0], queries)
        if expected.isnan().any() or not expected.isfinite().any():
            return {}
        verdicts = {norm: is_transductive(partial(answer, adapted, norm), queries) for norm in query_norms}
    agrees = partial(_agrees, expected=expected, among=expected, labels=queries.y)
    if not agrees(under_other_labels) and agrees(afresh(queries)):  # Some methods never repeat an answer.
        raise UsageError(
            "algorithm: its answers change with the queries' labels, so its score would mean nothing. "
            "Read episode.query.y only in meta_loss."
        )
    return verdicts


def _agrees(found: Tensor, expected: Tensor, *, among: Tensor, labels: Tensor) -> bool:
    finite = among.nan_to_num(0, 0, 0)
    margin = float(TOLERANCE * (finite.max() - finite.min()) + ROUNDING * finite.abs().max())
    margin = margin if labels.is_floating_point() else min(margin, MOST_FOR_CLASSES)
    return found.shape == expected.shape and torch.allclose(found, expected, ROUNDING, margin, equal_nan=True)
