"""Loss and score of one task. Integer targets mean classification, real targets regression."""

import torch
import torch.nn.functional as F
from torch import Tensor


def task_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy or squared error, as a mean over the examples."""
    if target.is_floating_point():
        return (prediction.reshape(target.shape) - target).square().mean()
    return -F.log_softmax(prediction, dim=-1).gather(-1, target[:, None]).mean()


def task_score(prediction: Tensor, target: Tensor) -> Tensor:
    """Accuracy or mean squared error, and NaN for a task that diverged."""
    if target.is_floating_point():
        score = task_loss(prediction, target)
    else:
        score = (prediction.argmax(dim=-1) == target).to(prediction.dtype).mean()
    return torch.where(prediction.isfinite().all() & score.isfinite(), score, torch.nan)
