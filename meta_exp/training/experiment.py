"""Everything that a config describes, built and checked before any training."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from meta_exp.config.build import algorithm_class, build_algorithm, build_source, check_arguments
from meta_exp.config.settings import check_settings
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.episode import Shape, TaskSource, seed_for
from meta_exp.errors import UsageError
from meta_exp.keys import Config, Settings, flatten
from meta_exp.ranges import Split
from meta_exp.training import limits
from meta_exp.training.devices import count_processes, find_device

TASK_KINDS = {"accuracy": "classification", "mse": "regression", "return": "reinforcement learning"}


@dataclass(frozen=True)
class Experiment:
    config: Config
    settings: Settings
    source: TaskSource
    algorithm: Algorithm
    sizes: dict[str, Any]
    train_shape: Shape
    eval_shape: Shape
    device: torch.device
    processes: int


def check_config(config: Config) -> Settings:
    """The checks that open no data."""
    settings = check_settings(config)
    check_arguments(config)
    limits.refuse_long_inner_loop(settings)
    keys = flatten(config)
    for key in settings.compare:
        if key not in keys and f"choices.{key}" not in keys and not key.startswith("algorithm."):
            raise UsageError(f"compare: the config has no key {key}. Name one in full, such as learner.width.")
    return settings


def prepare(config: Config) -> Experiment:
    settings = check_config(config)
    device = find_device(settings.device.kind)
    processes = count_processes(settings.device.processes, device)
    if processes > 1 and not hasattr(os, "setsid"):
        raise UsageError("device=ddp needs Linux or macOS. On Windows, use device=auto or run under WSL.")
    if processes > settings.meta_batch_size and settings.stage != "test":
        raise UsageError(
            f"meta_batch_size={settings.meta_batch_size} can't be divided among {processes} processes. "
            "Raise it, or lower device.processes."
        )

    if settings.precision == "tf32" and device.type != "cuda":
        raise UsageError(f"precision=tf32 needs a CUDA GPU, and this run is on {device.type}. Use precision=float32.")

    train_shape = Shape(settings.train_n_way, settings.train_k_shot, settings.train_n_query)
    eval_shape = Shape(settings.n_way, settings.k_shot, settings.n_query)
    shapes: dict[Split, Shape] = {"val": eval_shape, "test": eval_shape}
    if settings.stage != "test":
        shapes["train"] = train_shape
    limits.refuse_large_episodes(settings, list(shapes.values()), device)

    source = build_source(config)
    method = algorithm_class(config)
    if source.metric not in method.metrics:
        raise UsageError(
            f"algorithm={settings.choices['algorithm']} is for {' and '.join(TASK_KINDS[m] for m in method.metrics)}, "
            f"but dataset={settings.choices['dataset']} is {TASK_KINDS[source.metric]}. Change one of them."
        )
    if settings.optimizer == "trpo" and source.metric != "return":
        raise UsageError("optimizer=trpo is for reinforcement learning. Use adam, sgd or muon.")
    source.check_splits(shapes)

    sizes = source.sizes(eval_shape)
    torch.manual_seed(seed_for("weights", settings.seed))
    algorithm = build_algorithm(config, sizes | {"download": not settings.checkpoint})  # pretrained weights
    algorithm.learner.autocast = torch.bfloat16 if settings.precision == "bf16" else None
    if algorithm.fixed_ways and train_shape.n_way != eval_shape.n_way:
        raise UsageError(
            f"n_way={eval_shape.n_way} and train_n_way={train_shape.n_way} must be equal: the head of "
            f"algorithm={settings.choices['algorithm']} has one output for each class. "
            "Only anil with algorithm.zero_head=true, the metric methods and the baselines train on other ways."
        )
    if not any(weight.requires_grad for weight in algorithm.parameters()):
        raise UsageError("learner: all its weights are frozen. To score it as it is, freeze nothing and set steps=0.")
    limits.refuse_large_graph(settings, algorithm, source, train_shape, device)
    return Experiment(config, settings, source, algorithm, sizes, train_shape, eval_shape, device, processes)
