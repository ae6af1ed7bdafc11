"""The errors that the commands report in a line or two, without a traceback."""

# How two messages begin. A sweep reads them to decide whether to try a trial again.
DIVERGED = "Diverged"
BUSY = "Another process"


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix."""


class DivergedError(RuntimeError):
    """The training loss or its gradient stopped being finite."""
