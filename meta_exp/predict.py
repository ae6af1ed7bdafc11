"""meta-predict: adapt a model to a few labelled images, texts, rows or arrays, and answer new ones."""

import argparse
import sys
from pathlib import Path

from meta_exp.base.errors import UsageError
from meta_exp.base.logs import ignoring_closed_pipe, log, start_command
from meta_exp.inference.options import Options, parse_options


def main() -> None:
    start_command()
    parser = argparse.ArgumentParser(
        prog="meta-predict",
        usage="%(prog)s (checkpoint=RUN | encoder=NAME) support=PATH query=PATH [out=FILE.csv] [KEY=VALUE ...]",
        description=__doc__,
        epilog="keys:\n" + "\n".join(f"  {key:17}{field.description}" for key, field in Options.model_fields.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("words", nargs="+", metavar="KEY=VALUE", help=argparse.SUPPRESS)
    with ignoring_closed_pipe(sys.stdout):
        words = parser.parse_args().words

    sys.path.append(str(Path.cwd()))  # so that a trusted checkpoint can name the user's own file
    try:
        options = parse_options(words)
        from meta_exp.inference.job import predict  # importing torch takes seconds

        predict(options)
    except (UsageError, OSError) as error:
        log.error("error: %s", error)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
