"""These routes show a browser one job."""

from typing import NamedTuple

import msgspec
from fastapi import HTTPException, Response

from executor.config.home import Home
from executor.model.advice import next_command
from executor.model.outcome import AttemptRecord
from executor.queue.http.messages import Count
from executor.queue.store import logs
from executor.queue.store.operator import RETRIABLE
from executor.queue.store.store import Store
from executor.server.access import READERS
from executor.server.dashboard.rendering import show
from executor.server.routing import Call, route

LOG_BYTES = 64 * 2**10


class Excerpt(NamedTuple):
    """Holds as much of a log as one page shows. The offsets and the size are in bytes."""

    text: str
    start: int
    end: int
    size: int


class JobPart(msgspec.Struct):
    id: int
    attempt: Count | None = None
    until: Count | None = None  # The log's offset. None follows its end.


@route("GET /jobs/{id}", READERS)
def job(call: Call, query: JobPart) -> Response:
    record = call.store.get(query.id)
    attempts = {attempt.number: attempt for attempt in record.attempts}
    attempt = attempts.get(query.attempt or max(attempts, default=0))
    if query.attempt and not attempt:
        raise HTTPException(404, f"job {record.id} has no attempt {query.attempt}")
    home = Home(call.services.settings.home)
    return show(
        call,
        "job.html",
        record=record,
        attempt=attempt,
        log=attempt and _excerpt(call.store, home, attempt, query.until),
        diff=call.store.diff(record.id),
        next_command=next_command(record),
        is_retriable=record.state in RETRIABLE,
    )


def _excerpt(store: Store, home: Home, attempt: AttemptRecord, until: int | None) -> Excerpt:
    """Returns the part of a log that ends at the offset `until`, or else at its end."""
    size = store.read(logs.size_of, home, attempt.job_id, attempt.number)
    end = size if until is None else min(until, size)
    start = max(0, end - LOG_BYTES)
    data = store.read_log(attempt.job_id, attempt.number, start)[: end - start]
    # Begin at a whole line, so as to split neither a character nor an escape code.
    torn = data.find(b"\n", 0, LOG_BYTES // 2) + 1 if start else 0
    return Excerpt(data[torn:].decode(errors="replace"), start + torn, end, size)
