"""meta-train: meta-train, select on meta-validation, and meta-test. `-m` sweeps."""

import os
import sys
import traceback
from pathlib import Path

from hydra._internal.utils import get_args_parser

from meta_exp.base.errors import UsageError, is_disk_full
from meta_exp.base.logs import ignoring_closed_pipe, log_to_terminal
from meta_exp.commands.launch import launch
from meta_exp.commands.show import flags_given, show


def main() -> None:
    log_to_terminal()
    parser = get_args_parser()
    parser.add_argument("--explain", metavar="KEY", help="Show a key's meaning, its value, and each file that set it")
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
            traceback.print_exc()
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        if not is_disk_full(error):
            raise
        advice = "Free some space. A run or sweep that had started continues with resume=FOLDER."
        print(f"error: The disk is full ({error.strerror}). What was saved before is intact. {advice}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
