"""meta-report: a dashboard for any runs and sweeps, as one HTML file, as a live page, or in the terminal."""

import argparse
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.base.files import require_replaceable
from meta_exp.base.logs import ignoring_closed_pipe, print_table, start_command
from meta_exp.report.live import LiveServer
from meta_exp.report.model import read_model
from meta_exp.report.page import build_report, write_text_output
from meta_exp.report.status import status_text
from meta_exp.report.wording import count

log = logging.getLogger("meta_exp.report")  # `__name__` is __main__ under `python -m`.
DEFAULT_OUT = Path("report.html")
SUFFIXES = {"out": (".html", ".htm"), "markdown": (".md", ".markdown"), "latex": (".tex",)}


def main(argv: Sequence[str] | None = None) -> None:
    start_command()
    parser = argparse.ArgumentParser(prog="meta-report", description=__doc__)
    parser.add_argument("paths", metavar="PATH", type=Path, nargs="+", help="a run, a sweep, or a folder above some")
    parser.add_argument("--out", metavar="FILE.html", type=Path, help=f"the dashboard (default: {DEFAULT_OUT})")
    parser.add_argument("--markdown", metavar="FILE.md", type=Path, help="also write the result tables as Markdown")
    parser.add_argument("--latex", metavar="FILE.tex", type=Path, help="also write the result tables as LaTeX")
    parser.add_argument("--figures", metavar="DIR", type=Path, help="also write every chart as PDF and SVG")
    parser.add_argument(
        "--name",
        metavar=("LABEL", "NAME"),
        nargs=2,
        action="append",
        default=[],
        help="show a method or a setting, such as maml or inner_lr=0.4, under another name. It can be repeated",
    )
    parser.add_argument("--status", action="store_true", help="print how far the runs are, and write no file")
    parser.add_argument("--serve", action="store_true", help="follow the runs on 127.0.0.1, and write no file")
    parser.add_argument("--port", metavar="N", type=int, help="the port for --serve (default: any free one)")
    with ignoring_closed_pipe(sys.stdout):
        arguments = parser.parse_args(argv)
    try:
        _check_options(arguments)
        (_status if arguments.status else _serve if arguments.serve else _write)(arguments)
    except UsageError as error:
        log.error("meta-report: %s", error)
        sys.exit(2)


def _check_options(arguments: argparse.Namespace) -> None:
    for mode in ("status", "serve"):
        for option in (*SUFFIXES, "figures", "serve"):
            if option != mode and getattr(arguments, mode) and getattr(arguments, option):
                reason = "prints the state once" if option == "serve" else "writes no files"
                raise UsageError(f"--{mode} {reason}. Run meta-report with --{option} as a separate command.")
    if arguments.port is not None and not arguments.serve:
        raise UsageError("--port is for the live dashboard. Add --serve, or leave it out.")
    if len(dict(arguments.name)) < len(arguments.name):
        raise UsageError("--name gives one label two names. Keep one of them.")


def _status(arguments: argparse.Namespace) -> None:
    print_table(status_text(read_model(arguments.paths, dict(arguments.name))))


def _serve(arguments: argparse.Namespace) -> None:
    if not 0 <= (port := arguments.port or 0) <= 65535:
        raise UsageError(f"--port {port}: a port is a number from 1 to 65535.")
    with LiveServer(arguments.paths, port, dict(arguments.name)) as server, suppress(KeyboardInterrupt):
        log.info("The dashboard is at %s (Ctrl-C stops it)", server.url)
        server.serve_forever()


def _write(arguments: argparse.Namespace) -> None:
    arguments.out = arguments.out or DEFAULT_OUT
    _check_targets(arguments)
    report = build_report(read_model(arguments.paths, dict(arguments.name)))
    for omission in report.omissions:
        log.warning("%s: %s", omission.path, omission.reason)
    if arguments.figures:  # These come first, as one of their files may be refused.
        from meta_exp.report.paper_figures import write_figures  # Matplotlib is slow to import

        with _writing(arguments.figures):
            n_charts = write_figures(report, arguments.figures)
        log.info("Wrote %s (%s, as PDF and SVG)", arguments.figures, count(n_charts, "chart"))
    for target, text in [
        (arguments.out, report.html()),
        (arguments.markdown, report.export("md")),
        (arguments.latex, report.export("tex")),
    ]:
        if target:
            with _writing(target):
                write_text_output(target, text)
            log.info("Wrote %s (%s)", target, count(len(report.model.runs), "run"))


def _check_targets(arguments: argparse.Namespace) -> None:
    for option, suffixes in SUFFIXES.items():
        target = getattr(arguments, option)
        if target and (target.is_dir() or target.suffix.lower() not in suffixes):
            raise UsageError(f"--{option} {target}: name a file that ends in {suffixes[0]}.")
        if target:
            with _writing(target):
                require_replaceable(target)
    if arguments.figures and arguments.figures.is_file():
        raise UsageError(f"--figures {arguments.figures} is a file. Name a folder.")


@contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"{target} can't be written ({error.strerror}). Name another place.") from error


if __name__ == "__main__":
    main()
