"""Opening the data sets that `dataset=mixture` lists, and keeping what one of them teaches out of another's test."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from omegaconf import OmegaConf, open_dict

from meta_exp.base.errors import UsageError
from meta_exp.config.build import check_arguments
from meta_exp.config.compose import composer
from meta_exp.config.keys import Config
from meta_exp.config.paths import as_text
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.data.mixture import Mixture
from meta_exp.jobs.seen import Recognised, keep_out_of_test, report_doubts
from meta_exp.runs.checkpoint import Ancestor


def open_mixture(
    config: Config,
    open_one: Callable[[Config], TaskSource],
    shape: Shape,
    ancestors: Sequence[Ancestor],
    input_shape: Sequence[int] | None,
) -> Mixture:
    """`open_one` opens a config's data. `ancestors` and `input_shape` are those of the run's weights, if it has any."""
    own, parts = config["dataset"], dict[str, TaskSource]()
    if not isinstance(own["of"], list):
        raise UsageError("dataset.of must be a list, such as 'dataset.of=[omniglot,cifar_fs]'.")
    for entry in own["of"]:
        keys = dict(entry) if isinstance(entry, dict) else {"dataset": entry}
        choice = str(keys.pop("dataset", "mixture"))
        name = Path(str(keys["path"])).stem if "path" in keys else choice
        if choice == "mixture" or name in parts:
            raise UsageError(f"dataset.of: {entry} must name a dataset other than mixture, and differ in name.")
        try:
            of_part = config | {"dataset": _section(choice, keys, config["provenance"].get("config_dir"))}
            check_arguments(of_part)
            parts[name] = open_one(of_part)
        except UsageError as error:
            raise UsageError(f"dataset.of, for {name}: {error}") from None
    mixture = Mixture(parts, own["held_out"], own["image_size"], input_shape)

    taught = {name: Ancestor(None, name, parts[name].describe_data(shape)) for name in mixture.trained}
    for name, part in parts.items():
        teachers = [*ancestors, *(each for other, each in taught.items() if other != name)]
        keep_out_of_test(part, teachers, Recognised.in_source(part, teachers), shape, config["seen"] == "keep")
        report_doubts(part, own, ancestors, Recognised.in_source(part, ancestors))
    return mixture


def _section(choice: str, keys: Config, config_dir: str | None) -> Config:
    """The `dataset` section that a command with this choice and these keys would have."""
    with composer(config_dir=config_dir) as configs:
        section = configs.compose([f"dataset={choice}"]).dataset
    with open_dict(section):
        section.merge_with(as_text(keys))
    if missing := OmegaConf.missing_keys(section):
        key = min(missing).rpartition(".")[2]
        raise UsageError(f"It needs a {key}. Write {{dataset: {choice}, {key}: ...}} in the list.")
    return cast(Config, OmegaConf.to_container(section, resolve=True))
