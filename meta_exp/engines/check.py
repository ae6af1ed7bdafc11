"""The audit that every run starts with, as one call for someone who is writing a method."""

from typing import Any, Literal

from meta_exp.base.errors import UsageError, require_choice
from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.core.objective import Return
from meta_exp.core.stand_ins import state_of
from meta_exp.core.tasks import training_tasks
from meta_exp.engines.choose import Choice


def audit(
    algorithm: Algorithm,
    source: TaskSource,
    shape: Shape,
    engine: Literal["loop", "vmap", "replay", "compile"] = "vmap",
    query_norm: QueryNorm = "batch",
) -> dict[str, Any]:
    """Check a method's meta-gradient and predictions on two training tasks, without training or changing the method.

    The plain loop's gradient is compared with finite differences in float64, and the engine's gradient and scores with
    the loop's. A value that the code detaches is held fixed, as a first-order method needs. So a `detach` that is there
    by mistake isn't found.

    Args:
        algorithm: A method for classification or regression, on the device to check.
        source: Gives the tasks and the objective.
        shape: The classes, support examples and query examples of an episode.
        engine: The engine to compare with the loop. With `"loop"`, only finite differences are compared.
        query_norm: Whose statistics batch norm uses on the queries: `"batch"` for their own, or `"support"`.

    Returns:
        What a run records as its `audit`. `finite_differences` is `"agree"`, or says what couldn't be confirmed.
            `largest_error` is the largest relative difference between the engine's gradient and the loop's.
            `transductive[query_norm]` says whether a query's answer depends on the other queries.

    Raises:
        UsageError: If the method fails, its meta-gradient is wrong, the engine can't reproduce it, or its
            answers follow the queries' order or labels.

    Examples:
        >>> report = meta_exp.audit(MAML(MLP((1,), 1), inner_lr=0.01), Sinusoid(), Shape(None, 5, 5))
        >>> report["finite_differences"], report["largest_error"] < 1e-3
        ('agree', True)
    """
    require_choice("engine", engine, "loop", "vmap", "replay", "compile")
    require_choice("query_norm", query_norm, "batch", "support")
    if isinstance(source.objective, Return):
        raise UsageError("audit takes classification or regression tasks. PolicyMetaLearner audits a policy itself.")
    if not algorithm.suits(source.objective):
        raise UsageError(f"{type(algorithm).__name__} can't do {source.objective.kind}. Give it other tasks.")
    source.check("train", shape := Shape(*shape))
    if not (weights := [weight for weight in state_of(algorithm).values() if weight.requires_grad]):
        raise UsageError("The method has no meta-gradient to audit, as all its weights are frozen.")
    episodes = training_tasks(source, shape, n_tasks=2, seed=0, step=0)
    episodes = episodes.map(lambda x: x.to(weights[0].device, weights[0].dtype if x.is_floating_point() else None))
    own_objective, algorithm.objective = algorithm.objective, source.objective
    try:
        other: QueryNorm = "support" if query_norm == "batch" else "batch"
        return Choice(algorithm, episodes, query_norm, evaluation=(episodes, (query_norm, other))).choose(engine).audit
    finally:
        algorithm.objective = own_objective
