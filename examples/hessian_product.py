"""MAML's meta-gradient for one weight, computed again by hand as v − α H v."""

import torch
from torch.func import grad

from meta_exp import Shape, evaluation_tasks
from meta_exp.algorithms import MAML
from meta_exp.data import Sinusoid

episode = evaluation_tasks(Sinusoid(), "val", Shape(None, 5, 5), range(1)).select(0)
line = torch.nn.Linear(1, 1, bias=False)
MAML(line, inner_lr=0.01).meta_loss(episode)[0].backward()


def loss(theta, examples):
    return (examples.x * theta - examples.y).square().mean()


theta = line.weight.detach()
v = grad(loss)(theta - 0.01 * grad(loss)(theta, episode.support), episode.query)
hessian_times_v = grad(lambda theta: (grad(loss)(theta, episode.support) * v).sum())(theta)
assert torch.allclose(line.weight.grad, v - 0.01 * hessian_times_v)
