"""The arguments of `meta-predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from meta_exp.base.errors import UsageError
from meta_exp.config.settings import explain, unknown_key


class Options(BaseModel):
    checkpoint: Path | None = Field(None, description="a checkpoint, or a run folder for its best one")
    encoder: str | None = Field(None, description="in place of a checkpoint, a pretrained model of images or text")
    support: Path = Field(description="the labelled examples: a folder for each class, a table, or an .npz file")
    query: Path | None = Field(None, description="the examples to answer: a folder, a table, or one file")
    out: Path = Field(Path("predictions.csv"), description="the CSV file to write (predictions.csv)")
    export: Path | None = Field(None, description="an ONNX file to write the adapted model to")
    sheet: Path | None = Field(None, description="a PNG contact sheet of images to write as well")
    mix: Literal["support", "equal"] = Field("support", description="the queries' mix of classes: support or equal")
    support_sheet: str | None = Field(None, description="the support set's sheet, in a workbook with several")
    query_sheet: str | None = Field(None, description="the queries' sheet, likewise")
    encoding: str = Field("utf-8", description="the encoding of the tables (utf-8)")
    skip_unreadable: bool = Field(False, description="true leaves out the images that can't be read")
    trust: bool = Field(False, description="true lets the checkpoint import code outside meta_exp")
    device: Literal["auto", "cpu", "gpu", "mps"] = Field("auto", description="auto, cpu, gpu or mps")


def parse_options(words: Sequence[str]) -> Options:
    """A value is taken as it is written, so a path needs only the shell's quotes. Hydra's inner ones do no harm."""
    given: dict[str, str] = {}
    for key, _, value in (word.partition("=") for word in words):
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if key not in Options.model_fields:
            raise UsageError(unknown_key(key, Options.model_fields, "meta-predict") + " Write key=value.")
        if not value or key in given:
            raise UsageError(f"{key} needs one value: write {key}=... once.")
        given[key] = str(Path(value).expanduser()) if value.startswith("~/") else value
    try:
        options = Options.model_validate(given)
    except ValidationError as error:
        raise UsageError(explain(error)) from None
    if options.checkpoint and options.encoder:
        raise UsageError("Give checkpoint or encoder, but not both. A checkpoint names the encoder that it needs.")
    if not (options.checkpoint or options.encoder):
        raise UsageError("Name a model: checkpoint=RUN, or a pretrained one such as encoder=facebook/dinov2-small.")
    if options.encoder and options.trust:
        raise UsageError("trust is for a checkpoint. An encoder's own code is never run, so leave trust out.")
    if not options.query and (not options.export or given.keys() & {"out", "sheet", "query_sheet"}):
        raise UsageError("query is missing. Name the examples to answer, or give only export=FILE.onnx as an output.")
    for key, path in (("support", options.support), ("query", options.query)):
        if f"{key}_sheet" in given and path and path.suffix.lower() != ".xlsx":
            raise UsageError(f"{key}_sheet is for a workbook, and {path} isn't one. Leave it out.")
    return options
