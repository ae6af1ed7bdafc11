"""meta-report: one self-contained HTML dashboard for any runs and sweeps, finished or not."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from meta_exp.errors import UsageError
from meta_exp.report.export import to_latex, to_markdown
from meta_exp.report.page import GENERATOR, build_report
from meta_exp.report.wording import count
from meta_exp.runs.folder import write_text

DEFAULT_OUT = Path("report.html")
SUFFIXES = {"out": (".html", ".htm"), "markdown": (".md", ".markdown"), "latex": (".tex",)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="meta-report", description=__doc__)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="a run, a sweep, or a folder above some")
    parser.add_argument("--out", metavar="FILE.html", type=Path, help=f"the dashboard (default: {DEFAULT_OUT})")
    parser.add_argument("--markdown", metavar="FILE.md", type=Path, help="also write the leaderboard as Markdown")
    parser.add_argument("--latex", metavar="FILE.tex", type=Path, help="also write the leaderboard as LaTeX")
    arguments = parser.parse_args(argv)
    try:
        _check_targets(arguments)
        _write(arguments)
    except UsageError as error:
        parser.exit(2, f"meta-report: {error}\n")


def _check_targets(arguments: argparse.Namespace) -> None:
    for option, suffixes in SUFFIXES.items():
        target = getattr(arguments, option)
        if target and (target.is_dir() or target.suffix.lower() not in suffixes):
            raise UsageError(f"--{option} {target}: name a file that ends in {suffixes[0]}.")
    if arguments.out is None and DEFAULT_OUT.is_file():
        with DEFAULT_OUT.open("rb") as file:
            if GENERATOR.encode() not in file.read(1000):
                raise UsageError(f"{DEFAULT_OUT} is here, and meta-report didn't write it. Name a file with --out.")


def _write(arguments: argparse.Namespace) -> None:
    report = build_report(arguments.paths)
    for omission in report.omissions:
        print(f"{omission.path}: {omission.reason}", file=sys.stderr)
    for target, text in [
        (arguments.out or DEFAULT_OUT, report.html),
        (arguments.markdown, to_markdown(report.problems)),
        (arguments.latex, to_latex(report.problems)),
    ]:
        if target:
            try:
                write_text(target, text)
            except OSError as error:
                raise UsageError(f"{target} can't be written ({error.strerror}). Name another place.") from error
            print(f"Wrote {target} ({count(report.n_runs, 'run')})")


if __name__ == "__main__":
    main()
