"""How a score is written, so that the terminal, the figures and the report all show the same digits."""

from meta_exp.runs.results import Interval

MISSING = "–"


def metric_name(metric: str) -> str:
    """The name for an axis or a caption, with the unit in which the scores are shown."""
    return {"accuracy": "accuracy (%)", "mse": "mean squared error"}.get(metric, metric)


def display_scale(metric: str) -> int:
    """Accuracy is stored from 0 to 1, and shown in percent."""
    return 100 if metric == "accuracy" else 1


def number(value: float | None, metric: str, sign: str = "") -> str:
    """A score without its unit. Pass `sign="+"` for a difference between scores."""
    if value is None:
        return MISSING
    value *= display_scale(metric)
    digits = 2 if metric in ("accuracy", "return") else 4
    if abs(value) >= 1e5 or (digits == 4 and 0 < abs(value) < 1e-3):
        return f"{value:{sign}.2e}"
    return f"{value:{sign}.{digits}f}"


def interval(mean: float | None, ci95: float | None, metric: str, sign: str = "") -> str:
    """A score and its interval, such as `91.10 ± 0.59`, for a table whose heading gives the unit."""
    return number(mean, metric, sign) + ("" if mean is None or ci95 is None else f" ± {number(ci95, metric)}")


def format_score(scores: Interval, metric: str) -> str:
    """The `mean` and `ci95` of an evaluation with their unit, such as `91.10 ± 0.59%`, for use in a sentence."""
    if scores.mean is None:
        return "diverged"
    return interval(scores.mean, scores.ci95, metric) + ("%" if metric == "accuracy" else "")
