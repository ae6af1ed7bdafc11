"""Data sets that people already have, from Hugging Face or for torch. They become what a folder or a table would."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal

import torch
from annotated_types import Ge, Le

from meta_exp.base.errors import UsageError
from meta_exp.base.ranges import Column, Count
from meta_exp.core.episode import TaskSource
from meta_exp.data.encoders.encoder import SIDE
from meta_exp.data.hub_data import HubData
from meta_exp.data.images.augment import Augment, changes_images
from meta_exp.data.images.folder import SMALLEST_SIZE, Folder
from meta_exp.data.images.labels import Layout, list_pictures
from meta_exp.data.images.preprocessing import Background
from meta_exp.data.splits import Trained, divide
from meta_exp.data.tables.roles import find_split_column
from meta_exp.data.tables.table import quote_some
from meta_exp.data.tasks import ExampleTasks
from meta_exp.data.text import DEFAULT_ENCODER, Text
from meta_exp.data.text_files import TextReader
from meta_exp.data.torch_data import TorchData

OFFERED = ("encoder", "device", "trained")  # A run passes these to any source that takes them.


def from_hub(
    path: str,
    subset: str | None = None,
    image: Column = None,
    text: Column = None,
    label: Column = None,
    split: Column = None,
    val_classes: Count | None = None,
    test_classes: Count | None = None,
    resplit: bool = False,
    image_size: Annotated[int, Ge(SMALLEST_SIZE), Le(1024)] | None = None,
    channels: Literal[1, 3] = 3,
    fit: Literal["crop", "stretch"] = "crop",
    min_images: Count = 1,
    skip_unreadable: bool = False,
    augment: Augment | None = None,
    levels: tuple[float, float] | None = None,
    background: Background | None = None,
    tokenizer: str | None = None,
    encoder: str | None = None,
    device: torch.device | str = "cpu",
    trained: Trained | None = None,
) -> TaskSource:
    """Tasks that are draws of the classes in a Hugging Face data set of pictures or texts.

    The other arguments are those of `Folder` for pictures, and those of `Text` for texts.

    Args:
        path: A name on the hub, a folder or a Parquet file.
        subset: One of the data set's configurations.

    Examples:
        >>> from_hub("intents.parquet", encoder="sentence-transformers/all-MiniLM-L6-v2").input_shape
        (384,)
    """
    options = {name: value for name, value in locals().items() if name not in ("path", "subset")}
    data = HubData.load(path, subset)
    if _holds_texts(data, options) and not (encoder or tokenizer):
        raise UsageError(
            f"{path} has no pictures. To read its texts, name their column as dataset.text, or add encoder="
            f"{DEFAULT_ENCODER}. It has {quote_some(data.table.names, 30)}."
        )
    return _from_hub_data(data, options)


def from_dataset(
    dataset: Any,
    *,
    encoder: str | None = None,
    device: torch.device | str = "cpu",
    trained: Trained | None = None,
    **options: Any,
) -> TaskSource:
    """Tasks that are draws of the classes in a data set, with the splits and checks that a folder gets.

    Args:
        dataset: A torch data set or a list of `(x, label)`, a Hugging Face data set, or a dictionary of those with
            the keys "train", "val" and "test". Pictures are read as `Folder` reads them, and texts as `Text` does.
            Other tensors reach the learner as they are.
        encoder: The frozen model that reads texts or pictures.
        device: Where the encoder computes.
        trained: What a checkpoint knows of its own data, if the run starts from one, resumes it or tests it.
        **options: `val_classes`, `test_classes` and `resplit`, and the other arguments of `Folder` or `Text`.

    Examples:
        >>> source = from_dataset(torch.utils.data.TensorDataset(torch.randn(200, 8), torch.arange(200) // 10))
        >>> training_tasks(source, Shape(5, 1, 2), n_tasks=4, seed=0, step=0).support.x.shape
        torch.Size([4, 5, 8])
    """
    options |= {"encoder": encoder, "device": device, "trained": trained}
    first = next(iter(dataset.values()), None) if isinstance(dataset, dict) else dataset
    if all(hasattr(first, name) for name in ("features", "column_names", "__len__")):
        return _from_hub_data(HubData.of(dataset, type(dataset).__name__), options)
    data = TorchData.read(dataset)
    if data.kind == "texts":
        return _build(Text, "texts", options, path=data.name, table=data.table())
    if data.kind == "pictures":
        return _build(Folder, "pictures", data.picture_options | options, path=data.name, listing=data.listing())
    return _build(_from_tensors, "tensors", options, data=data)


def _holds_texts(data: HubData, options: dict[str, Any]) -> bool:
    return options.get("image") is None and (options.get("text") is not None or not data.picture_columns)


def _from_hub_data(data: HubData, options: dict[str, Any]) -> TaskSource:
    path, resplit = str(data.table.path), bool(options.get("resplit"))
    if not _holds_texts(data, options):
        layout = Layout(*(options.get(key) for key in ("image", "label", "split")))
        return _build(Folder, "pictures", options, path=path, listing=list_pictures(data, layout, resplit))
    table = data.table
    split = find_split_column(table, options.get("split"))
    candidates = [name for name in table.names if name != split]
    text, label = TextReader().columns(table, candidates, options.get("text"), options.get("label"))
    if text and options.get("text") is None and table.is_numeric(text):
        raise UsageError(
            f'"{text}" of {path} holds numbers. Pass them to from_dataset as pairs (x, label), or name the column of '
            "texts as dataset.text."
        )
    table = data.usable([text, label], None if resplit else split) if text and label else table
    return _build(Text, "texts", options, path=path, table=table)


def _from_tensors(
    data: TorchData,
    val_classes: Count | None = None,
    test_classes: Count | None = None,
    resplit: bool = False,
    trained: Trained | None = None,
) -> TaskSource:
    examples, reader = data.tensors()
    given = None if resplit else data.splits
    splits = divide(data.name, examples.names, given, {"test": test_classes, "val": val_classes}, trained)
    source = ExampleTasks(examples, splits, reader, trained)
    source.log_summary(f"{data.name}, as tensors of the shape {list(reader.shape)}", [])
    return source


def _build(source: Callable[..., TaskSource], kind: str, options: dict[str, Any], **data: Any) -> TaskSource:
    """An option that this kind of data has no use for must be at its default."""
    taken, defaults = inspect.signature(source).parameters, inspect.signature(from_hub).parameters
    for name, value in options.items():
        is_default = name in defaults and value == defaults[name].default
        if name not in (*taken, *OFFERED) and not (
            is_default or (name == "augment" and not (value and changes_images(value)))
        ):
            raise UsageError(f"dataset.{name} has no use, as the data set holds {kind}. Leave it out.")
    encoder = options["encoder"]
    options = ({"usual_size": SIDE} if encoder else {}) | options
    built = source(**data, **{name: value for name, value in options.items() if name in taken})
    return built.through_encoder(encoder, options["device"]) if encoder else built
