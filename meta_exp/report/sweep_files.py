"""The two files that a sweep writes for its reader."""

from collections.abc import Sequence
from pathlib import Path

from meta_exp.base.files import free_name
from meta_exp.evaluation.selection import Cell
from meta_exp.report.page import write_report, write_text_output
from meta_exp.report.summary import csv_text, summary_rows


def write_sweep_files(folder: Path, cells: Sequence[Cell]) -> Path:
    """Write a sweep's summary.csv and report.html, and return the report's path. No file in the way can stop this."""
    write_text_output(free_name(folder / "summary.csv"), csv_text(summary_rows(cells)))
    write_report([folder], report := free_name(folder / "report.html"))
    return report
