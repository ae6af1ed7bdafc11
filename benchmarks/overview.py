"""The table and the chart of the results page: each method on each benchmark of images."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

DATA_SETS = {"omniglot": "Omniglot", "cifar_fs": "CIFAR-FS", "mini_imagenet": "mini-ImageNet"}
METHODS = {
    "maml": "MAML",
    "fomaml": "FOMAML",
    "lstm": "LSTM meta-learner",
    "meta_sgd": "Meta-SGD",
    "maml_pp": "MAML++",
    "anil": "ANIL",
    "imaml": "Implicit MAML",
    "proto_maml": "Proto-MAML",
    "reptile": "Reptile",
    "learned_optimizer": "Learned optimiser",
    "r2d2": "R2-D2",
    "protonet": "ProtoNet",
    "matching": "Matching Networks",
    "in_context": "In-context transformer",
    "boil": "BOIL",
    "meta_curvature": "Meta-Curvature",
    "simpleshot": "SimpleShot",
    "logistic": "Logistic regression (RFS)",
    "meta_baseline": "Meta-Baseline",
    "tim": "TIM",
    "finetune": "Fine-tuning",
    "nearest_neighbor": "Nearest neighbour",
}
# The chart would be unreadable with a colour for each method.
COLOURS = {"maml": "C0", "fomaml": "C1", "lstm": "C2", "matching": "C3", "protonet": "C4"}


class Point(NamedTuple):
    """One row of the page. Its scores are in percent."""

    method: str
    benchmark: tuple[str, int, int]  # the data set, the ways and the shots
    val: float
    test: float
    minutes: float
    published: float | None
    best_published: float  # by any method on this benchmark
    has_borrowed_weights: bool  # another method trained the weights that it started from
    mark: str  # a dagger if the score is transductive


def overview_lines(points: list[Point]) -> list[list[str]]:
    """The header, and a line for each method. Where a method has several rows, meta-validation picks one."""
    benchmarks, lines = _benchmarks(points), []
    for method, name in METHODS.items():
        cells = []
        for benchmark in benchmarks:
            own = [point for point in points if (point.method, point.benchmark) == (method, benchmark)]
            cells.append(_cell(own) if own else "")
        lines += [[name, *cells]] * any(cells)
    return [["", *map(_title, benchmarks)], *lines]


def draw_chart(points: list[Point], file: Path) -> None:
    benchmarks = _benchmarks(points)
    figure = Figure(figsize=(10, 3.2 * ((len(benchmarks) + 2) // 3) + 0.6), layout="constrained")
    minutes = 0.8 * min(point.minutes for point in points), 1.25 * max(point.minutes for point in points)
    for number, benchmark in enumerate(benchmarks, 1):
        axes = figure.add_subplot((len(benchmarks) + 2) // 3, 3, number)
        own = [point for point in points if point.benchmark == benchmark and point.method != "learned_optimizer"]
        for point in own:
            colour = COLOURS.get(point.method, "0.6")
            marker = "*" if point.has_borrowed_weights else "o"
            axes.plot(point.minutes, point.test, marker, color=colour, zorder=2 + (point.method in COLOURS))
        axes.axhline(own[0].best_published, color="black", linestyle=":", linewidth=1)
        for method, colour in COLOURS.items():
            if published := [point.published for point in own if point.method == method and point.published]:
                axes.axhline(max(published), color=colour, linestyle="--", linewidth=1)
        axes.set(title=_title(benchmark), xscale="log", xticks=[1, 3, 10, 30, 100, 300], xlabel="minutes")
        axes.set_xlim(minutes)
        axes.set_ylim(top=min(100.2, axes.get_ylim()[1]))
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.set_ylabel("meta-test accuracy (%)" if number % 3 == 1 else "")
        axes.grid(alpha=0.3)
    styles = [(METHODS[method], "o", colour) for method, colour in COLOURS.items()]
    styles += [("other methods", "o", "0.6")]
    styles += [("from another method's weights", "*", "black")] * any(point.has_borrowed_weights for point in points)
    styles += [("published for the method", "--", "black"), ("best published for any method here", ":", "black")]
    handles = [axes.plot([], [], style, color=colour, label=name)[0] for name, style, colour in styles]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False, fontsize="small")
    figure.suptitle("Each run is scored under its own query_norm. The ledger marks the transductive scores.")
    figure.savefig(file, dpi=100)


def _cell(points: list[Point]) -> str:
    """The best run from scratch, followed by the best that borrowed its weights, if that one is better."""
    ranked = sorted(points, key=lambda point: point.val, reverse=True)
    best, from_scratch = ranked[0], [point for point in ranked if not point.has_borrowed_weights]
    scores = [f"{point.test:.1f}{point.mark}" for point in from_scratch[:1]]
    if best.has_borrowed_weights:
        scores.append(rf"{best.test:.1f}{best.mark}\*")
    return ", ".join(scores) + (f" ({best.published})" if best.published else "")


def _benchmarks(points: list[Point]) -> list[tuple[str, int, int]]:
    return sorted({point.benchmark for point in points}, key=lambda each: (list(DATA_SETS).index(each[0]), *each[1:]))


def _title(benchmark: tuple[str, int, int]) -> str:
    return "{} {}-way {}-shot".format(DATA_SETS[benchmark[0]], *benchmark[1:])
