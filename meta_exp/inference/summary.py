"""What `meta-predict` says of a model before it answers, and of its answers where the queries have labels."""

import logging
from collections import Counter
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from meta_exp.base.names import name_some, printable
from meta_exp.data.readers import LabelledExamples
from meta_exp.data.tables.names import as_id
from meta_exp.evaluation.calibration import Validated, nearest_size
from meta_exp.evaluation.intervals import mean_and_interval
from meta_exp.evaluation.score_text import format_score
from meta_exp.inference.model import Model
from meta_exp.inference.predictor import Predictor
from meta_exp.runs.results import Interval

log = logging.getLogger(__name__)
MATRIX_UP_TO = 20  # classes. A wider matrix fits no terminal, so each class then lists what it was taken for.
MOST_GROUPS = 30  # that the accuracy to expect is estimated from
MIXES = {
    "support": "the queries' classes are as common as in the support set. If all are equally common, add mix=equal",
    "equal": "all classes are equally common among the queries",
}


def show_expectations(model: Model, predictor: Predictor, groups: Sequence[str | None]) -> None:
    """The score of meta-validation if that had tasks of this size, and otherwise that of left-out support examples."""
    if predictor.transductive:
        log.warning(
            "This method is transductive: a query's answer depends on the other queries, so they are answered all "
            "together. Its confidence and its score to expect may not hold for another number or mix of queries."
        )
    classes, sizes = predictor.classes, [len(predictor.groups.get(group) or predictor.rows) for group in groups]
    if classes and len(groups) == 1 and len(predictor.groups) < 2:
        counts = zip(classes, predictor.examples.y.bincount().tolist(), strict=True)
        log.info("Adapted to %d classes: %s", len(classes), name_some(f"{name} ({n})" for name, n in counts))
    else:
        log.info(f"Adapting to {len(predictor.rows):,} rows" + ", one group at a time" * (groups != [None]) + ".")
    validated = _nearest_validated(model, len(classes) or None, median(sizes) / (len(classes) or 1))
    tasks = [predictor.task_of(group) for group in groups[:: 1 + len(groups) // MOST_GROUPS]] if classes else []
    is_same_size = validated and all(task.sizes.tolist() == [validated.shots] * (validated.ways or 0) for task in tasks)
    tallies = [] if is_same_size else [held.tally(task.mix) for task in tasks if (held := task.rehearsal.held_out)]
    if tallies:
        how = "leaving out support examples" if predictor.support.times is None else "predicting later support rows"
        right, n = np.sum(tallies, axis=0)
        log.info(f"The accuracy to expect is {right / n:.1%} ({_interval(right, n)}), by {how}.")
    elif validated:
        _show_validated(model, validated)
    elif classes:
        log.info("The accuracy to expect is unknown. With two examples of each class, it can be estimated.")
    if tasks:
        ways = " or ".join(sorted({task.calibrated_on for task in tasks} - {""}))
        log.info("The confidence %s.", f"is calibrated on {ways}" if ways else "isn't calibrated on this data")
    if not all(task.rehearsal.is_equal for task in tasks):
        log.info(
            "The labels favour no class, but the accuracy and the confidence assume that %s.", MIXES[predictor.mix]
        )


def show_scores(classes: list[str], query: LabelledExamples, answers: dict[int, Any], are_later: np.ndarray) -> None:
    """Score the `answers`, by their rows, where the queries have labels or targets."""
    if classes:
        counts = Counter(answers.values())
        log.info("Labelled %s: %s", f"{len(answers):,}", name_some(f"{name} ({counts[name]:,})" for name in classes))
    if query.targets is None and not any(query.labels or []):
        return
    if n_early := int((~are_later).sum()):
        log.warning(f"{n_early:,} queries aren't scored, as they were answered from support rows that aren't earlier.")
    answers = {row: answer for row, answer in answers.items() if are_later[row]}
    if query.labels:
        names = {as_id(name): name for name in classes} | {name: name for name in classes}
        truths = [names.get(label) or names.get(as_id(label), label) for label in query.labels]
        _score_classes(classes, Counter((truths[row], answer) for row, answer in answers.items() if truths[row]))
    elif query.targets is not None:
        errors = np.array([*answers.values()]) - query.targets.flatten().numpy()[[*answers]]
        _score_regression(errors, [query.groups[row] if query.groups else "" for row in answers])


def _score_classes(classes: list[str], pairs: Counter[tuple[str, str]]) -> None:
    """`pairs` counts the queries by true label and predicted label."""
    others = {true for true, _ in pairs} - {*classes}
    if not (known := Counter({pair: n for pair, n in pairs.items() if pair[0] not in others})):
        return
    right, n = sum(known[name, name] for name in classes), known.total()
    log.info(f"Of the {n:,} with a known class, {right / n:.1%} got that label ({_interval(right, n)}).")
    log.info("%s", "\n".join(_aligned(_confusion_rows(classes, known))))
    if others:
        log.info("Not scored, as no support class has their label: %s", name_some(sorted(others)))


def _score_regression(errors: np.ndarray, groups: list[str]) -> None:
    """The interval is over groups, whose rows aren't independent, and each group counts once in the mean."""
    if not (scored := np.isfinite(errors)).any():
        return
    squares, unit = errors[scored] ** 2, "rows"
    if (ids := np.unique(np.array(groups)[scored], return_inverse=True)[1]).max() > 0:
        squares, unit = np.bincount(ids, squares) / np.bincount(ids), "groups"
    score = format_score(mean_and_interval(squares), "mse")
    log.info(f"The {scored.sum():,} rows with a target have an mse of {score}, as a mean over {unit}.")


def _interval(right: float, n: float) -> str:
    """Unlike Student's interval, Wilson's has a width when every answer is right."""
    from scipy.stats import binomtest  # It is slow to import, and many commands show no proportion.

    interval = binomtest(round(right / n * round(n)), round(n)).proportion_ci(method="wilson")
    return "95% interval {:.1%} to {:.1%}".format(*interval)


def _nearest_validated(model: Model, ways: int | None, shots: float) -> Validated | None:
    """The run's own validation wins a tie, as it has the most tasks."""
    return nearest_size([*filter(None, [model.validation]), *(model.calibration or [])], ways, shots)


def _show_validated(model: Model, validated: Validated) -> None:
    objective = model.algorithm.objective
    metric = objective.name if objective and validated is model.validation else "accuracy"
    score = format_score(Interval(mean=validated.mean, ci95=validated.ci95), metric)
    tasks = f"{validated.ways}-way " * bool(validated.ways) + f"{validated.shots}-shot tasks"
    log.info(f"The {metric} to expect is {score}, which is meta-validation's mean over {tasks}.")


def _confusion_rows(classes: Sequence[str], pairs: Counter[tuple[str, str]]) -> list[list[str]]:
    """A row for each true class, with its recall and precision, and the labels that its queries got."""
    taken_for: dict[str, Counter[str]] = {name: Counter() for name in classes}
    given = Counter[str]()
    for (true, predicted), n in pairs.items():
        taken_for[true][predicted] = n
        given[predicted] += n
    is_matrix = len(classes) <= MATRIX_UP_TO
    columns = [f"as {number}" for number in range(1, len(classes) + 1)] if is_matrix else ["most often taken for"]
    rows = [["", "true class", "queries", "recall", "precision", *columns]]
    for number, (name, labels) in enumerate(taken_for.items(), 1):
        shares = [f"{labels[name] / n:.1%}" if n else "-" for n in (labels.total(), given[name])]
        if is_matrix:
            cells = [f"{labels[other]:,}" if labels[other] else "." for other in classes]
        else:
            cells = [name_some([f"{other} ({n:,})" for other, n in labels.most_common() if other != name], 2)]
        rows.append([str(number), printable(name), f"{labels.total():,}", *shares, *cells])
    return rows


def _aligned(rows: list[list[str]]) -> list[str]:
    """Columns of names start at the left, and columns of numbers end at the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = ["<" if title in ("true class", "most often taken for") else ">" for title in rows[0]]
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]
