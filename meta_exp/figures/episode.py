"""One episode's images, with the predictions for its queries."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Episode
from meta_exp.engines.views import view_of

MOST_CLASSES, MOST_SHOTS, MOST_QUERIES = 10, 5, 8
SIDE, CAPTION = 0.9, 0.35  # of a picture and of the space below it, in columns


@torch.no_grad()
def episode_figure(algorithm: Algorithm, episode: Episode, query_norm: QueryNorm) -> Figure:
    """A row for each class: its support images, then its queries, each with the class that was predicted."""
    with (view := view_of(algorithm, episode)).running():
        scores = algorithm.predict(algorithm.adapt(view.episode.support), view.episode.query.x, query_norm)
    predicted, (support, query, _) = view.labels(scores).cpu(), episode.map(Tensor.cpu)
    n_way = int(max(support.y.max(), query.y.max())) + 1
    rows = min(n_way, MOST_CLASSES)
    first_query = min(_most_of_a_class(support.y), MOST_SHOTS) + 0.5
    width, height = first_query + min(_most_of_a_class(query.y), MOST_QUERIES), rows * (SIDE + CAPTION)

    figure = Figure(figsize=(max(4.5, 0.8 + 0.7 * width), 0.8 + 0.7 * height), layout="constrained")
    shown = f", {rows} of {n_way} classes shown" if rows < n_way else ""
    figure.suptitle(f"{int((predicted == query.y).sum())} of {len(query.y)} queries right{shown}")
    axes = figure.subplots()
    for label in range(rows):
        top = label * (SIDE + CAPTION)
        axes.text(-0.15, top + SIDE / 2, f"class {label + 1}", ha="right", va="center")
        for column, image in enumerate(support.x[support.y == label][:MOST_SHOTS]):
            _draw(axes, image, column, top)
        for column, index in enumerate((query.y == label).nonzero()[:MOST_QUERIES, 0]):
            _draw(axes, query.x[index], first_query + column, top)
            mark, colour = ("✓", "C2") if predicted[index] == label else ("✗", "C3")
            caption = f"{mark} {predicted[index] + 1}"
            axes.text(first_query + column + SIDE / 2, top + SIDE + 0.05, caption, color=colour, ha="center", va="top")
    axes.text(0, -0.1, "support")
    axes.text(first_query, -0.1, "queries")
    axes.set(xlim=(-1, width), ylim=(height, -0.35), aspect="equal")
    axes.set_axis_off()
    return figure


def _most_of_a_class(labels: Tensor) -> int:
    return int(labels[labels >= 0].long().bincount().max())


def _draw(axes: Axes, image: Tensor, left: float, top: float) -> None:
    pixels = (image.permute(1, 2, 0) if len(image) == 3 else image.mean(dim=0)).clamp(0, 1).numpy(force=True)
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, extent=(left, left + SIDE, top + SIDE, top))
