"""Returns and baselines, where trajectories end at different times and for different reasons."""

import numpy as np
import pytest
import torch

from meta_exp.rl.advantages import experience, returns_and_baseline
from meta_exp.rl.rollout import Trajectories


def made_up(lengths, cut_short=None):
    time, n = max(lengths), len(lengths)
    steps = torch.randn(time + 1, n, 2), torch.randn(time, n, 2), torch.randn(time, n, 1), torch.randn(time, n)
    return Trajectories(*steps, torch.tensor(lengths), torch.tensor(cut_short or [False] * n))


def test_returns_and_baseline_are_those_of_a_plain_loop_and_least_squares():
    batch = made_up([90, 3, 1, 60])
    expected, features = [], []
    for number, length in enumerate(batch.lengths.tolist()):
        rewards = batch.rewards[:length, number].tolist()
        for time in range(length):
            expected.append(sum(0.9**delay * reward for delay, reward in enumerate(rewards[time:])))
            state = batch.observations[time, number].numpy()
            features.append([*state, *state**2, 1, time, time**2, time**3])
    returns, baseline = returns_and_baseline(batch, 0.9)
    assert returns.tolist() == pytest.approx(expected)
    assert baseline.tolist() == pytest.approx(features @ np.linalg.lstsq(features, expected)[0], abs=0.01)
    advantages = experience(batch, 0.9).advantages
    assert (len(advantages), advantages.mean(), advantages.std(correction=0)) == pytest.approx((154, 0, 1), abs=1e-5)


@pytest.mark.parametrize("filler", [1e6, torch.nan])
def test_padding_reaches_nothing(filler):
    batch = made_up([30, 3, 1, 12], cut_short=[False, True, False, False])
    padded = Trajectories(*(tensor.clone() for tensor in batch))
    for number, length in enumerate(batch.lengths):
        for tensor in (padded.observations[1:], padded.gaussians, padded.actions, padded.rewards):
            tensor[length:, number] = filler
    torch.testing.assert_close(experience(padded, 0.9), experience(batch, 0.9), rtol=0, atol=0)
    assert padded.mean_return == batch.mean_return


def test_rewards_go_on_after_a_truncation_and_stop_at_a_termination():
    # Each step pays 1, so a life without end is worth 1 / (1 − 0.9) from everywhere.
    lengths = [40, 5, 17, 30]
    truncated, terminated = (made_up(lengths, [cut] * 4)._replace(rewards=torch.ones(40, 4)) for cut in (True, False))
    assert returns_and_baseline(truncated, 0.9)[0].tolist() == pytest.approx([10] * sum(lengths), abs=0.01)
    expected = [10 * (1 - 0.9**left) for length in lengths for left in range(length, 0, -1)]
    assert returns_and_baseline(terminated, 0.9)[0].tolist() == pytest.approx(expected)
    assert truncated.mean_return == terminated.mean_return == 23


@pytest.mark.parametrize("discount", [0.9, 0.99, 1.0])
def test_a_time_limit_that_cuts_all_trajectories_alike_leaves_the_advantages_meaningful(discount):
    # No trajectory shows what follows the limit, so the value there is all but free.
    batch = made_up([20] * 50, [True] * 50)
    advantages = [experience(b, discount).advantages for b in (batch, batch._replace(cut_short=~batch.cut_short))]
    assert torch.corrcoef(torch.stack(advantages))[0, 1] > 0.95
