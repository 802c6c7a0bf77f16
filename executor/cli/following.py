"""Copying a job's logs to stdout as they grow."""

from collections.abc import Callable
from pathlib import Path

from executor.cli.output import print_bytes
from executor.cli.waiting import BackOff
from executor.config.home import Home
from executor.model.outcome import AttemptRecord, JobRecord
from executor.queue.protocol import Queue

CHUNK = 2**20


def copy_log(path: Path, offset: int = 0, show: Callable[[bytes], None] = print_bytes) -> int:
    """Print what the log holds beyond the offset, and return the new offset."""
    try:
        log = path.open("rb")
    except FileNotFoundError:  # An attempt is claimed before it writes, and some never write.
        return offset
    with log:
        # Stopping at the present end keeps a busy writer from holding the caller here.
        end = log.seek(0, 2)
        log.seek(offset)
        while offset < end and (chunk := log.read(min(CHUNK, end - offset))):
            show(chunk)
            offset += len(chunk)
    return offset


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
        home: Home,
        job_id: int,
        attempt: int,
        show: Callable[[bytes], None] = print_bytes,
    ) -> None:
        self._show = show
        self._queue, self._home, self._job_id = queue, home, job_id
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
        before = self._offset
        self._offset = copy_log(self._home.log(self._job_id, self._attempt), before, self._show)
        if self._offset > before:
            self._back_off.reset()
        if attempt.finished_at is None:
            return None
        self._attempt, self._offset = self._attempt + 1, 0
        return attempt
