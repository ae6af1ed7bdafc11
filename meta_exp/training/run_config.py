"""The config that describes objects which were built in Python, as `meta-train` would have stored it."""

import math
import sys
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from meta_exp.config import CONF
from meta_exp.config.build import build_algorithm
from meta_exp.config.implied import with_implied_values
from meta_exp.config.keys import GROUPS, Config
from meta_exp.config.sections import read_config
from meta_exp.core.algorithm import Algorithm
from meta_exp.core.arguments import UNWRITTEN, config_arguments
from meta_exp.core.description import Description
from meta_exp.core.devices import keeping_random_streams, seed_torch
from meta_exp.core.episode import Episode
from meta_exp.core.stand_ins import copy_module
from meta_exp.engines.views import plain_tasks
from meta_exp.training.data import EpisodeDataModule
from meta_exp.training.module import MetaModule

OF_THE_MODULE = ("schedule", "warmup_steps", "query_norm", "train_query_norm", "chunk_size", "recompute")
OF_THE_DATA = ("seed", "meta_batch_size", "val_tasks", "test_tasks")
OPTIMIZERS = {"Adam": "adam", "AdamW": "adamw", "SGD": "sgd", "Muon": "muon", "TrustRegion": "trpo"}


def config_of(
    trainer: Trainer, module: MetaModule, data: EpisodeDataModule, description: Description, learner: Config | None
) -> Config:
    """A key that neither the Trainer nor these objects decide has its default."""
    config = {key: value for key, value in read_config(CONF, "config").items() if key != "defaults"}
    algorithm, choices = module.algorithm, dict[str, str | None].fromkeys(GROUPS)
    parts = {
        "algorithm": algorithm,
        "learner": algorithm.learner.module,
        "dataset": data.source,
        "protocol": data.protocol,
    }
    for group in (group for group in GROUPS if group in parts):
        part = parts[group]
        choices[group], config[group] = _describe(group, part, description) if part is not None else ("balanced", None)
    if learner:
        choices["learner"], config["learner"] = "custom", learner
    config |= {key: getattr(module, key) for key in OF_THE_MODULE if hasattr(module, key)}
    config |= {key: getattr(data, key) for key in OF_THE_DATA}
    config |= data.shape._asdict() | {f"train_{key}": size for key, size in data.train_shape._asdict().items()}
    config |= {key: value for key, value in config_arguments(data.source).items() if key in ("data_dir", "encoder")}
    config |= {
        "choices": choices | {"device": "auto", "logger": "RunFolderLogger"},
        "device": {"kind": "auto", "processes": 1},
        "logger": None,
        "figures": "none",
        "adapt_layers": config_arguments(algorithm.learner)["adapt_layers"],
        "train_query_norm": getattr(module, "train_query_norm", module.query_norm),
        "engine": getattr(module, "requested_engine", "auto"),
        "precision": "bf16" if trainer.precision == "bf16-mixed" else "float32",
    }
    return with_implied_values(
        config | (_training_keys(trainer, data, module.total_steps) if trainer.training else {"steps": 0})
    )


def _training_keys(trainer: Trainer, data: EpisodeDataModule, steps: float) -> Config:
    optimizer = trainer.optimizers[0]
    rates = optimizer.param_groups[0]
    others = [each for each in trainer.callbacks if not each.__module__.startswith("meta_exp.")]  # type: ignore[attr-defined]
    shown = (*trainer.checkpoint_callbacks, trainer.progress_bar_callback)
    return {
        "steps": int(steps) if math.isfinite(steps) else 0,
        "meta_batch_size": data.meta_batch_size * trainer.accumulate_grad_batches,
        "optimizer": OPTIMIZERS.get(type(optimizer).__name__) or {"_target_": _target(optimizer)},
        "meta_lr": float(rates.get("initial_lr", rates["lr"])),
        "weight_decay": float(rates.get("weight_decay", 0)) or None,
        "grad_clip": float(trainer.gradient_clip_val or 0) or None,
        "grad_clip_by": "value" if trainer.gradient_clip_val and trainer.gradient_clip_algorithm == "value" else "norm",
        "val_every": len(data.train_dataloader()),
        "log_every": max(1, trainer.log_every_n_steps),  # type: ignore[attr-defined]
        "callbacks": {
            type(each).__name__: {"_target_": _target(each)}
            for each in others
            if each not in shown and not type(each).__name__.endswith("Summary")
        },
    }


def _describe(group: str, part: object, description: Description) -> tuple[str, Config]:
    """The choice and the section for an object. One of meta_exp's own gets the name and the keys of its YAML file."""
    target, arguments = _target(part), config_arguments(part)
    files = {file.stem: read_config(CONF, f"{group}/{file.stem}") for file in sorted((CONF / group).glob("*.yaml"))}
    sections = {name: values.get(group, values) for name, values in files.items()}
    matching = [
        (-sum(arguments.get(key) == value for key, value in keys.items()), len(name), name)
        for name, keys in sections.items()
        if keys and target.startswith("meta_exp.") and str(keys.get("_target_")).endswith(f".{type(part).__name__}")
    ]
    name = min(matching)[2] if matching else type(part).__name__
    supplied = {"learner", "download", *description.sizes}
    section: Config = {"_target_": target}
    for key, value in arguments.items():
        if value == UNWRITTEN and group == "dataset":  # Runs on other data mustn't pass for seeds of one another.
            section[key] = f"{UNWRITTEN} {description.digest or ''}".strip()
        elif key not in supplied and (group != "dataset" or not matching or key in sections[name]):
            section[key] = str(Path(value).resolve()) if key == "path" and isinstance(value, str) else value
    return name, section


def _target(part: object) -> str:
    """The shortest path below the top package at which its class can be imported."""
    kind, packages = type(part), type(part).__module__.split(".")
    homes = (".".join(packages[:depth]) for depth in range(2, len(packages)))
    home = next((each for each in homes if vars(sys.modules[each]).get(kind.__name__) is kind), kind.__module__)
    return f"{home}.{kind.__qualname__}"


@torch.no_grad()
def why_not_rebuilt(config: Config, description: Description, algorithm: Algorithm, tasks: Any) -> str | None:
    """None if the config builds a method that takes these weights, and then answers as this one does."""
    device = next(algorithm.parameters()).device

    def answers(method: Algorithm) -> torch.Tensor:
        seed_torch(device, 0)
        with plain_tasks(method, tasks.map(lambda tensor: tensor.to(device))) as plain:
            support, query, _ = method.observe(plain).select(0)
            return method.predict(method.adapt(support), query.x)

    try:
        with keeping_random_streams(device):
            own = copy_module(algorithm).float().eval()
            own.learner.autocast = None
            for weight in own.parameters():  # A head of zeros would hide the body.
                weight.add_(0.01 * torch.randn_like(weight))
            rebuilt = build_algorithm(config, description.sizes | {"download": False}).to(device).eval()
            rebuilt.objective = own.objective
            rebuilt.load_state_dict(own.state_dict())
            if isinstance(tasks, Episode) and not torch.allclose(answers(rebuilt), answers(own), 1e-3, 1e-4, True):
                return "the method that its config builds gives other answers"
    except Exception as error:  # A constructor that gets the wrong arguments may raise anything.
        return f"its config doesn't build the same method ({str(error).splitlines()[0].rstrip('.:')})"
    return None
