"""The arguments of `meta-predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from meta_exp.config.settings import explain, unknown_key
from meta_exp.errors import UsageError


class Options(BaseModel):
    checkpoint: Path = Field(description="a checkpoint, or a run folder for its best one")
    support: Path = Field(description="a folder with a folder of images for each class, or a CSV of path and label")
    query: Path = Field(description="an image, or a folder of them")
    out: Path = Field(Path("predictions.csv"), description="the CSV file to write (predictions.csv)")
    sheet: Path | None = Field(None, description="a PNG contact sheet to write as well")
    skip_unreadable: bool = Field(False, description="true leaves out the images that can't be read")
    trust: bool = Field(False, description="true lets the checkpoint import code outside meta_exp")
    device: Literal["auto", "cpu", "gpu", "mps"] = Field("auto", description="auto, cpu, gpu or mps")


def parse_options(words: Sequence[str]) -> Options:
    """A value is taken as it is written, so a path needs only the shell's quotes. Hydra's inner ones do no harm."""
    given: dict[str, str | Path] = {}
    for key, _, value in (word.partition("=") for word in words):
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if key not in Options.model_fields:
            raise UsageError(unknown_key(key, Options.model_fields, "meta-predict") + " Write key=value.")
        if not value or key in given:
            raise UsageError(f"{key} needs one value: write {key}=... once.")
        given[key] = Path(value).expanduser() if value.startswith("~/") else value
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise UsageError(explain(error)) from None
