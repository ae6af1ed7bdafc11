"""MAML, and a classifier, as one would write them without meta_exp. Each is a whole step, with sampling and Adam."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from meta_exp.core.episode import Episode
from meta_exp.core.tasks import training_tasks
from meta_exp.jobs.build import Job

MetaStep = Callable[[int], object]


def higher_step(job: Job) -> MetaStep:
    import higher

    network, settings = job.algorithm.learner.module.to(job.device), job.settings
    outer = torch.optim.Adam(network.parameters(), settings.meta_lr)
    inner = torch.optim.SGD(network.parameters(), settings.algorithm["inner_lr"])

    def step(number: int) -> None:
        episodes = sample(job, number)
        outer.zero_grad()
        for task in range(episodes.n_tasks):
            support, query, _ = episodes.select(task)
            with higher.innerloop_ctx(network, inner, copy_initial_weights=False) as (adapted, optimizer):
                for _ in range(settings.algorithm["inner_steps"]):
                    optimizer.step(_loss(adapted(support.x), support.y))
                (_loss(adapted(query.x), query.y) / episodes.n_tasks).backward()
        outer.step()

    return step


def torch_func_step(job: Job) -> MetaStep:
    """Its second derivative through a batch norm with a learned scale is wrong, but costs what a right one would."""
    network, settings = job.algorithm.learner.module.to(job.device), job.settings
    outer = torch.optim.Adam(network.parameters(), settings.meta_lr)

    def loss(params: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return _loss(torch.func.functional_call(network, params, x), y)

    def query_loss(episode: Episode) -> Tensor:
        params = dict(network.named_parameters())
        for _ in range(settings.algorithm["inner_steps"]):
            grads = torch.func.grad(loss)(params, *episode.support)
            params = {name: params[name] - settings.algorithm["inner_lr"] * grads[name] for name in params}
        return loss(params, *episode.query)

    def step(number: int) -> None:
        outer.zero_grad()
        torch.vmap(query_loss)(sample(job, number)).mean().backward()
        outer.step()

    return step


def channels_last_step(job: Job) -> MetaStep:
    """An ordinary classifier in plain torch, on all the images of a meta-batch at once."""
    network, settings = torch.nn.Sequential(job.algorithm.learner.module, job.algorithm.classifier), job.settings
    network.to(job.device, memory_format=torch.channels_last)
    outer = torch.optim.Adam(network.parameters(), settings.meta_lr, fused=True)

    def step(number: int) -> None:
        support, query, classes = sample(job, number)
        x = torch.cat([support.x, query.x], dim=1).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        y = classes.gather(1, torch.cat([support.y, query.y], dim=1)).flatten()
        outer.zero_grad()
        F.cross_entropy(network(x), y).backward()
        outer.step()

    return step


def jax_step(job: Job) -> MetaStep:
    from jax_peer import meta_step

    return meta_step(job, lambda number: sample(job, number))


def sample(job: Job, number: int) -> Episode:
    source, settings = job.source.to(job.device), job.settings
    episodes = training_tasks(source, job.data.train_shape, settings.meta_batch_size, settings.seed, number)
    return episodes.map(lambda tensor: tensor.to(job.device))


def _loss(prediction: Tensor, target: Tensor) -> Tensor:
    return F.mse_loss(prediction, target) if target.is_floating_point() else F.cross_entropy(prediction, target)


PEERS = {"higher": higher_step, "torch.func": torch_func_step, "jax": jax_step, "channels_last": channels_last_step}
