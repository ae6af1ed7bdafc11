"""`meta-train --help` and `--version`. They read only the names and comments of files, so that they need no Hydra."""

import re
import shutil
import sys
import textwrap
from argparse import ArgumentParser
from importlib import metadata
from itertools import takewhile
from pathlib import Path

from meta_exp.base.logs import ignoring_closed_pipe
from meta_exp.base.names import printable
from meta_exp.config import CONF

HEADER = """\
meta-train: meta-train a few-shot method, select on meta-validation, and meta-test.

  meta-train dataset=omniglot algorithm=fomaml shots=5shot    one run
  meta-train -m algorithm.inner_lr=0.1,0.4 seed=0,1,2         a sweep
  meta-train algorithm=protonet pretrain=cifar_fs_best        train an experiment first, and start from it
  meta-train resume=FOLDER                                    continue a run or a sweep
  meta-train resume=auto hydra.run.dir=FOLDER ...             start a run, or continue it if it has started
  meta-train repeat=FOLDER seed=1                             a new run with a stored run's config
  meta-train stage=test checkpoint=FOLDER                     meta-test its best checkpoint

  --dry-run            show what the command would train, and train nothing
  --explain KEY        show a key's meaning, its value, and the files that set it
  --cfg job --resolve  show the whole config
  --config-dir FOLDER  add config files of your own
  --hydra-help         list Hydra's other flags, such as the one for tab completion
  --version"""
NOT_CHOSEN = ("recipe", "search", "rl", "learner_recipe", "hydra", "experiment")  # as groups in a list of options


def answer_at_once() -> None:
    """Exit after answering, if the command line has one of the two flags."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    for flags in (["--config-dir", "-cd"], ["--cfg", "-c"]):  # -c would otherwise be taken for -cd.
        parser.add_argument(*flags)
    given, _ = parser.parse_known_args()
    if given.help or given.version:
        with ignoring_closed_pipe(sys.stdout):
            print(usage(given.config_dir) if given.help else f"meta_exp {metadata.version('meta-exp')}")
        sys.exit(0)


def usage(config_dir: str | None) -> str:
    width, files = min(shutil.get_terminal_size((120, 0)).columns, 120), dict[str, dict[str, Path]]()
    for folder in (CONF, *[Path(config_dir or "")] * bool(config_dir)):
        for file in folder.glob("*/*.yaml"):
            files.setdefault(file.parent.name, {})[file.stem] = file
    groups = {group: ", ".join(sorted(files[group])) for group in sorted(files) if group not in NOT_CHOSEN}
    experiments = {name: _purpose(file) for name, file in sorted(files["experiment"].items())}
    lists = (
        "Groups (group=option)",
        _columns(groups, width),
        "Experiments (experiment=NAME)",
        _columns(experiments, width),
    )
    return printable("\n\n".join([HEADER, *lists]))


def _purpose(file: Path) -> str:
    """The first sentence of the comment at the top of an experiment's file."""
    comments = takewhile(lambda line: line.startswith("#"), file.read_text("utf-8", "replace").splitlines())
    text = " ".join(line.lstrip("# ") for line in comments if "@package" not in line)
    return re.split(r"(?<=\.)(?<!et al\.) ", text, maxsplit=1)[0]


def _columns(rows: dict[str, str], width: int) -> str:
    indent = max(map(len, rows)) + 4
    wrapper = textwrap.TextWrapper(max(width, indent + 40), subsequent_indent=" " * indent)
    return "\n".join(wrapper.fill(f"  {name:{indent - 2}}{text}") for name, text in rows.items())
