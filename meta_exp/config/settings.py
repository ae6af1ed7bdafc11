"""Checking a config's top-level keys against meta_exp/config/keys.py, and explaining what is wrong with them."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError

from meta_exp.base.errors import UsageError
from meta_exp.config.keys import FILLED_IN, FORMS, Config, Settings, WandbSettings


def check_settings(config: Config) -> Settings:
    try:
        settings = Settings.model_validate(config)
    except ValidationError as error:
        raise UsageError(explain(error, allowed=Settings.model_fields)) from None
    if settings.stage == "test" and not settings.checkpoint:
        raise UsageError("stage=test needs checkpoint=RUN, or a checkpoint's file.")
    if settings.checkpoint and settings.stage != "test":
        raise UsageError("checkpoint is read by stage=test only. Add stage=test, or continue a run with resume=RUN.")
    if settings.pretrain and settings.init_from:
        raise UsageError("pretrain and init_from both give the initial weights. Set one of them to null.")
    if settings.grad_clip is None and settings.grad_clip_by != "norm":
        raise UsageError("grad_clip_by has no effect without grad_clip. Set grad_clip too.")
    if 0 < settings.steps < settings.warmup_steps and settings.stage != "test":
        raise UsageError(f"warmup_steps={settings.warmup_steps} is longer than steps={settings.steps}. Lower it.")
    if isinstance(settings.logger, dict) and settings.choices["logger"] == "wandb":
        raise UsageError("logger._target_: W&B's keys would be passed to it. Add logger=custom.")
    return settings


def check_wandb_names(settings: Settings) -> None:
    """W&B refuses these names even offline, and the run would then go unrecorded."""
    if not isinstance(settings.logger, WandbSettings):
        return
    project = settings.logger.project
    if len(project) > 128 or any(character in project for character in "/\\#?%:"):
        raise UsageError(
            f"logger.project={project}: W&B allows up to 128 characters, and none of / \\ # ? % :. "
            "Rename it. A team's name goes in logger.entity."
        )
    for tag in settings.logger.tags:
        if not 1 <= len(tag) <= 64:
            raise UsageError(f"logger.tags: W&B allows 1 to 64 characters in a tag, and {tag!r} has {len(tag)}.")


def explain(error: ValidationError, allowed: Iterable[str] = (), prefix: str = "") -> str:
    """A line for each bad key. Keys that only copy a bad value, as `train_k_shot` does, aren't repeated."""
    lines: dict[str, str] = {}
    for problem in error.errors():
        key = ".".join(filter(None, [prefix, *(str(part) for part in problem["loc"] if part not in FORMS)]))
        if problem["type"] == "extra_forbidden":
            line = unknown_key(key, () if "." in key else allowed)
        elif problem["type"] == "missing":
            line = f"{key} needs a value."
        else:
            line = f"{key}={problem['input']!r}: {problem['msg'].replace('Input should be', 'must be')}."
        lines.setdefault(key.removeprefix("train_"), line)
    return "\n".join(lines.values())


def unknown_key(key: str, allowed: Iterable[str], owner: str = "The config", elsewhere: Iterable[str] = ()) -> str:
    """`elsewhere` has dotted keys from the whole config, as the user may only have got the section wrong."""
    names = sorted(name for name in allowed if not name.startswith("_") and name not in FILLED_IN)
    section, dot, name = key.rpartition(".")
    by_name = {other.rpartition(".")[2]: other for other in reversed([*elsewhere])}
    by_name |= {other: f"{section}{dot}{other}" for other in names}
    guess = "".join(f" Did you mean {by_name[match]}?" for match in difflib.get_close_matches(name, by_name, 1))
    return f"{owner} has no key {key}.{guess}" + (f" Its keys are: {', '.join(names)}." if names else "")
