"""The two files that a sweep writes for its reader."""

import logging
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path

from meta_exp.base.files import is_replaceable, receipt_of
from meta_exp.evaluation.selection import Cell
from meta_exp.report.page import write_report, write_text_output
from meta_exp.report.summary import csv_text, summary_rows

log = logging.getLogger(__name__)


def write_sweep_files(folder: Path, cells: Sequence[Cell]) -> Path:
    """Write a sweep's summary.csv and report.html, and return the report's path. No file in the way can stop this."""
    write_text_output(_free_name(folder / "summary.csv"), csv_text(summary_rows(cells)))
    write_report([folder], report := _free_name(folder / "report.html"))
    return report


def _free_name(path: Path) -> Path:
    """The usual name, unless the user has edited that file."""
    if path.is_file() and not receipt_of(path).exists():  # Whether it was edited can't be told, so it is kept.
        names = (path.with_stem(f"{path.stem}-earlier{number or ''}") for number in count())
        log.info("The earlier %s is now %s.", path.name, path.rename(next(n for n in names if not n.exists())))
    others = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    free = next(filter(is_replaceable, chain([path], others)))
    if free != path:
        log.warning("%s may hold your edits, so it is left as it is. The current one is %s.", path, free.name)
    return free
