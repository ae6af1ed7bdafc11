"""Refusing, before any slow work, the sizes that would keep a run silent for hours or exhaust its memory."""

import os
import weakref

import torch
from torch import Tensor

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import Settings
from meta_exp.core.algorithm import Algorithm, GradientBased
from meta_exp.core.episode import Episode, Shape, TaskSource
from meta_exp.core.objective import Return
from meta_exp.core.protocol import Protocol
from meta_exp.core.stand_ins import copy_module
from meta_exp.core.tasks import training_tasks
from meta_exp.engines.eager import Engine

MAX_TRAINING_INNER_STEPS = 1_000
MAX_EPISODE_PIXELS = 25_000_000  # On a CPU. The default network holds about 500 bytes for each pixel.
LONG_INNER_LOOP = 50  # Shorter loops aren't measured, which keeps the usual start quick.


def refuse_long_inner_loop(settings: Settings) -> None:
    inner_steps = settings.algorithm.get("inner_steps")
    is_training = settings.steps and settings.stage != "test"
    if is_training and isinstance(inner_steps, int) and inner_steps > MAX_TRAINING_INNER_STEPS:
        raise UsageError(
            f"algorithm.inner_steps={inner_steps}: the limit in training is {MAX_TRAINING_INNER_STEPS:,}. "
            "Lower it. To adapt for longer in evaluation only, set algorithm.test_inner_steps."
        )


def refuse_large_episodes(settings: Settings, shapes: list[Shape], device: torch.device) -> None:
    """This reads the size from the config, because decoding a data set at that size can take hours too."""
    side = settings.dataset.get("image_size")
    if device.type != "cpu" or not isinstance(side, int):
        return
    images = max((shape.n_way or 1) * (shape.k_shot + shape.n_query) for shape in shapes)
    if images * side**2 > MAX_EPISODE_PIXELS:
        raise UsageError(
            f"dataset.image_size={side}: an episode of {images} images would have {images * side**2:,} pixels, and "
            f"the limit on a CPU is {MAX_EPISODE_PIXELS:,}. Lower dataset.image_size (84 and 224 are usual), or use "
            "fewer ways, shots or queries."
        )


def refuse_large_graph(
    settings: Settings,
    algorithm: Algorithm,
    source: TaskSource,
    shape: Shape,
    protocol: Protocol | None,
    device: torch.device,
) -> None:
    """Measure what one more inner step keeps for the backward pass, and refuse if all of them can't fit."""
    if not isinstance(algorithm, GradientBased) or algorithm.inner_steps < LONG_INNER_LOOP or settings.recompute:
        return
    if not settings.steps or settings.stage == "test" or source.objective.name == Return.name:
        return
    if (memory := _total_memory(device)) is None:
        return
    episode = Engine(algorithm).observed(training_tasks(source, shape, 1, settings.seed, 0, protocol)).select(0)
    try:
        one, two = (_bytes_kept(algorithm, episode, inner_steps) for inner_steps in (1, 2))
    except Exception:  # The run's own checks explain a learner that fails, and a method may need its real steps.
        return
    if (needed := one + (two - one) * (algorithm.inner_steps - 1)) > memory:
        raise UsageError(
            f"algorithm.inner_steps={algorithm.inner_steps}: the backward pass of one task would need at least "
            f"{needed / 1e9:,.1f} GB, and the device has {memory / 1e9:,.1f} GB. Lower it, use a first-order method, "
            "or set recompute=true."
        )


def _bytes_kept(algorithm: GradientBased, episode: Episode, inner_steps: int) -> int:
    probe = copy_module(algorithm).train()
    probe.inner_steps = inner_steps
    saved: list[weakref.ref[Tensor]] = []

    def pack(tensor: Tensor) -> Tensor:
        alias = tensor.detach()  # Only the graph holds this alias, so the alias dies when the graph is freed.
        saved.append(weakref.ref(alias))
        return alias

    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(pack, lambda alias: alias):
        _graph = Engine(probe).loss_and_score("batch", episode)
    storages = [alias.untyped_storage() for reference in saved if (alias := reference()) is not None]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())


def _total_memory(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None
