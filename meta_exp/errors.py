"""The errors that the commands report in a line or two, without a traceback."""


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix."""


class DivergedError(RuntimeError):
    """The training loss or its gradient stopped being finite."""
