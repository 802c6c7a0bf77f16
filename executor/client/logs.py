"""Reading a job's logs, as they stand or as they grow. Each attempt has a log of its own."""

from collections.abc import Iterator
from itertools import islice

from executor.client.waiting import BackOff
from executor.model.errors import InputError
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.protocol import Queue

MOST_PARTS_AT_ONCE = 16  # A busy writer must not keep a follower from looking at the job.

Event = bytes | AttemptRecord | JobRecord


def find_attempt(record: JobRecord, number: int | None, argument: str) -> AttemptRecord | None:
    """Returns the attempt with this number, or else the latest. An error names `argument`."""
    found = [attempt for attempt in record.attempts if number in (None, attempt.number)]
    if number is not None and not found:
        had = len(record.attempts)
        raise InputError(f"{argument}: job {record.id} has no attempt {number}; it has had {had}")
    return found[-1] if found else None


def log_parts(queue: Queue, job_id: int, attempt: int, offset: int = 0) -> Iterator[bytes]:
    """Yields an attempt's log from `offset` to its present end."""
    while part := queue.read_log(job_id, attempt, offset):
        offset += len(part)
        yield part


def follow_job(queue: Queue, record: JobRecord, only: int | None = None) -> Iterator[Event]:
    """Yields what happens to a job until it ends, or until the attempt numbered `only` does.

    An event is a part of a log, an attempt that has ended and whose log is now whole, or the job
    as it stands. The job comes at each poll, and once more when it has ended.
    """
    number, offset, back_off = only or _current_attempt(record), 0, BackOff()
    while True:
        # The record is read first: a log is whole by the time that its attempt is reported.
        record = queue.get(record.id)
        if attempt := next((each for each in record.attempts if each.number == number), None):
            parts = log_parts(queue, record.id, number, offset)
            for part in parts if attempt.finished_at else islice(parts, MOST_PARTS_AT_ONCE):
                offset, back_off = offset + len(part), BackOff()
                yield part
        if attempt and attempt.finished_at is not None:
            yield attempt
            if only:
                return
            number, offset = number + 1, 0
        else:
            yield record
            if record.state.ended:
                return
            back_off.sleep()


def _current_attempt(record: JobRecord) -> int:
    """Returns the number of the running attempt, a queued job's next, or an ended job's last."""
    if not record.attempts:
        return 1
    latest = record.attempts[-1]
    is_between_attempts = latest.finished_at is not None and not record.state.ended
    return latest.number + 1 if is_between_attempts else latest.number
