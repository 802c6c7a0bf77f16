"""This module reads a worker's result file. That is the worker's word, and never evidence."""

import os
import stat
from typing import TypeVar

import msgspec

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind

T = TypeVar("T")

MAX_RESULT = 256 * 2**10


def read_result(attempt: Attempt, shape: type[T]) -> T:
    """Reads the result file as JSON of this shape, or raises `invalid_result`."""
    try:
        return msgspec.json.decode(_read_plain_file(attempt).decode("utf-8-sig"), type=shape)
    except FileNotFoundError:
        cause = "was not written"
    except (OSError, ValueError, RecursionError) as error:
        cause = f"is not valid: {error}"
    raise AttemptError(ErrorKind.INVALID_RESULT, f"The file $EXECUTOR_RESULT_FILE {cause}.")


def _read_plain_file(attempt: Attempt) -> bytes:
    """Reads a regular file only.

    A link could lead to what the worker may not read; a pipe could hang.
    """
    with open(
        os.open(attempt.scratch.result, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb"
    ) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_RESULT:
            raise ValueError(f"it must be a regular file of at most {MAX_RESULT // 2**10} KiB")
        return file.read()
