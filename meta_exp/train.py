"""meta-train: meta-train, select on meta-validation, and meta-test. `-m` sweeps."""

import logging
import os
import sys
import traceback
from pathlib import Path

from meta_exp.base.errors import UsageError, is_disk_full
from meta_exp.base.logs import ignoring_closed_pipe, start_command
from meta_exp.commands.usage import answer_at_once

log = logging.getLogger("meta_exp.train")  # Under `python -m`, `__name__` is another.


def main() -> None:
    start_command()
    answer_at_once()
    # These import Hydra, which --help and --version needn't wait for.
    from meta_exp.commands.launch import launch
    from meta_exp.commands.show import flags_given, show
    from meta_exp.config.hydra_internals import command_line_parser

    parser = command_line_parser()
    parser.add_argument("--explain", metavar="KEY", help="Show a key's meaning, its value, and each file that set it")
    parser.add_argument("--dry-run", action="store_true", help="Check and list what would be trained")
    arguments = parser.parse_intermixed_args()
    sys.path.append(str(Path.cwd()))  # so that a `_target_` can name the user's own file
    try:
        if flags_given(arguments):
            with ignoring_closed_pipe(sys.stdout):
                show(arguments, parser)
            sys.exit(0)
        sys.exit(launch(arguments))
    except (UsageError, NotADirectoryError, PermissionError) as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            log.error("%s", traceback.format_exc())
        log.error("error: %s", error)
        sys.exit(2)
    except OSError as error:
        if not is_disk_full(error):
            raise
        advice = "Free some space. A run or sweep that had started continues with resume=FOLDER."
        log.error("error: The disk is full (%s). What was saved before is intact. %s", error.strerror, advice)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
