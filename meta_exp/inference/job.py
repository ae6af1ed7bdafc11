"""What `meta-predict` does: adapt, label, and write the files."""

import csv
import io
import logging
from collections import Counter
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import track

from meta_exp.core.devices import arithmetic, find_device
from meta_exp.data.listing import name_some
from meta_exp.errors import UsageError
from meta_exp.inference.model import Prediction, list_queries, load
from meta_exp.inference.options import Options
from meta_exp.inference.sheet import MARK, ContactSheet
from meta_exp.report.spreadsheet import defuse
from meta_exp.runs.folder import atomic_write

log = logging.getLogger(__name__)


def label_images(options: Options) -> None:
    device = find_device(options.device)
    with arithmetic(device):
        _label_images(options, device)


def _label_images(options: Options, device: torch.device) -> None:
    _check_outputs(options)
    model = load(options.checkpoint, trust=options.trust, device=device)
    queries = list_queries(options.query)
    classifier = model.adapt(options.support, skip_unreadable=options.skip_unreadable)
    shots = [f"{name} ({len(files)})" for name, files in classifier.support.items()]
    log.info("Adapted to %d classes: %s", len(shots), name_some(shots))

    sheet = ContactSheet(classifier.support) if options.sheet else None
    counts, hits = Counter(dict.fromkeys(classifier.classes, 0)), Counter[bool]()
    predictions = classifier.predict(queries, skip_unreadable=options.skip_unreadable)
    with atomic_write(options.out) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
        writer = csv.writer(text)
        writer.writerow(Prediction._fields)
        for prediction in track(predictions, "Labelling", len(queries), console=Console(stderr=True), transient=True):
            writer.writerow([defuse(prediction.path), defuse(prediction.label), f"{prediction.confidence:.4f}"])
            counts[prediction.label] += 1
            if (folder := Path(prediction.path).parent.relative_to(_root(options.query)).as_posix()) in counts:
                hits[folder == prediction.label] += 1
            if sheet:
                sheet.add(prediction)
        text.detach()

    log.info("Labelled %s: %s", f"{counts.total():,}", name_some(f"{name} ({n:,})" for name, n in counts.items()))
    if hits:
        accuracy = hits[True] / hits.total()
        log.info(f"Of the {hits.total():,} in folders named after a class, {accuracy:.1%} got that label.")
    log.info("Predictions: %s", options.out)
    if sheet and options.sheet:
        sheet.save(options.sheet, counts)
        log.info("Contact sheet: %s", options.sheet)


def _root(query: Path) -> Path:
    return query if query.is_dir() else query.parent


def _check_outputs(options: Options) -> None:
    """Only what an earlier `meta-predict` wrote is replaced, and no output may become an input."""
    header = ",".join(Prediction._fields).encode() + b"\r\n"
    for key, path, suffix, mark in (("out", options.out, ".csv", header), ("sheet", options.sheet, ".png", MARK)):
        if path is None:
            continue
        if path.suffix.lower() != suffix or path.is_dir():
            raise UsageError(f"{key}={path}: name a {suffix} file.")
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if mark not in file.read(100):
                    raise UsageError(f"{key}={path} exists, and meta-predict didn't write it. Name another file.")
        for source in (options.support, options.query):
            if path.resolve() == source.resolve() or (key == "sheet" and source.resolve() in path.resolve().parents):
                raise UsageError(f"{key}={path} would be part of the input {source}. Put it elsewhere.")
