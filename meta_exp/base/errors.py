"""The errors that the commands report in a line or two, without a traceback."""

import errno

OUT_OF_MEMORY = "Out of memory. Lower chunk_size (the tasks held at once) or train_n_query, or set recompute=true."
MEMORY_MESSAGES = (
    "can't allocate memory",  # a CPU under Linux or macOS
    "not enough memory",  # a CPU under Windows
    "out of memory",  # CUDA and Apple's GPUs
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN
    "std::bad_alloc",
)


class UsageError(ValueError):
    """Bad input, such as a file, a label or a config value. The message names the cause and the fix.

    Examples:
        >>> try:
        ...     MLP((1,), 1, activation="gelu")
        ... except meta_exp.UsageError as error:
        ...     print(error)
        activation='gelu': must be 'relu' or 'tanh'.
    """


class DivergedError(RuntimeError):
    """The training loss or its gradient stopped being finite."""


def is_out_of_memory(error: BaseException) -> bool:
    """Most of torch's back ends raise a plain RuntimeError, which only its text tells from others."""
    return type(error).__name__.endswith("MemoryError") or any(text in str(error) for text in MEMORY_MESSAGES)


def is_disk_full(error: BaseException) -> bool:
    """A quota, or a limit on the size of files, counts too."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_choice(name: str, value: object, *allowed: object) -> None:
    """For a constructor that is called from Python, where no config has checked its annotations."""
    if value not in allowed:
        raise UsageError(f"{name}={value!r}: must be {' or '.join(map(repr, allowed))}.")
