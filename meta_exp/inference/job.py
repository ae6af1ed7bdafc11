"""What `meta-predict` does: adapt, answer the queries, and write the files."""

import csv
import io
import logging
from pathlib import Path
from typing import Any

from meta_exp.base.errors import UsageError
from meta_exp.base.files import require_replaceable, write_output
from meta_exp.base.formulas import defuse
from meta_exp.base.names import name_some
from meta_exp.core.devices import arithmetic, find_device
from meta_exp.inference import export, sheet, summary
from meta_exp.inference.frozen import frozen_model
from meta_exp.inference.model import Model, load
from meta_exp.inference.options import Options
from meta_exp.inference.predictor import Predictor

log = logging.getLogger(__name__)


def predict(options: Options) -> None:
    _check_outputs(options)
    device = find_device(options.device)
    with arithmetic(device):
        if options.checkpoint:
            _predict(load(options.checkpoint, trust=options.trust, device=device), options)
        else:
            _predict(frozen_model(options, device), options)


def _predict(model: Model, options: Options) -> None:
    reader = model.file_reader
    if not model.preprocessing and (unsuited := [key for key in ("sheet", "skip_unreadable") if getattr(options, key)]):
        raise UsageError(f"{unsuited[0]} is for images, and this model reads none. Leave it out.")
    support = reader.read(options.support, True, options.encoding, options.support_sheet)
    query = reader.read(options.query, False, options.encoding, options.query_sheet) if options.query else None
    predictor = Predictor(model.algorithm, reader, model.calibration, support, options.mix, options.skip_unreadable)
    if not predictor.classes and "mix" in options.model_fields_set:
        raise UsageError("mix is for classes, and this model predicts numbers. Leave it out.")
    if options.sheet and len(predictor.classes) > sheet.MOST_CLASSES:
        raise UsageError(f"sheet: it shows at most {sheet.MOST_CLASSES} classes. Leave it out.")
    if options.export and len(predictor.groups) > 1:
        raise UsageError(
            f"export writes one adapted model, but {options.support} has {len(predictor.groups):,} groups: "
            f"{name_some(predictor.groups)}. Give the support rows of one."
        )
    shares = predictor.share_out(query) if query else {None: []}
    summary.show_expectations(model, predictor, list(shares))
    if options.export:
        export.save_onnx(options.export, model, predictor)
    if not query:
        return

    rows, columns = predictor.table(query, shares, options.skip_unreadable)
    _write_csv(options.out, columns)
    answers = columns["label" if model.preprocessing else "prediction"]
    summary.show_scores(
        predictor.classes, query, dict(zip(rows, answers, strict=True)), predictor.are_later(query, shares)
    )
    log.info("Predictions: %s", options.out)
    if options.sheet:
        sheet.save_sheet(options.sheet, predictor, columns)
        log.info("Contact sheet: %s", options.sheet)


def _write_csv(path: Path, columns: dict[str, list[Any]]) -> None:
    def cell(name: str, value: Any) -> str:
        if isinstance(value, float):
            return format(value, ".7g" if name == "prediction" else ".4f")
        return defuse(str(value))

    with write_output(path) as file:
        writer = csv.writer(text := io.TextIOWrapper(file, "utf-8", "backslashreplace", newline=""))
        writer.writerow(map(defuse, columns))
        writer.writerows(map(cell, columns, row) for row in zip(*columns.values(), strict=True))
        text.detach()


def _check_outputs(options: Options) -> None:
    outputs = {"out": (options.query and options.out, ".csv"), "sheet": (options.sheet, ".png")}
    for key, (path, suffix) in (outputs | {"export": (options.export, ".onnx")}).items():
        if path is None:
            continue
        if path.suffix.lower() != suffix or path.is_dir():
            raise UsageError(f"{key}={path}: name a {suffix} file.")
        require_replaceable(path)
        for source in filter(None, (options.support, options.query)):
            if path.resolve() == source.resolve() or (key == "sheet" and source.resolve() in path.resolve().parents):
                raise UsageError(f"{key}={path} would be part of the input {source}. Put it elsewhere.")
    if options.export:
        export.require_onnx()
