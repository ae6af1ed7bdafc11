"""What `meta-predict` says of a model before it answers, and of its answers where the queries have labels."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import NormalDist, median

import numpy as np
from torch import Tensor

from meta_exp.base.names import name_some, printable
from meta_exp.evaluation.calibration import Validated, nearest_size, ways_and_shots
from meta_exp.evaluation.score_text import format_score
from meta_exp.inference.model import Model
from meta_exp.inference.rows import RowPredictor
from meta_exp.inference.task import Task
from meta_exp.runs.results import Interval

log = logging.getLogger(__name__)
MATRIX_UP_TO = 20  # classes. A wider matrix fits no terminal, so each class then lists what it was taken for.


def show_classes(sizes: Mapping[str, int]) -> None:
    log.info("Adapted to %d classes: %s", len(sizes), name_some(f"{name} ({n})" for name, n in sizes.items()))


def show_support_rows(model: Model, predictor: RowPredictor) -> None:
    if predictor.classes and len(predictor.groups) < 2:
        show_classes(dict(sorted(Counter(predictor.rows.labels).items())))
        show_expectations(model, predictor.task)
        return
    sizes, ways = [len(rows) for rows in predictor.groups.values()] or [len(predictor.y)], len(predictor.classes)
    log.info(f"Adapting to {sum(sizes):,} rows" + (f" in {len(sizes):,} groups, one by one." if sizes[1:] else "."))
    if validated := _nearest_validated(model, ways or None, median(sizes) / (ways or 1)):
        _show_validated(model, validated)


def show_expectations(model: Model, task: Task) -> None:
    """The score of meta-validation if that had tasks of this size, and otherwise that of left-out support examples."""
    validated = _nearest_validated(model, *(size := ways_and_shots(task.sizes)))
    is_same_size = validated and (validated.ways, validated.shots) == size
    if not is_same_size and (held_out := task.held_out):
        right, n = int((held_out.scores.argmax(dim=1) == held_out.labels).sum()), len(held_out.labels)
        log.info(f"The accuracy to expect is {right / n:.1%} ({_interval(right, n)}), by leaving out support examples.")
    elif validated:
        _show_validated(model, validated)
    else:
        log.info("The accuracy to expect is unknown. With two examples of each class, it can be estimated.")
    log.info(
        "The confidence %s.",
        f"is calibrated on {task.calibrated_on}" if task.calibrated_on else "isn't calibrated on this data",
    )


def score_classes(counts: Counter[str], pairs: Counter[tuple[str, str]]) -> None:
    """`counts` has how often each class was predicted, and `pairs` the queries by true label and predicted label."""
    log.info("Labelled %s: %s", f"{counts.total():,}", name_some(f"{name} ({n:,})" for name, n in counts.items()))
    if not (known := Counter({pair: n for pair, n in pairs.items() if pair[0] in counts})):
        return
    right, n = sum(known[name, name] for name in counts), known.total()
    log.info(f"Of the {n:,} with a known class, {right / n:.1%} got that label ({_interval(right, n)}).")
    log.info("%s", "\n".join(_aligned(_confusion_rows(list(counts), known))))
    if others := sorted({true for true, _ in pairs} - {*counts}):
        log.info("Not scored, as no support class has their label: %s", name_some(others))


def score_regression(predictions: Sequence[float], targets: Tensor, groups: Sequence[str] | None) -> None:
    """The interval is over groups, whose rows aren't independent, and each group counts once in the mean."""
    from meta_exp.evaluation.intervals import mean_and_interval  # SciPy is slow to import.

    errors = np.array(predictions) - targets.flatten().numpy()
    if not (scored := np.isfinite(errors)).any():
        return
    squares, unit = errors[scored] ** 2, "rows"
    if groups and (ids := np.unique(np.array(groups)[scored], return_inverse=True)[1]).max() > 0:
        squares, unit = np.bincount(ids, squares) / np.bincount(ids), "groups"
    score = format_score(mean_and_interval(squares), "mse")
    log.info(f"The {scored.sum():,} rows with a target have an mse of {score}, as a mean over {unit}.")


def wilson_interval(right: int, n: int) -> tuple[float, float]:
    """The 95% interval of a proportion. Unlike Student's, it has a width when every answer is right."""
    z = NormalDist().inv_cdf(0.975)
    centre, half = right + z**2 / 2, z * math.sqrt(right * (n - right) / n + z**2 / 4)
    return max(0.0, (centre - half) / (n + z**2)), (centre + half) / (n + z**2)


def _interval(right: int, n: int) -> str:
    return "95% interval {:.1%} to {:.1%}".format(*wilson_interval(right, n))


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
