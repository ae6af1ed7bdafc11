"""What a support set tells of a method's answers, when the method adapts to a part of it and answers the rest."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Examples
from meta_exp.evaluation.calibration import Evening, ways_and_shots

FOLDS, THINNINGS = 5, 8
# More would tell little more, and their cost would grow with the square of the number of classes.
MOST_SCORED, MOST_CLASSES = 2000, 500


class HeldOut(NamedTuple):
    """Support examples that the method hadn't adapted to."""

    scores: Tensor  # `[n, classes]`
    labels: Tensor
    stands_for: Tensor  # the class whose queries each one is a sample of

    def tally(self, mix: Tensor) -> tuple[float, float]:
        """The right answers and all answers of a plain sample that would tell as much of queries in this `mix`."""
        weights = mix[self.stands_for].double() / self.stands_for.bincount()[self.stands_for]
        weights *= weights.sum() / weights.square().sum()
        return float(weights[self.scores.argmax(dim=1) == self.labels].sum()), float(weights.sum())


class Rehearsal:
    """With `times`, an example is answered only from earlier ones."""

    def __init__(self, algorithm: Algorithm, support: Examples, times: Tensor | None = None) -> None:
        self.algorithm, self.support, self.times = algorithm, support, times
        self.y = support.y.cpu()
        self.sizes = self.y.bincount()
        self.places = _places_in_class(self.y)
        self.is_equal = bool(self.sizes.min() == self.sizes.max())
        self.quota = max(1, MOST_SCORED // len(self.sizes))  # of each class's examples that are scored
        # Where the classes are too many for all to have examples scored, some that are evenly spaced do.
        self.is_scored = self.y % math.ceil(len(self.sizes) / MOST_CLASSES) == 0
        self.probes = self.is_scored & (self.places < max(2, self.quota // 4))

    def evening(self, sizes: Tensor) -> Evening:
        return Evening(sizes, self.handicap, ways_and_shots(self.sizes.tolist())[1])

    @cached_property
    def handicap(self) -> float:
        """How far a class's score falls for each rise in 1 / k, by least squares over classes that were thinned."""
        whole, products, squares = self._scores(self.y >= 0, self.probes), 0.0, 1e-9
        for thinned, _, scores in self._thinnings:
            falls = (whole - scores)[~thinned[self.y[self.probes]]]
            falls = (falls[:, thinned] - falls[:, ~thinned].mean(dim=1, keepdim=True)).mean(dim=0)
            rises = 1 / self.sizes.min() - 1 / self.sizes[thinned]
            if falls.isfinite().all():
                products, squares = products + float(falls @ rises.to(falls)), squares + float(rises @ rises)
        return products / squares

    @cached_property
    def held_out(self) -> HeldOut | None:
        """None if no class has an example to spare."""
        parts = []
        for kept, asked in self._folds():
            # Even the handicap mustn't come from later examples.
            known = self if self.times is None else Rehearsal(self.algorithm, self._select(kept))
            parts.append(HeldOut(known._evened(self._scores(kept, asked), self.y[kept]), self.y[asked], self.y[asked]))
        if len(lone := (self.sizes == 1).nonzero().flatten()) and self.times is None:
            # A class of one has nothing to leave out, so larger classes that were thinned to one stand in for it.
            for _, kept, scores in self._thinnings:
                scores, labels = self._evened(scores[~kept[self.probes]], self.y[kept]), self.y[self.probes & ~kept]
                parts.append(HeldOut(scores, labels, lone[(len(parts) + torch.arange(len(labels))) % len(lone)]))
        parts = [part for part in parts if len(part.labels) and part.scores.isfinite().all()]
        return HeldOut(*map(torch.cat, zip(*parts, strict=True))) if parts else None

    def _folds(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Masks of the examples to adapt to, and of those to answer. The classes keep their proportions."""
        if self.times is not None:  # The later half is answered, a part at a time.
            starts = self.times.sort().values[[len(self.y) * n // (2 * FOLDS) for n in range(FOLDS, 2 * FOLDS)]]
            folds = torch.bucketize(self.times, starts.unique(), right=True)
            for fold in range(1, int(folds.max()) + 1):
                if len(self.y[folds < fold].unique()) == len(self.sizes):
                    yield folds < fold, folds == fold
        elif (n_folds := min(int(self.sizes.max()), FOLDS)) > 1:
            for fold in range(min(n_folds, self.quota)):
                left = (self.sizes[self.y] > 1) & (self.places % n_folds == fold)
                yield ~left, left & self.is_scored & (self.places < self.quota)

    @cached_property
    def _thinnings(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each has a few classes, the examples left when those are thinned to the least size, and the scores."""
        least, larger, thinnings = self.sizes.min(), (self.sizes > self.sizes.min()).nonzero().flatten(), []
        for turn in range(min(THINNINGS, 1 + MOST_CLASSES // len(larger)) if len(larger) else 0):
            thinned = torch.isin(torch.arange(len(self.sizes)), larger[turn % len(larger) :: THINNINGS])
            kept = ~thinned[self.y] | ((self.places + turn * least) % self.sizes[self.y] < least)
            thinnings.append((thinned, kept, self._scores(kept, self.probes, int(self.sizes.max()))))
        return thinnings

    def _evened(self, scores: Tensor, kept_labels: Tensor) -> Tensor:
        return scores if self.is_equal else self.evening(kept_labels.bincount())(scores)

    def _select(self, mask: Tensor) -> Examples:
        return self.support.select(mask.nonzero().flatten())

    @torch.inference_mode(False)
    @torch.no_grad()
    def _scores(self, kept: Tensor, asked: Tensor, least: int = 1) -> Tensor:
        support, query = self._select(kept), self._select(asked)
        adapted = self.algorithm.adapt(support.select(support_rows(self.algorithm, support.y, least)))
        return self.algorithm.predict(adapted, query.x, "support").cpu()


def support_rows(algorithm: Algorithm, y: Tensor, least: int = 1) -> Tensor:
    """The examples in label order, with those of smaller classes repeated up to the largest, or `least`.

    A mean loss or a sum of attention would otherwise favour the large classes.
    """
    order, sizes = y.argsort(stable=True), y.bincount()[:, None]
    if not algorithm.favours_large_classes:
        return order
    turns = torch.arange(max(least, int(sizes.max())), device=y.device)
    return order[sizes.cumsum(dim=0) - sizes + turns % sizes].flatten()


def _places_in_class(y: Tensor) -> Tensor:
    """0 for the first example of each class, 1 for the second, and so on."""
    return torch.empty_like(y).scatter(0, y.argsort(stable=True), torch.cat([*map(torch.arange, y.bincount())]))
