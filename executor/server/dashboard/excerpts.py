"""As much of a log as one page holds."""

from contextlib import suppress
from typing import NamedTuple

from executor.config.home import Home
from executor.model.outcome import AttemptRecord
from executor.queue.store import Store

LOG_BYTES = 64 * 2**10


class Excerpt(NamedTuple):
    text: str
    start: int
    end: int
    size: int


def of_log(store: Store, home: Home, attempt: AttemptRecord, until: int | None) -> Excerpt:
    size = _log_size(store, home, attempt)
    end = size if until is None else min(until, size)
    start = max(0, end - LOG_BYTES)
    data = store.read_log(attempt.job_id, attempt.number, start)[: end - start]
    # Begin at a whole line, so as to split neither a character nor an escape code.
    torn = data.find(b"\n", 0, LOG_BYTES // 2) + 1 if start else 0
    return Excerpt(data[torn:].decode(errors="replace"), start + torn, end, size)


def _log_size(store: Store, home: Home, attempt: AttemptRecord) -> int:
    with store.transaction(write=False) as tx:
        query = "SELECT log_size FROM attempts WHERE job_id = ? AND number = ?"
        sent: int = sum(size for (size,) in tx.rows(query, attempt.job_id, attempt.number))
    with suppress(FileNotFoundError):
        return sent or home.log(attempt.job_id, attempt.number).stat().st_size
    return 0
