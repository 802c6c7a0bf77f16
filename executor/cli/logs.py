"""Copying a job's logs to stdout as they grow."""

from collections.abc import Callable, Iterator
from itertools import islice

from executor.cli.output import print_bytes
from executor.cli.wait import BackOff, patient
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.protocol import Queue

MOST_PARTS_AT_ONCE = 16  # A busy writer must not keep a follower from looking at the job.


def log_parts(queue: Queue, job_id: int, attempt: int, offset: int = 0) -> Iterator[bytes]:
    while part := queue.read_log(job_id, attempt, offset):
        offset += len(part)
        yield part


def current_attempt(record: JobRecord) -> int:
    """The attempt that runs, or the next one of a queued job, or the last one of an ended job."""
    if not record.attempts:
        return 1
    latest = record.attempts[-1]
    return latest.number + (latest.finished_at is not None and not record.state.ended)


class Follower:
    def __init__(
        self,
        queue: Queue,
        job_id: int,
        attempt: int,
        show: Callable[[bytes], None] = print_bytes,
    ) -> None:
        self._show = show
        self._queue, self._job_id = patient(queue), job_id
        self._attempt, self._offset = attempt, 0
        self._back_off = BackOff()

    def follow(
        self,
        on_poll: Callable[[JobRecord], None] = lambda record: None,
        on_attempt_end: Callable[[AttemptRecord], None] = lambda attempt: None,
        last_attempt: int | None = None,
    ) -> JobRecord:
        """Print one attempt's log after another, until the job or `last_attempt` has ended."""
        while True:
            # The record is read first: a log is whole by the time that its attempt is reported.
            record = self._queue.get(self._job_id)
            if finished := self._print_news(record):
                on_attempt_end(finished)
                if finished.number == last_attempt:
                    return record
            elif record.state.ended:
                return record
            else:
                on_poll(record)
                self._back_off.sleep()

    def _print_news(self, record: JobRecord) -> AttemptRecord | None:
        """Return the attempt whose log this completes, if any."""
        attempt = next((each for each in record.attempts if each.number == self._attempt), None)
        if attempt is None:
            return None
        parts = log_parts(self._queue, self._job_id, self._attempt, self._offset)
        for part in parts if attempt.finished_at else islice(parts, MOST_PARTS_AT_ONCE):
            self._offset += len(part)
            self._back_off.reset()
            self._show(part)
        if attempt.finished_at is None:
            return None
        self._attempt, self._offset = self._attempt + 1, 0
        return attempt
