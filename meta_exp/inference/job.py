"""What `meta-predict` does: adapt, answer the queries, and write the files."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track

from meta_exp.base.errors import UsageError
from meta_exp.base.files import atomic_write
from meta_exp.base.formulas import defuse
from meta_exp.base.names import name_some
from meta_exp.core.devices import arithmetic, find_device
from meta_exp.data.readers import Reader
from meta_exp.inference import export, summary
from meta_exp.inference.frozen import frozen_model
from meta_exp.inference.image_files import queries_and_labels
from meta_exp.inference.model import Model, Prediction, load
from meta_exp.inference.options import Options
from meta_exp.inference.rows import ANSWERS, RowPredictor
from meta_exp.inference.sheet import MARK, ContactSheet

log = logging.getLogger(__name__)
IMAGE_COLUMNS = (*Prediction._fields, "familiarity")


def predict(options: Options) -> None:
    _check_outputs(options)
    device = find_device(options.device)
    with arithmetic(device):
        if options.checkpoint:
            model = load(options.checkpoint, trust=options.trust, device=device)
        else:
            model = frozen_model(str(options.encoder), options.support, options.encoding, device)
        if model.reader:
            _predict_rows(model, model.reader, options)
        else:
            _label_images(model, options)


def _label_images(model: Model, options: Options) -> None:
    _require_own_csv(options, IMAGE_COLUMNS)
    queries, truth = queries_and_labels(options.query, options.encoding) if options.query else ([], {})
    classifier = model.adapt(options.support, skip_unreadable=options.skip_unreadable, encoding=options.encoding)
    summary.show_classes({name: len(files) for name, files in classifier.support.items()})
    summary.show_expectations(model, classifier._task)
    sheet = ContactSheet(classifier.support) if options.sheet else None
    if options.export:
        examples = model.read(files[0] for files in list(classifier.support.values())[:8])
        about = {"classes": classifier.classes, "preprocessing": vars(model.preprocessing)}
        export.save_onnx(options.export, classifier.network, examples, about, scale=1 / classifier.temperature)
    if not queries:
        return

    counts, pairs = Counter(dict.fromkeys(classifier.classes, 0)), Counter[tuple[str, str]]()
    predictions = classifier.predict(queries, skip_unreadable=options.skip_unreadable)
    with _writing_csv(options.out, IMAGE_COLUMNS) as write:
        for prediction in track(predictions, "Labelling", len(queries), console=Console(stderr=True), transient=True):
            write([prediction.path, prediction.label, f"{prediction.confidence:.4f}", f"{prediction.familiarity:.4f}"])
            counts[prediction.label] += 1
            if prediction.path in truth:
                pairs[truth[prediction.path], prediction.label] += 1
            if sheet:
                sheet.add(prediction)
    summary.score_classes(counts, pairs)
    log.info("Predictions: %s", options.out)
    if sheet and options.sheet:
        sheet.save(options.sheet, counts)
        log.info("Contact sheet: %s", options.sheet)


def _predict_rows(model: Model, reader: Reader, options: Options) -> None:
    if unsuited := [key for key in ("sheet", "skip_unreadable") if getattr(options, key)]:
        raise UsageError(f"{unsuited[0]} is for images, and this model reads none. Leave it out.")
    predictor = RowPredictor(model.algorithm, reader, model.calibration, options.support, options.encoding)
    if options.export and len(predictor.groups) > 1:
        raise UsageError(
            f"export writes one adapted model, but {options.support} has {len(predictor.groups):,} groups: "
            f"{name_some(predictor.groups)}. Give the support rows of one."
        )
    query = reader.read(options.query, labelled=False, encoding=options.encoding) if options.query else None
    if query:
        _require_own_csv(options, predictor.columns(query))
    summary.show_support_rows(model, predictor)
    if options.export:
        task = predictor.task
        about = {"reader": reader.stored()} | ({"classes": predictor.classes} if predictor.classes else {})
        scale, shift = (1 / task.temperature, 0.0) if predictor.classes else (predictor.scale, predictor.shift)
        export.save_onnx(options.export, task.network, task.support.x, about, scale, shift)
    if not query:
        return

    columns = predictor.predict(query)
    formats = dict.fromkeys(ANSWERS[1:], ".4f") if predictor.classes else {"prediction": ".7g"}
    texts = [
        [format(value, formats[name]) for value in column] if name in formats else column
        for name, column in columns.items()
    ]
    with _writing_csv(options.out, list(columns)) as write:
        for row in zip(*texts, strict=True):
            write(row)
    if predictor.classes:
        counts = Counter(dict.fromkeys(predictor.classes, 0) | Counter(columns["prediction"]))
        pairs = zip(query.labels or [], columns["prediction"], strict=False)
        summary.score_classes(counts, Counter(pair for pair in pairs if pair[0]))
    elif query.targets is not None:
        summary.score_regression(columns["prediction"], query.targets, query.groups)
    log.info("Predictions: %s", options.out)


@contextmanager
def _writing_csv(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Sequence[Any]], object]]:
    with atomic_write(path) as file:
        file.write(_header(columns))
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text)
        yield lambda row: writer.writerow(map(defuse, row))
        text.detach()


def _header(columns: Sequence[str]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(map(defuse, columns))
    return text.getvalue().encode(errors="backslashreplace")


def _check_outputs(options: Options) -> None:
    """Only what an earlier `meta-predict` wrote is replaced, and no output may become an input."""
    outputs = {"out": (options.query and options.out, ".csv"), "sheet": (options.sheet, ".png")}
    for key, (path, suffix) in (outputs | {"export": (options.export, ".onnx")}).items():
        if path is None:
            continue
        if path.suffix.lower() != suffix or path.is_dir():
            raise UsageError(f"{key}={path}: name a {suffix} file.")
        if key != "out" and (start := _start_of(path, 100)) and MARK not in start:
            raise _not_ours(key, path)
        for source in filter(None, (options.support, options.query)):
            if path.resolve() == source.resolve() or (key == "sheet" and source.resolve() in path.resolve().parents):
                raise UsageError(f"{key}={path} would be part of the input {source}. Put it elsewhere.")
    if options.export:
        export.require_onnx()


def _require_own_csv(options: Options, columns: Sequence[str]) -> None:
    """An earlier file has these very columns, or ends in those that only `meta-predict` gives to classes."""
    if options.query and (start := _start_of(options.out, 2**20)):
        headers = tuple(map(_header, (columns, IMAGE_COLUMNS, Prediction._fields)))
        if not (start.startswith(headers) or start.splitlines(keepends=True)[0].endswith(_header(ANSWERS))):
            raise _not_ours("out", options.out)


def _start_of(path: Path, n_bytes: int) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(n_bytes)


def _not_ours(key: str, path: Path) -> UsageError:
    return UsageError(f"{key}={path} exists, and meta-predict didn't write it for such queries. Name another file.")
