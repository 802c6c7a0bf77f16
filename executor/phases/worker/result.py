"""This module reads a worker's result file. That is the worker's word, and never evidence."""

import os
import stat
from typing import TypeVar

import msgspec

from executor.attempt.attempt import Attempt
from executor.model.encoding import storable
from executor.model.errors import AttemptError, ErrorKind, bounded
from executor.model.outcome import Account, Status

T = TypeVar("T")

MAX_RESULT = 256 * 2**10
LONGEST_WORDS = 8000


class Stated(msgspec.Struct):
    """Holds the fields that any worker may write. A job type may read others beside them."""

    status: str | None = None
    summary: str | None = None
    question: str | None = None


def read_account(attempt: Attempt, last_message: str) -> Account | None:
    """Returns the worker's account, redacted. Its last message stands in for a summary.

    Raises `invalid_result` for a file that is there and cannot be understood.
    """
    try:
        is_written = os.lstat(attempt.scratch.result).st_size > 0
    except OSError:
        is_written = False
    if not (is_written or last_message):
        return None
    stated = read_result(attempt, Stated) if is_written else Stated()
    summary = as_quoted(attempt, stated.summary or "") or as_quoted(attempt, last_message)
    question = as_quoted(attempt, stated.question or "")
    word = (stated.status or "").strip().lower() or (question and Status.BLOCKED)
    if word and word not in list(Status):
        cause = f"its status must be done, partial or blocked, not {word[:40]!r}"
        raise _invalid(f"is not valid: {cause}")
    if word == Status.BLOCKED:
        question = question or summary or "It is blocked, and does not say by what."
    if not (word or summary):
        return None
    account = Account(
        status=Status(word) if word else None, summary=summary, question=question or None
    )
    if not is_written and account.waits_for_an_answer:
        return Account(status=Status.BLOCKED, summary=summary, question=summary)
    return account


def as_quoted(attempt: Attempt, words: str) -> str:
    """Makes an agent's words fit to store. They are redacted before the cut can split a secret."""
    return bounded(attempt.secrets.redact(storable(words.replace("\0", ""))).strip(), LONGEST_WORDS)


def read_result(attempt: Attempt, shape: type[T]) -> T:
    """Reads the result file as JSON of this shape, or raises `invalid_result`."""
    try:
        return msgspec.json.decode(_read_plain_file(attempt).decode("utf-8-sig"), type=shape)
    except FileNotFoundError:
        cause = "was not written"
    except (OSError, ValueError, RecursionError) as error:
        cause = f"is not valid: {error}"
    raise _invalid(cause)


def _invalid(cause: str) -> AttemptError:
    return AttemptError(ErrorKind.INVALID_RESULT, f"The file $EXECUTOR_RESULT_FILE {cause}.")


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
