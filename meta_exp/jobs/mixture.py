"""Opening the data sets that `dataset=mixture` lists, and keeping what one of them teaches out of another's test."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

from omegaconf import OmegaConf, open_dict
from torch import Tensor

from meta_exp.base import findings
from meta_exp.base.errors import UsageError
from meta_exp.base.names import name_some
from meta_exp.config.build import check_arguments
from meta_exp.config.compose import composer
from meta_exp.config.keys import MIXTURE, Config
from meta_exp.config.paths import as_text
from meta_exp.core.description import Description
from meta_exp.core.episode import Shape, TaskSource
from meta_exp.data.mixture import Mixture
from meta_exp.data.splits import Trained
from meta_exp.data.tables.columns import TableReader
from meta_exp.data.tasks import ExampleTasks
from meta_exp.jobs.seen import Recognised, keep_out_of_test, report_doubts
from meta_exp.runs.checkpoint import Ancestor, Checkpoint

FITTED_READERS = ("TableReader", "ArrayReader")  # They take columns and scales from the data that they first read.
FITTING_KEYS = ("features", "ignore", "categorical", "series", "length")


def open_mixture(
    config: Config,
    open_one: Callable[[Config, Trained | None], TaskSource],
    shape: Shape,
    ancestors: Sequence[Ancestor],
    checkpoint: Checkpoint | None,
) -> Mixture:
    """`open_one` opens a config's data. `checkpoint` is what the run starts from, resumes or tests.

    An input must mean the same in every task. So all tables or arrays are read as the checkpoint's were, or else as
    the first data set that is trained on.
    """
    own, sections, parts = config["dataset"], _sections(config["dataset"], config), dict[str, TaskSource]()
    reader, first = None, {}
    if checkpoint:
        reader, first = checkpoint.description.reader, checkpoint.config["dataset"]
        if first["_target_"] == MIXTURE and isinstance(first["of"], list):
            first = _trained_first(_sections(first, config), first)[0][1]
    for name, section in _trained_first(sections, own):
        try:
            check_arguments(of_part := config | {"dataset": section})
            parts[name] = open_one(of_part, _read_alike(section, first, reader))
        except UsageError as error:
            raise UsageError(f"dataset.of, for {name}: {error}") from None
        if not isinstance(part := parts[name], ExampleTasks) or not part.reader:
            continue
        if not first:
            reader, first = part.reader.stored(), section
        elif isinstance(part.reader, TableReader) and section != first:
            part.reader.warn_of_strange_values(Path(section["path"]), cast(Tensor, part.examples.x))
    input_shape = checkpoint.description.input_shape if checkpoint else None
    # The order of the list decides which data set a task is of, whichever are held out.
    mixture = Mixture({name: parts[name] for name in sections}, own["held_out"], own["image_size"], input_shape)

    taught = {name: Ancestor(None, name, parts[name].describe_data(shape)) for name in mixture.trained}
    for name, part in mixture.parts.items():
        teachers = [*ancestors, *(each for other, each in taught.items() if other != name)]
        recognised = Recognised.in_source(part, teachers)
        if name not in taught and (seen := sorted(recognised.seen.keys() - {*part.class_names()["test"]})):
            findings.report(
                findings.Kind.SEEN_CLASSES,
                f"{name} is held out, but isn't new to the weights. They were trained or selected on {len(seen):,} "
                f"classes outside its test split: {name_some(seen, 5)}.",
            )
        keep_out_of_test(part, teachers, recognised, shape, config["seen"] == "keep")
        report_doubts(part, own, ancestors, Recognised.in_source(part, ancestors))
    return mixture


def _read_alike(section: Config, first: Config, reader: Config | None) -> Trained | None:
    """What makes a source use the `reader` of the data set `first`, and still divide its classes by itself."""
    if not reader or reader["kind"] not in FITTED_READERS:
        return None
    for key in ("_target_", *FITTING_KEYS):
        if section.get(key) not in (None, first.get(key)):
            raise UsageError(
                f"It is read as the first data set that was trained on, whose {key} is {first.get(key)}, and not "
                f"{section[key]}. Make them alike."
            )
    return Trained(Description(reader=reader), "resume")


def _trained_first(sections: dict[str, Config], mixture: Config) -> list[tuple[str, Config]]:
    return sorted(sections.items(), key=lambda each: each[0] in mixture["held_out"])


def _sections(mixture: Config, config: Config) -> dict[str, Config]:
    """Each data set's `dataset` section, by its name."""
    sections = {}
    if not isinstance(mixture["of"], list):
        raise UsageError("dataset.of must be a list, such as 'dataset.of=[omniglot,cifar_fs]'.")
    for entry in mixture["of"]:
        keys = dict(entry) if isinstance(entry, dict) else {"dataset": entry}
        choice = str(keys.pop("dataset", "mixture"))
        name = Path(str(keys["path"])).stem if "path" in keys else choice
        if choice == "mixture" or name in sections:
            raise UsageError(f"dataset.of: {entry} must name a dataset other than mixture, and differ in name.")
        sections[name] = _section(choice, keys, config["provenance"].get("config_dir"))
    return sections


def _section(choice: str, keys: Config, config_dir: str | None) -> Config:
    """The `dataset` section that a command with this choice and these keys would have."""
    with composer(config_dir=config_dir) as configs:
        # A data set's usual learner may bring an augmentation, which the mixture's learner hasn't asked for.
        section = configs.compose([f"dataset={choice}", "learner=conv4"]).dataset
    with open_dict(section):
        section.merge_with(as_text(keys))
    if missing := OmegaConf.missing_keys(section):
        key = min(missing).rpartition(".")[2]
        raise UsageError(f"dataset.of: {choice} needs a {key}. Write {{dataset: {choice}, {key}: ...}} in the list.")
    return cast(Config, OmegaConf.to_container(section, resolve=True))
