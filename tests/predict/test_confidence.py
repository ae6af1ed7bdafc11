"""Calibration and familiarity, on Gaussian classes whose true probabilities are known."""

import pytest
import torch
from torch import nn

from meta_exp import Examples
from meta_exp.algorithms import MAML, ProtoNet
from meta_exp.evaluation.calibration import Validated, fit_temperature, temperature_for
from meta_exp.inference.frozen import NearestMean
from meta_exp.inference.task import Task
from meta_exp.learners import Conv4

VALIDATED = [Validated(3, 5, 0.5, 0.1, temperature=7.0)]


def gaussians(shots, spread=0.5):
    y = torch.arange(3).repeat(shots)
    return Examples(torch.eye(3)[y] + spread * torch.randn(len(y), 3), y)


def nearest_mean():
    return ProtoNet(nn.Linear(3, 3), 3)


@pytest.mark.parametrize("temperature", [0.01, 30.0])
def test_the_temperature_that_drew_the_labels_is_found(temperature):
    logits = 2 * torch.randn(4000, 4)
    labels = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.08)


def test_a_few_right_answers_give_no_certainty():
    scores = torch.eye(4)
    confidence = (scores / fit_temperature(scores, torch.arange(4))).softmax(dim=1).max()
    assert scores.softmax(dim=1).max() < confidence < 0.9


def test_the_temperature_carries_over_to_other_sizes():
    def law(ways, shots):
        return 3 / ways * (1 + 1 / shots)

    known = [Validated(*size, 0.5, 0.1, law(*size)) for size in ((5, 1), (5, 5), (2, 1))]
    assert temperature_for(known, 20, 3) == pytest.approx(law(20, 3))
    assert temperature_for(known[:2], 20, 3) == pytest.approx(law(5, 3))
    assert temperature_for([], 5, 1) is None


def test_a_large_support_set_finds_the_temperature_of_bayes_rule():
    """The posterior is the softmax of −|x − mean|² / 2σ²."""
    task = Task(nearest_mean(), gaussians(600), VALIDATED)
    assert task.temperature == pytest.approx(2 * 0.5**2, rel=0.12)


def test_meta_validation_calibrates_a_small_support_set_and_a_released_model_stays_plain():
    support = gaussians(5)
    assert Task(nearest_mean(), support, VALIDATED).temperature == pytest.approx(7)
    assert Task(nearest_mean(), support, None).temperature == 1
    assert Task(nearest_mean(), gaussians(1), []).calibrated_on == ""


def test_a_left_out_example_has_no_part_in_its_own_score():
    x, y = torch.tensor([[0.0], [2.0], [5.0], [9.0]]), torch.tensor([0, 0, 1, 1])
    scores, labels, _ = Task(ProtoNet(nn.Linear(1, 1), 2), Examples(x, y)).rehearsal.held_out
    assert sorted(zip(labels.tolist(), (-scores).sqrt().tolist(), strict=True)) == [
        (0, [2, 3]),
        (0, [2, 9]),
        (1, [3, 4]),
        (1, [9, 4]),
    ]


def test_familiarity_is_one_for_a_support_example_and_a_half_at_their_usual_distance():
    task = Task(nearest_mean(), Examples(torch.eye(3), torch.arange(3)))
    queries = torch.tensor([[0.0, 1, 0], [2, 0, -1], [9, 9, 9]])
    assert [answer[2] for answer in task.classify(queries)] == pytest.approx([1, 0.5, 1 / (1 + 113**2)])


def test_an_image_encoders_familiarity_is_measured_in_square_roots():
    task = Task(nearest_mean(), Examples(torch.eye(3), torch.arange(3)), is_encoded=True)
    squared_distance = (0.8 - 1) ** 2 + 0.6**2  # The roots of 16 and 9 have the direction (0.8, 0.6).
    ((_, _, familiarity),) = task.classify(torch.tensor([[16.0, -9, 0]]))
    assert familiarity == pytest.approx(1 / (1 + (squared_distance / 2) ** 2))


@pytest.mark.parametrize(("spread", "temperature"), [(0.1, 0.0025), (0.8, 0.1), (1.0, 0.1)])
def test_an_encoders_one_shot_temperature_follows_its_spread_up_to_a_limit(spread, temperature):
    support = Examples(spread * torch.eye(3), torch.arange(3))
    scores = Task(NearestMean(torch.device("cpu")), support, []).outputs(support.x[:1])
    assert float(scores[0, 0] - scores[0, 1]) == pytest.approx(2 * spread**2 / temperature, rel=1e-4)


@pytest.mark.parametrize("method", [MAML, lambda network: ProtoNet(network, 2)], ids=["maml", "protonet"])
def test_noise_is_less_familiar_than_new_smooth_images(method):
    smooth = nn.functional.interpolate(torch.rand(26, 1, 3, 3), size=16, mode="bilinear")
    task = Task(method(Conv4((1, 16, 16), 2, width=4)), Examples(smooth[:6], torch.arange(6) % 2))
    alike, noise = (torch.tensor(task.classify(x))[:, 2] for x in (smooth[6:], torch.rand(20, 1, 16, 16)))
    assert (alike[:, None] > noise).float().mean() > 0.9
