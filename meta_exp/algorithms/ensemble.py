"""The mean answer of several trained copies of a method."""

from collections.abc import Hashable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from meta_exp.base.ranges import QueryNorm
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.inputs import Inputs


class Ensemble(Algorithm):
    """Each member adapts by itself. Their class probabilities are averaged, or in regression their outputs."""

    def __init__(self, members: Sequence[Algorithm]) -> None:
        super().__init__(members[0].learner)
        self.members = cast(Sequence[Algorithm], nn.ModuleList(members))
        self.objective, self.fixed_ways = members[0].objective, members[0].fixed_ways

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        for states in zip(*(member.iterates(support) for member in self.members), strict=True):
            params = {f"{n}/{name}": value for n, state in enumerate(states) for name, value in state.params.items()}
            yield Adapted(params, states[0].support)

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        predictions = []
        for n, member in enumerate(self.members):
            own = {name.partition("/")[2]: value for name, value in adapted.params.items() if name.startswith(f"{n}/")}
            predictions.append(member.predict(Adapted(own, adapted.support), x, query_norm))
        return self._mean(predictions)

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        """An ensemble is never trained, but a test audits the members' gradients too."""
        losses, predictions = zip(*(member.meta_loss(episode, query_norm) for member in self.members), strict=True)
        return torch.stack(losses).mean(), self._mean(predictions)

    def observe(self, episode: Episode) -> Episode:
        return self.members[0].observe(episode)

    def anneal(self, progress: float) -> Hashable:
        return tuple(member.anneal(progress) for member in self.members)

    def set_ways(self, n_way: int) -> None:
        for member in self.members:
            member.set_ways(n_way)

    def _mean(self, predictions: Sequence[Tensor]) -> Tensor:
        stacked = torch.stack(list(predictions))
        if self.objective and self.objective.has_classes:
            return stacked.log_softmax(dim=-1).logsumexp(dim=0).log_softmax(dim=-1)
        return stacked.mean(dim=0)
