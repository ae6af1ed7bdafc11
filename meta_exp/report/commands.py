"""The command that makes a run again."""

import re
import shlex

from meta_exp.evaluation.selection import Run

REPLACED = re.compile(r"\+*(hydra\.run\.dir|steps)=")


def rerun_command(run: Run) -> str:
    """The stored command, without the folder that the run has taken, and with the `steps` of its config.

    The two differ in `steps` after `resume=RUN steps=N`. The result is empty if no command is stored.
    """
    try:
        words = shlex.split(run.results.command)
    except ValueError:  # its quotes don't pair up, so somebody has edited it
        return run.results.command
    if not words:
        return ""
    trains = run.config.get("stage") != "test" and "steps" in run.config
    steps = [f"steps={run.config['steps']}"] if trains else []
    return shlex.join([*(word for word in words if not REPLACED.match(word)), *steps])
