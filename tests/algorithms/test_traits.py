"""A user's rule gets the figures of the built-in ones by stating what it learns."""

import pytest
import torch
from methods import build, three_way_episodes
from torch import nn
from torch.testing import assert_close
from toys import random_episodes

from meta_exp.core.algorithm import GradientBased
from meta_exp.core.inner_loop import UpdateRule
from meta_exp.figures.rules import gates, rule_figures


class Decaying(UpdateRule):
    def __init__(self):
        super().__init__()
        self.rate = nn.Parameter(torch.tensor(0.1))

    def forward(self, params, grads, loss, state, step):
        return {name: weight - self.rate * 0.5**step * grads[name] for name, weight in params.items()}, 0.5**step

    def learned_rates(self):
        return {"all layers": self.rate}

    def gate_values(self, params, state):
        return {"decay": {name: torch.full_like(weight, state) for name, weight in params.items()}}


def test_a_users_rule_is_plotted():
    method, episodes = (
        GradientBased(nn.Linear(1, 1), Decaying(), 3, None, True).double(),
        random_episodes(regression=True),
    )
    expected = torch.tensor([[1, 1], [0.5, 0.5], [0.25, 0.25]]).double()
    assert_close(gates(method, episodes), {"decay": {"weight": expected}})
    assert set(rule_figures(method, episodes)) == {"inner_rates", "gates"}


@pytest.mark.parametrize(
    ("name", "figures"),
    [("maml", []), ("lstm", ["gates"]), ("meta_sgd", ["inner_rates"]), ("maml_pp", ["inner_rates"])],
)
def test_a_built_in_rule_is_plotted_if_it_learns(name, figures):
    assert list(rule_figures(build(name), three_way_episodes())) == figures
