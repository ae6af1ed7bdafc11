"""Choosing an engine for tasks that vary in size, or that may lack a class. All engines but the loop pad them."""

from collections.abc import Sequence
from dataclasses import replace

from meta_exp.base.errors import UsageError
from meta_exp.core.padding import Size, size_of
from meta_exp.engines.audit.padding import pads_in_evaluation, pads_in_training, refuse_failing_without_support
from meta_exp.engines.audit.predictions import audit_predictions
from meta_exp.engines.choose import Choice, Chosen

CHANGED = "padding would change what the method computes"


def choose_for_uneven(choice: Choice, buckets: Sequence[Size], trains: bool, name: str, earlier: str | None) -> Chosen:
    """As `choice.choose`. The audit's `padded` says whether training and evaluation may each be padded."""
    algorithm, example, evaluation = choice.algorithm, choice.example, choice.evaluation
    most_support = max(size.support for size in [size_of(example), *buckets])
    refuse_failing_without_support(algorithm, example, choice.query_norm, trains)
    wants_padding = name != "loop" or choice.recompute
    in_training = wants_padding and pads_in_training(algorithm, example, choice.query_norm, most_support)
    if wants_padding and not in_training and (name != "auto" or choice.recompute):
        key, advice = ("recompute=true", "recompute=false") if choice.recompute else (f"engine={name}", "engine=auto")
        raise UsageError(f"{key} can't be used under this protocol, as {CHANGED}. Use {advice}.")
    in_evaluation = in_training and bool(evaluation and pads_in_evaluation(algorithm, *evaluation, most_support))

    # Each bucket is compiled, so each must repay that.
    choice = replace(choice, steps=choice.steps / max(1, len(buckets)))
    if in_training and not in_evaluation:
        choice.evaluation = None  # The loop will evaluate, so the engine needn't agree with it there.
    engine, reason, audit = choice.choose(name if in_training else "loop", earlier)
    if evaluation and not choice.evaluation:
        audit["transductive"] = audit_predictions(algorithm, *evaluation)
    audit["padded"] = {"training": engine.pads, "evaluation": engine.pads and in_evaluation}
    if wants_padding and not in_evaluation:
        reason = "; ".join(filter(None, [reason, f"the loop evaluates, as {CHANGED}"])) if in_training else CHANGED
    return Chosen(engine, reason, audit)
