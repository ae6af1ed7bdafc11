"""How far FOMAML's meta-gradient is from MAML's, at the same weights and on the same tasks."""

import logging
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch import Tensor

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.episode import Episode
from meta_exp.core.learner import Params
from meta_exp.engines.eager import Engine
from meta_exp.figures.chart import BLUE, ORANGE, Trace, row_chart
from meta_exp.figures.drawing import at_most, draw

log = logging.getLogger(__name__)
ALL = "all weights"


def cosine_figure(engine: Engine, meta_batches: Iterable[Episode], query_norm: QueryNorm) -> Figure:
    batches = [gradient_cosines(engine, episodes, query_norm) for episodes in meta_batches]
    names = at_most(40, list(batches[0]))
    cosines = torch.tensor([[batch[name] for batch in batches] for name in names])
    title = f"Cosine between the meta-gradients of MAML and FOMAML: {cosines[-1].mean():.3f}"
    log.info("%s, as a mean of %d meta-batches.", title, len(batches))

    rows = [name.removeprefix("learner.module.") for name in names]
    dots = [Trace(x=batch.tolist(), y=rows, colour=BLUE, marker="circle", size=4) for batch in cosines.T]
    means = Trace(x=cosines.mean(dim=1).tolist(), y=rows, colour=ORANGE, marker="diamond", size=8)
    return draw(
        row_chart("", {"title": "cosine: a dot for each meta-batch, and their mean"}, [*dots, means]), title=title
    )


def gradient_cosines(engine: Engine, episodes: Episode, query_norm: QueryNorm) -> dict[str, float]:
    """For each weight tensor, and last for all together."""
    first, second = (_meta_gradient(engine, episodes, query_norm, second_order) for second_order in (False, True))
    return {name: _cosine(first[name], second[name]) for name in first}


def _meta_gradient(engine: Engine, episodes: Episode, query_norm: QueryNorm, second_order: bool) -> Params:
    algorithm = engine.algorithm
    own_order, was_training = algorithm.second_order, algorithm.training
    algorithm.train().second_order = second_order  # type: ignore[assignment]
    torch.manual_seed(0)  # both orders get the same dropout
    engine.meta_gradient(episodes, query_norm)
    algorithm.train(was_training).second_order = own_order
    grads = {name: weight.grad.flatten() for name, weight in algorithm.named_parameters() if weight.grad is not None}
    algorithm.zero_grad()
    return grads | {ALL: torch.cat(list(grads.values()))}


def _cosine(a: Tensor, b: Tensor) -> float:
    return float(F.cosine_similarity(a, b, dim=0, eps=1e-20))
