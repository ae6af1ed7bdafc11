"""Naming a problem, and what tells its cells apart, such as that one was trained on another problem."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import compress
from pathlib import PurePath
from typing import Any

import yaml

from meta_exp.config import CONF
from meta_exp.config.keys import PROBLEM, flatten, role_of
from meta_exp.evaluation.selection import Cell, Run, remembered
from meta_exp.report.wording import Labels
from meta_exp.runs.origin import LAST_WEIGHTS, TRAINED_ON

Values = dict[str, Any]  # a data set with its options, N, K and the protocol, under the config's dotted keys
BALANCED = "balanced"
SMALLEST = {"n_way": "protocol.min_ways", "k_shot": "protocol.min_shots"}  # of the sizes that a protocol draws
NAMING_KEYS = ("choices.dataset", "dataset.path", "dataset._target_")


def is_transfer(cell: Cell) -> bool:
    return any(key.startswith(TRAINED_ON) for key in cell.values)


def tested_on(cell: Cell) -> Values:
    return _of_problem(cell.values)


def trained_on(cell: Cell) -> Values:
    own = {key.removeprefix(TRAINED_ON): value for key, value in cell.values.items() if key.startswith(TRAINED_ON)}
    return _of_problem(own or cell.values)


def data_of(values: Values) -> Values:
    return {key: value for key, value in values.items() if _is_of_data(key)}


@remembered
def model_values(runs: Sequence[Run]) -> Values:
    """How the weights were trained and are used. Unlike a setting's values, these include the keys in `compare`."""
    config = runs[0].config
    compared = {
        key: value
        for key, value in runs[0].cell_values.items()
        if role_of(key) is not PROBLEM and not key.startswith(TRAINED_ON)
    }
    named = {key: config.get(key) for key in ("choices.algorithm", "encoder", "query_norm", "choices.experiment")}
    training = {key: value for key, value in runs[0].setting_values.items() if key != "engine"}  # A test may change it.
    return training | compared | named | {LAST_WEIGHTS: config.get(LAST_WEIGHTS, "best")}


def variant_labels(cells: Sequence[Cell], ignored: Collection[str] = ()) -> list[str]:
    """What sets each cell apart from the others, besides its algorithm and what it was trained on."""
    keys = {key for cell in cells for key in cell.values if not key.startswith(TRAINED_ON)}
    keys -= {"choices.algorithm", "ensemble", "val_tasks", *ignored}
    differing = {key for key in keys if len({repr(cell.values.get(key)) for cell in cells}) > 1}
    # A transfer's validation belongs to another problem, so its val_tasks says nothing about this one.
    val_tasks = {cell.values.get("val_tasks") for cell in cells if not is_transfer(cell) and "val_tasks" not in ignored}
    labels, here = Labels([cell.values for cell in cells]), differing | ({"val_tasks"} if len(val_tasks) > 1 else set())
    return [
        labels.of(
            {key: value for key, value in cell.values.items() if key in (differing if is_transfer(cell) else here)}
        )
        for cell in cells
    ]


def transfer_label(cell: Cell, among: Sequence[Values]) -> str:
    """Such as `glyphs → omniglot` or `1-shot → 5-shot`. It is empty if the cell was trained on its own problem."""
    if not is_transfer(cell):
        return ""
    sides = trained_on(cell), tested_on(cell)
    names = [data_name(side, among) if data_of(sides[0]) != data_of(sides[1]) else "" for side in sides]
    return " → ".join(f"{name} {shape(side, sides)}".strip() for name, side in zip(names, sides, strict=True))


def origin_label(cell: Cell, among: Sequence[Values]) -> str:
    """Such as `trained on glyphs 1-shot`, for a row whose columns are different problems."""
    origin = trained_on(cell)
    name = data_name(origin, among) if data_of(origin) != data_of(tested_on(cell)) else ""
    return " ".join(filter(None, ["trained on", name, shape(origin, among)]))


def all_problems(cells: Iterable[Cell]) -> list[Values]:
    """Each problem that one of the cells was trained or tested on, once."""
    return list({repr(values): values for cell in cells for values in (trained_on(cell), tested_on(cell))}.values())


def data_name(values: Values, among: Sequence[Values]) -> str:
    """The name of a data set, or of the user's file or class, with the options that tell it from its namesakes."""

    def short_name(each: Values) -> str:
        own_class = each["choices.dataset"] == "custom" and str(each.get("dataset._target_", "")).rpartition(".")[2]
        return PurePath(str(each.get("dataset.path") or own_class or each["choices.dataset"])).name

    namesakes = [data_of(each) for each in among if short_name(each) == short_name(values)]
    return f"{short_name(values)} {Labels(namesakes).difference(values)}".strip()


def unusual_options(values: Values) -> str:
    """The options that differ from the data set's defaults. Its file or class is in its name already."""
    defaults = _defaults().get(values["choices.dataset"], {}) | {key: values.get(key) for key in NAMING_KEYS}
    return Labels().of({key: value for key, value in data_of(values).items() if value != defaults.get(key)})


@cache
def _defaults() -> dict[str, Values]:
    return {file.stem: flatten(yaml.safe_load(file.read_bytes())) for file in (CONF / "dataset").glob("*.yaml")}


def shape(values: Values, among: Sequence[Values] = ()) -> str:
    """Such as `5-way 1-shot noisy_labels rate=0.2`. Given others, it has only the parts in which they differ."""
    ways, shots, protocol = parts = _shape_parts(values)
    if not among:
        return " ".join(filter(None, parts))
    differs = [len(set(part)) > 1 for part in zip(*map(_shape_parts, among), strict=True)]
    return " ".join(filter(None, compress([ways, shots, protocol or BALANCED], differs)))


def sizes(values: Values) -> str:
    return " ".join(filter(None, _shape_parts(values)[:2]))


def sizes_vary(values: Values) -> bool:
    """Then `n_way` and `k_shot` are only the largest sizes."""
    return any(key in values for key in SMALLEST.values())


def protocol_name(values: Values) -> str:
    """With its options. It is empty for balanced episodes."""
    hidden = ("protocol._target_", *SMALLEST.values())
    options = {key: value for key, value in values.items() if key.startswith("protocol.") and key not in hidden}
    return f"{values.get('choices.protocol', '')} {Labels().of(options).replace('protocol.', '')}".strip()


def is_of_protocol(key: str) -> bool:
    return key.removeprefix("choices.").partition(".")[0] == "protocol"


def _shape_parts(values: Values) -> tuple[str, str, str]:
    def size(key: str, noun: str) -> str:
        smallest = f"{values.get(SMALLEST[key], 1)}–" if sizes_vary(values) else ""
        return f"{smallest}{values[key]}-{noun}" if values.get(key) else ""

    return size("n_way", "way"), size("k_shot", "shot"), protocol_name(values)


def _of_problem(values: Values) -> Values:
    has_protocol = "protocol._target_" in values
    return {
        key: value
        for key, value in values.items()
        if key in SMALLEST or _is_of_data(key) or (has_protocol and is_of_protocol(key))
    }


def _is_of_data(key: str) -> bool:
    return key == "choices.dataset" or (key.startswith("dataset.") and not key.startswith("dataset.augment"))
