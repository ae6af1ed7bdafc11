"""The errors that the commands report in a line or two, without a traceback."""

# How two messages begin. A sweep reads them to decide whether to try a trial again.
DIVERGED = "Diverged"
BUSY = "Another process"

OUT_OF_MEMORY = "Out of memory. Lower chunk_size (the tasks held at once) or train_n_query, or set recompute=true."


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix."""


class DivergedError(RuntimeError):
    """The training loss or its gradient stopped being finite."""


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    return type(error).__name__.endswith("MemoryError") or "can't allocate memory" in str(error)


def require_choice(name: str, value: object, *allowed: object) -> None:
    """For a constructor that is called from Python, where no config has checked its annotations."""
    if value not in allowed:
        raise UsageError(f"{name}={value!r}: must be {' or '.join(map(repr, allowed))}.")
