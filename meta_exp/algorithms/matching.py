"""Matching Networks (Vinyals, Blundell, Lillicrap, Kavukcuoglu and Wierstra, 2016)."""

import math

import torch
from torch import Tensor, nn

from meta_exp.algorithms.metric import MetricBased, among_present, cosines
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import InnerSteps, Positive
from meta_exp.core.learner import Params
from meta_exp.rules.coordinates import CoordinateLSTM

MAX_CONTEXT_FEATURES = 8192  # its LSTMs have 28 n² weights: 7.5 GB here
LEAST_PROBABILITY = 1e-30  # Under a large scale, the attention on a far class rounds to zero.


class MatchingNetwork(MetricBased):
    """P(y | x) = Σ_i a(x, x_i) [y_i = y], where a is a softmax over the cosines of f(x) with each g(x_i).

    Args:
        learner: A network that ends in an `nn.Linear`. That head is dropped, and its input is both f and g.
        n_outputs: The number of classes in an evaluation episode.
        full_context: Whether LSTMs make f and g depend on the whole support set.
        context_steps: How often f then reads the support set, 3 times by default.
        cosine_scale: The first value of a learned factor on the cosines. Without one, as in the paper's equation, no
            example can get more than e² times the attention of another.

    Examples:
        >>> method = MatchingNetwork(MLP((8,), 3), n_outputs=3, cosine_scale=10.0)
        >>> meta_exp.adapt(method, x=torch.randn(3, 8), y=[0, 1, 2])(torch.randn(4, 8)).shape
        torch.Size([4, 3])
    """

    def __init__(
        self,
        learner: nn.Module,
        n_outputs: int,
        full_context: bool = False,
        context_steps: InnerSteps | None = None,
        cosine_scale: Positive | None = None,
    ) -> None:
        if context_steps is not None and not full_context:
            raise UsageError("algorithm.context_steps has no effect without algorithm.full_context=true.")
        super().__init__(learner, n_outputs)
        self.context = FullContext(self.n_features, context_steps or 3) if full_context else None
        self.log_scale = None if cosine_scale is None else nn.Parameter(torch.tensor(math.log(cosine_scale)))

    def remember(self, features: Tensor, members: Tensor) -> Params:
        return super().remember(self.context.embed_support(features) if self.context else features, members)

    def compare(self, features: Tensor, memory: Params) -> Tensor:
        if self.context:
            features = self.context.embed_queries(features, memory["features"])
        scale = 1 if self.log_scale is None else self.log_scale.exp()
        return attended_labels(scale * cosines(features, memory["features"]), memory["members"])


def attended_labels(similarities: Tensor, members: Tensor) -> Tensor:
    """The logarithm of each class's share of a query's attention, from `similarities` `[queries, examples]`."""
    attention = among_present(similarities, members.sum(dim=0)).softmax(dim=1)
    return (attention @ members.T).clamp(min=LEAST_PROBABILITY).log()


class FullContext(nn.Module):
    """Full context embeddings, from the paper's appendix. The cells take `[features, examples]`."""

    def __init__(self, n_features: int, steps: int) -> None:
        if n_features > MAX_CONTEXT_FEATURES:
            raise UsageError(
                f"algorithm.full_context takes at most {MAX_CONTEXT_FEATURES} features, but the learner's head reads "
                f"{n_features}. Use a narrower learner, or smaller images."
            )
        super().__init__()
        self.forwards = CoordinateLSTM(n_features, n_features)
        self.backwards = CoordinateLSTM(n_features, n_features)
        self.reader = CoordinateLSTM(2 * n_features, n_features)
        self.steps = steps

    def embed_support(self, features: Tensor) -> Tensor:
        """g(x_i) = g'(x_i) + the two outputs at i of a bidirectional LSTM over the support set."""
        return features + _scan(self.forwards, features) + _scan(self.backwards, features.flip(0)).flip(0)

    def embed_queries(self, features: Tensor, support: Tensor) -> Tensor:
        """h_k = f'(x) + LSTM(f'(x), [h_{k−1}, r_{k−1}]), where r is what h reads from g by attention."""
        hidden = cell = torch.zeros_like(features.T)
        for _ in range(self.steps):
            read = support.T @ (support @ hidden).softmax(dim=0)
            hidden, cell = self.reader(torch.cat([features.T, read]), (hidden, cell))
            hidden = hidden + features.T
        return hidden.T


def _scan(lstm: CoordinateLSTM, sequence: Tensor) -> Tensor:
    state, outputs = (torch.zeros_like(sequence[0, :, None]),) * 2, []
    for item in sequence:
        state = lstm(item[:, None], state)
        outputs.append(state[0])
    return torch.cat(outputs, dim=1).T
