"""The two stages of a run with `pretrain=EXPERIMENT`: what they share, and what each has for itself.

Both have one data set and one network. Those are the first stage's, unless the user names others. The first stage
takes no episode and no training key from the run, so that trials which differ in those can share it.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import cast

from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict

from meta_exp.base.errors import UsageError
from meta_exp.config.hydra_internals import Application
from meta_exp.config.keys import INCIDENTAL, KEYS, Config, Settings, flatten, uses_wandb
from meta_exp.config.paths import as_text
from meta_exp.config.sections import read_config

Compose = Callable[[Sequence[str]], DictConfig]
PREFIX = "first_stage."
SHARED = ("dataset", "learner", "encoder")
PER_STAGE = ("dataset.augment", "learner.feature_norm")  # These are ways to train, and each method has its own.
_OF_TRAINING = [key for key in Settings.model_fields if KEYS[key].role is not INCIDENTAL]
_NOT_OWN = (*SHARED, "choices", "pretrain", "first_stage", "init_from", "test_tasks")
OWN = (*(key for key in _OF_TRAINING if key not in _NOT_OWN), "log_every", "chunk_size", "recompute")
OWN_GROUPS = (*(key for key in OWN if f"choices.{key}" in KEYS), "ways", "shots")


def key_of(word: str) -> str:
    return word.lstrip("+~").partition("=")[0]


def compose_stages(
    hydra: Application, read: Compose, compose: Compose, overrides: Sequence[str], probe: DictConfig
) -> DictConfig:
    """The run's config, with its `first_stage` filled in. `probe` has only its choices. `read` may be cached."""
    name, experiments = str(probe.pretrain), hydra.loader.get_group_options("experiment")
    if name not in experiments:
        raise UsageError(f"pretrain={name} isn't an experiment. The choices are: {', '.join(experiments)}.")
    in_files = flatten(_plain(probe.first_stage), PREFIX) if "first_stage" in probe else {}
    written = [f"{key}={json.dumps(value)}" for key, value in in_files.items()]
    own = [word.replace(PREFIX, "", 1) for word in (*written, *overrides) if key_of(word).startswith(PREFIX)]
    for key in map(key_of, own):
        if key.partition(".")[0] not in (*OWN, *OWN_GROUPS) and not key.startswith(PER_STAGE):
            raise UsageError(f"{PREFIX}{key}: the first stage has no value of its own for that. Set {key} instead.")
    shared = [word for word in (*_written_by_user(hydra, probe), *overrides) if is_shared(key_of(word))]
    try:
        first = read([f"experiment={name}", *shared, *own])
    except UsageError as error:
        raise UsageError(f"pretrain={name}: {error}") from None
    if first.hydra.mode == RunMode.MULTIRUN or first.get("pretrain") or first.get("init_from"):
        raise UsageError(
            f"pretrain={name}: that experiment is a sweep, or starts from other weights itself. Run it, and then "
            "name its folder with init_from."
        )

    choices = [f"{group}={first.hydra.runtime.choices[group]}" for group in ("dataset", "learner")]
    run = compose([*choices, *(word for word in overrides if not key_of(word).startswith(PREFIX))])
    values = _plain(OmegaConf.masked_copy(first, list(SHARED)))
    for section, key in (key.split(".") for key in _per_stage(run)):
        values[section][key] = _plain(run[section])[key]
    with open_dict(run):
        run.encoder, run.learner, run.dataset = values["encoder"], values["learner"], values["dataset"]
        run.first_stage = _own_values(first)
    return run


def first_stage_of(config: Config) -> Config:
    """The resolved config of a run's first stage. It never reads the test split."""
    own = config["first_stage"]
    first = config | own | {key: config[key] | own.get(key, {}) for key in ("dataset", "learner", "choices")}
    first |= {"stage": "train", "test_tasks": first["val_tasks"], "figures": "none", "compare": [], "prune": "none"}
    first |= {"pretrain": None, "first_stage": {}, "init_from": None, "resume": None}
    # A user who sets these for want of a compiler or of memory needs them in both stages.
    first |= {key: config[key] for key in ("engine", "chunk_size") if own[key] in ("auto", None)}
    if uses_wandb(config):
        group = f"pretrain={config['pretrain']}"
        first["logger"] = config["logger"] | {"name": f"{group} seed={config['seed']}", "group": group}
    kept = {key: value for key, value in config["provenance"].items() if key in ("config_dir", "learner_weights")}
    return first | {"provenance": kept}


def is_shared(key: str) -> bool:
    return key.partition(".")[0] in SHARED and not key.startswith(PER_STAGE)


def _written_by_user(hydra: Application, probe: DictConfig) -> Iterator[str]:
    """The run's experiment files and its own primary config, as overrides. Recipes aren't the user's word."""
    choices = [f"experiment={name}" for name in filter(None, [probe.hydra.runtime.choices.get("experiment")])]
    for folder, name, _ in hydra.files(choices) if choices or hydra.config_name != "config" else ():
        if folder and (name.startswith("experiment/") or name == hydra.config_name != "config"):
            values = dict(read_config(folder, name))
            for default in (each for each in values.pop("defaults", ()) if isinstance(each, dict)):
                yield from (f"{key.split()[-1].lstrip('/')}={choice}" for key, choice in default.items())
            yield from (f"++{key}={json.dumps(value)}" for key, value in flatten(values).items())


def _own_values(first: DictConfig) -> DictConfig:
    """They are resolved here, or `${k_shot}` would mean the run's. Only `${seed}` is the same in both stages."""
    own, choices = OmegaConf.create(), first.hydra.runtime.choices
    own.choices = {group: choices.get(group) for group in (*OWN_GROUPS, "experiment")}
    for key in (*OWN, *_per_stage(first)):
        value = OmegaConf.select(first, key)
        resolved = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        OmegaConf.update(own, key, as_text(resolved))
    for key, pattern in flatten(_plain(OmegaConf.masked_copy(first, list(OWN)))).items():
        if "${seed}" in str(pattern):
            OmegaConf.update(own, key, pattern)
    return own


def _per_stage(config: DictConfig) -> list[str]:
    return [key for key in PER_STAGE if OmegaConf.select(config, key) is not None]


def _plain(config: DictConfig) -> Config:
    return cast(Config, OmegaConf.to_container(config))
