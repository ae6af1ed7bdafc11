"""In-context learning by a transformer, in the manner of transformer neural processes (Nguyen and Grover, 2022)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from meta_exp.algorithms.matching import attended_labels
from meta_exp.algorithms.metric import among_present, class_members, cosines
from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Count, QueryNorm
from meta_exp.core.algorithm import Adapted, Algorithm
from meta_exp.core.episode import Episode, Examples
from meta_exp.core.head import take_head
from meta_exp.core.inputs import Inputs
from meta_exp.core.objective import infer_objective, task_loss

MOST_SUPPORT = 10_000  # examples. Each head's attention among them then takes 400 MB.


class InContext(Algorithm):
    """A transformer that reads the support set, and takes no gradient step. Each example's features are one token.

    Every token attends to the support set alone, and has no position. So the order of the examples doesn't matter,
    and no query sees another. In regression, a support token also holds its target, and the learner's head reads the
    query's last token. With classes, attention is biased toward tokens of the same class, and a last attention layer
    sums the labels. No class is then special, so there may be any number of them.

    Args:
        learner: A network that ends in an `nn.Linear`. Its input there is the features.
        layers: The transformer's blocks.
        heads: The attention heads of each block.
        head_size: The length of a head's queries, keys and values.

    Examples:
        >>> network = meta_exp.adapt(InContext(MLP((1,), 1)), x=torch.randn(10, 1), y=torch.randn(10, 1))
        >>> network(torch.randn(4, 1)).shape
        torch.Size([4, 1])
    """

    fixed_ways = False

    def __init__(self, learner: nn.Module, layers: Count = 2, heads: Count = 4, head_size: Count = 16) -> None:
        super().__init__(learner)
        self.head = take_head(self.learner)
        n_features, self.n_outputs = self.head.in_features, self.head.out_features
        self.blocks = nn.ModuleList(Block(n_features, heads, head_size) for _ in range(layers))
        self.embed_target = nn.Linear(self.n_outputs, n_features)
        self.log_scale = nn.Parameter(torch.tensor(math.log(10)))

    def iterates(self, support: Examples) -> Iterator[Adapted]:
        yield self._read(support, self.n_outputs)

    def predict(self, adapted: Adapted, x: Inputs, query_norm: QueryNorm = "batch") -> Tensor:
        tokens, memory = self.learner({}, x, adapted.statistics_of(query_norm)), adapted.params
        for number, block in enumerate(self.blocks):
            tokens = block(tokens, memory[f"before{number}"], memory.get("members"))
        if "members" not in memory:
            return self.head(tokens)
        return attended_labels(self.log_scale.exp() * cosines(tokens, memory["last"]), memory["members"])

    def meta_loss(self, episode: Episode, query_norm: QueryNorm = "batch") -> tuple[Tensor, Tensor]:
        adapted = self._read(episode.support, n_way=episode.task.numel())  # training episodes may be wider
        prediction = self.predict(adapted, episode.query.x, query_norm)
        return task_loss(prediction, episode.query.y, self.objective), prediction

    def set_ways(self, n_way: int) -> None:
        self.n_outputs = n_way

    def _read(self, support: Examples, n_way: int) -> Adapted:
        """The support set's tokens before each block, and after the last."""
        tokens, y, memory, same_class = self.learner({}, support.x), support.y, {}, None
        if tokens.dim() != 2 or len(y) > MOST_SUPPORT:
            raise UsageError(
                f"algorithm: InContext needs one row of features for each of at most {MOST_SUPPORT:,} support "
                f"examples, but the learner's head reads shape {list(tokens.shape)}. Use a method such as MAML."
            )
        if (self.objective or infer_objective(y, (len(y), self.n_outputs))).has_classes:
            memory["members"] = members = class_members(y, n_way).to(tokens.dtype)
            same_class = members.T @ members
        else:
            tokens = tokens + self.embed_target(y.reshape(len(y), -1).to(tokens.dtype))
        for number, block in enumerate(self.blocks):
            memory[f"before{number}"], tokens = tokens, block(tokens, tokens, memory.get("members"), same_class)
        return Adapted(memory | {"last": tokens}, support)


class Block(nn.Module):
    """Attention to the support set, then a feed-forward layer.

    Both start with a gain of zero. An untrained classifier is thus a matching network, and has no plateau to cross
    before it learns to copy labels.
    """

    def __init__(self, n_features: int, heads: int, head_size: int) -> None:
        super().__init__()
        width, self.heads = heads * head_size, heads
        self.query, self.key, self.value = (nn.Linear(n_features, width) for _ in range(3))
        self.output = nn.Linear(width, n_features)
        self.feed_forward = nn.Sequential(nn.Linear(n_features, 2 * width), nn.ReLU(), nn.Linear(2 * width, n_features))
        self.class_bias = nn.Parameter(torch.linspace(0, 4, heads))  # Some heads start on a class, and some on all.
        self.gains = nn.Parameter(torch.zeros(2))

    def forward(
        self, tokens: Tensor, support: Tensor, members: Tensor | None, same_class: Tensor | None = None
    ) -> Tensor:
        def by_head(projection: nn.Module, x: Tensor) -> Tensor:
            return projection(_normalised(x)).unflatten(1, (self.heads, -1)).transpose(0, 1)

        query, key, value = by_head(self.query, tokens), by_head(self.key, support), by_head(self.value, support)
        logits = query @ key.mT / math.sqrt(key.shape[-1])
        if same_class is not None:
            logits = logits + self.class_bias[:, None, None] * same_class
        if members is not None:
            logits = among_present(logits, members.sum(dim=0))
        tokens = tokens + self.gains[0] * self.output((logits.softmax(dim=-1) @ value).transpose(0, 1).flatten(1))
        return tokens + self.gains[1] * self.feed_forward(_normalised(tokens))


def _normalised(tokens: Tensor) -> Tensor:
    return tokens * (tokens.square().mean(dim=-1, keepdim=True) + 1e-6).rsqrt()
