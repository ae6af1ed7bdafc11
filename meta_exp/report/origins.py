"""Naming what a row was trained on, where that isn't what it was tested on."""

from collections.abc import Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

import yaml

from meta_exp.config import CONF
from meta_exp.config.keys import PROBLEM, flatten, role_of
from meta_exp.evaluation.selection import Cell, Run, cell_values, setting_values, varying_keys
from meta_exp.report import wording
from meta_exp.runs.origin import LAST_WEIGHTS, TRAINED_ON

Values = dict[str, Any]  # a data set with its options, N and K, under the config's dotted keys
SHAPE_KEYS = ("n_way", "k_shot")
NAMING_KEYS = ("choices.dataset", "dataset.path", "dataset._target_")


def is_transfer(cell: Cell) -> bool:
    return any(key.startswith(TRAINED_ON) for key in cell.values)


def tested_on(cell: Cell) -> Values:
    return {key: value for key, value in cell.values.items() if key in SHAPE_KEYS or _is_of_data(key)}


def trained_on(cell: Cell) -> Values:
    own = {key.removeprefix(TRAINED_ON): value for key, value in cell.values.items() if key.startswith(TRAINED_ON)}
    return own or tested_on(cell)


def data_of(values: Values) -> Values:
    return {key: value for key, value in values.items() if _is_of_data(key)}


def model_values(runs: Sequence[Run]) -> Values:
    """How the weights were trained and are used. Unlike a setting's values, these include the keys in `compare`."""
    config = runs[0].config
    compared = {
        key: value
        for key, value in cell_values(config).items()
        if role_of(key) is not PROBLEM and not key.startswith(TRAINED_ON)
    }
    named = {key: config.get(key) for key in ("choices.algorithm", "encoder", "query_norm", "choices.experiment")}
    training = {key: value for key, value in setting_values(config).items() if key != "engine"}  # A test may change it.
    return training | compared | named | {LAST_WEIGHTS: config.get(LAST_WEIGHTS, "best")}


def transfer_label(cell: Cell, rivals: Sequence[Cell]) -> str:
    """Such as `glyphs → omniglot` or `1-shot → 5-shot`. It is empty if the cell was trained on its own problem."""
    if not is_transfer(cell):
        return ""
    sides, among = (trained_on(cell), tested_on(cell)), _all_problems(rivals)
    keys = [key for key in SHAPE_KEYS if sides[0].get(key) != sides[1].get(key)]
    names = [data_name(side, among) if data_of(sides[0]) != data_of(sides[1]) else "" for side in sides]
    return " → ".join(f"{name} {shape(side, keys)}".strip() for name, side in zip(names, sides, strict=True))


def origin_label(cell: Cell, rivals: Sequence[Cell]) -> str:
    """Such as `trained on glyphs 1-shot`, for a row whose columns have different shots."""
    origin, among = trained_on(cell), _all_problems(rivals)
    name = data_name(origin, among) if data_of(origin) != data_of(tested_on(cell)) else ""
    keys = [key for key in SHAPE_KEYS if key == "k_shot" or key in varying_keys(among)]
    return " ".join(filter(None, ["trained on", name, shape(origin, keys)]))


def data_name(values: Values, among: Sequence[Values]) -> str:
    """The name of a data set, or of the user's file or class, with the options that tell it from its namesakes."""

    def short_name(each: Values) -> str:
        own_class = each["choices.dataset"] == "custom" and each.get("dataset._target_", "").rpartition(".")[2]
        return PurePath(str(each.get("dataset.path") or own_class or each["choices.dataset"])).name

    namesakes = [data_of(each) for each in among if short_name(each) == short_name(values)]
    return f"{short_name(values)} {wording.difference(values, namesakes)}".strip()


def unusual_options(values: Values) -> str:
    """The options that differ from the data set's defaults. Its file or class is in its name already."""
    defaults = _defaults().get(values["choices.dataset"], {}) | {key: values.get(key) for key in NAMING_KEYS}
    return wording.label({key: value for key, value in data_of(values).items() if value != defaults.get(key)}, [])


@cache
def _defaults() -> dict[str, Values]:
    return {file.stem: flatten(yaml.safe_load(file.read_bytes())) for file in (CONF / "dataset").glob("*.yaml")}


def shape(values: Values, keys: Sequence[str] = SHAPE_KEYS) -> str:
    nouns = {"n_way": "way", "k_shot": "shot"}
    return " ".join(f"{values[key]}-{nouns[key]}" for key in keys if values.get(key))


def _all_problems(cells: Sequence[Cell]) -> list[Values]:
    return [side(cell) for cell in cells for side in (trained_on, tested_on)]


def _is_of_data(key: str) -> bool:
    return key == "choices.dataset" or (key.startswith("dataset.") and not key.startswith("dataset.augment"))
