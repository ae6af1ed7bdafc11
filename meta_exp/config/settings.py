"""The type and range of every top-level key. conf/config.yaml has the defaults."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from meta_exp.errors import UsageError
from meta_exp.ranges import Count, Natural, Positive, QueryNorm

Config = dict[str, Any]
EpisodeSize = Annotated[int, Field(ge=1, le=100_000)]
Tasks = Annotated[int, Field(ge=1, le=1_000_000)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class DeviceSettings(Section):
    kind: Literal["auto", "cpu", "gpu", "mps"]
    processes: Annotated[int, Field(ge=1, le=256)] | None


class WandbSettings(Section):
    project: str
    entity: str | None
    mode: Literal["auto", "offline"]
    name: str | None
    group: str | None
    tags: list[str]
    save_checkpoint: bool


class Settings(Section):
    choices: dict[str, str | None]
    algorithm: Config
    dataset: Config
    learner: Config
    device: DeviceSettings
    logger: WandbSettings | None

    n_way: EpisodeSize | None
    k_shot: EpisodeSize
    n_query: EpisodeSize
    train_n_way: EpisodeSize | None
    train_k_shot: EpisodeSize
    train_n_query: EpisodeSize
    query_norm: QueryNorm
    train_query_norm: QueryNorm
    adapt_layers: list[str]

    seed: Annotated[int, Field(ge=0, lt=2**32)]
    steps: Annotated[Natural, Field(le=10**9)]
    meta_batch_size: EpisodeSize
    optimizer: Literal["adam", "sgd", "muon", "trpo"]
    meta_lr: Positive
    schedule: Literal["constant", "cosine", "linear"]
    grad_clip: Positive | None
    grad_clip_by: Literal["norm", "value"]

    val_every: Count
    val_tasks: Tasks
    test_tasks: Tasks
    log_every: Count
    figures: Literal["none", "default", "all"]

    engine: Literal["auto", "loop", "vmap", "compile"]
    chunk_size: Count | None
    recompute: bool

    stage: Literal["all", "train", "test"]
    checkpoint: str | None
    resume: str | None
    trust: bool
    data_dir: str
    compare: list[str]


def check_settings(config: Config) -> Settings:
    try:
        settings = Settings.model_validate(config)
    except ValidationError as error:
        raise UsageError(explain(error, allowed=Settings.model_fields)) from None
    if settings.stage == "test" and not settings.checkpoint:
        raise UsageError("stage=test needs checkpoint=RUN, or a checkpoint's file.")
    if settings.checkpoint and settings.stage != "test":
        raise UsageError("checkpoint is read by stage=test only. Add stage=test, or continue a run with resume=RUN.")
    if settings.grad_clip is None and settings.grad_clip_by != "norm":
        raise UsageError("grad_clip_by has no effect without grad_clip. Set grad_clip too.")
    return settings


def explain(error: ValidationError, allowed: Iterable[str] = (), prefix: str = "") -> str:
    """A line for each bad key. Keys that only copy a bad value, as `train_k_shot` does, aren't repeated."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(filter(None, [prefix, *map(str, problem["loc"])]))
        if problem["type"] == "extra_forbidden":
            line = unknown_key(key, () if "." in key else allowed)
        elif problem["type"] == "missing":
            line = f"{key} needs a value."
        else:
            line = f"{key}={problem['input']!r}: {problem['msg'].replace('Input should be', 'must be')}."
        lines.setdefault(key.removeprefix("train_"), line)
    return "\n".join(lines.values())


def unknown_key(key: str, allowed: Iterable[str], owner: str = "The config") -> str:
    names = sorted(name for name in allowed if not name.startswith("_") and name != "choices")
    section, dot, name = key.rpartition(".")
    guess = "".join(f" Did you mean {section}{dot}{match}?" for match in difflib.get_close_matches(name, names, 1))
    return f"{owner} has no key {key}.{guess}" + (f" Its keys are: {', '.join(names)}." if names else "")
