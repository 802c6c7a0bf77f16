"""Waiting for jobs to end, by polling the queue, and sitting out a restart of its server."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from executor.model.errors import some_of
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.queue.protocol import Queue, QueueError, QueueRefused

FIRST_PAUSE = 0.005
LONGEST_PAUSE = 0.2
POLLED_AT_ONCE = 500
LONGEST_OUTAGE = 60.0
OUTAGE_PAUSE = 0.5


class WaitTimeout(TimeoutError):
    """The time to wait ran out. The jobs go on, and `unfinished` has their ids."""

    def __init__(self, unfinished: list[int]) -> None:
        super().__init__(unfinished)
        self.unfinished = unfinished

    def __str__(self) -> str:
        return f"Timed out. Still unfinished: {some_of(list(map(str, self.unfinished)))}"


class BackOff:
    """Lengthens its pauses, so that a short job is seen to end soon and a long one costs little."""

    def __init__(self) -> None:
        self._pause = FIRST_PAUSE

    def sleep(self, at_most: float = LONGEST_PAUSE) -> None:
        time.sleep(min(self._pause, at_most))
        self._pause = min(self._pause * 1.25, LONGEST_PAUSE)


class RetriedReads:
    """Wraps a queue, and repeats a call that fails for up to a minute, or until the deadline.

    Use it only to read: a write that failed may still have had its effect.
    """

    def __init__(
        self, queue: Queue, on_outage: Callable[[QueueError], None] | None, deadline: float
    ) -> None:
        self._queue, self._on_outage, self._deadline = queue, on_outage, deadline

    def __getattr__(self, name: str) -> Any:
        return partial(self._retry, getattr(self._queue, name))

    def _retry(self, read: Callable[..., object], *args: object, **named: object) -> object:
        give_up, tell = min(self._deadline, time.monotonic() + LONGEST_OUTAGE), self._on_outage
        while True:
            try:
                return read(*args, **named)
            except QueueError as error:
                if isinstance(error, QueueRefused) or time.monotonic() >= give_up:
                    raise
                if tell:
                    tell(error)
                    tell = None
                time.sleep(OUTAGE_PAUSE)


def deadline_in(timeout: float | None) -> float:
    """Returns the monotonic time at which a timeout that starts now runs out."""
    return math.inf if timeout is None else time.monotonic() + timeout


def await_ends(queue: Queue, job_ids: Sequence[int], deadline: float) -> dict[int, JobState]:
    """Returns the jobs' states once all have ended or the deadline has passed."""
    states, back_off = queue.states(job_ids), BackOff()
    pending = unfinished(states)
    while pending and (left := deadline - time.monotonic()) > 0:
        back_off.sleep(left)
        # The newest tend to end last. While one of them runs, the rest need not be read.
        if not unfinished(queue.states(pending[-POLLED_AT_ONCE:])):
            states |= queue.states(pending)
            pending = unfinished(states)
    if pending:
        states |= queue.states(pending)
    return states


def await_batch(queue: Queue, name: str, deadline: float) -> list[int]:
    """Waits for a batch's jobs and the follow-ups that they queue, and returns any unfinished."""
    while (pending := unfinished(queue.batch_states(name))) and time.monotonic() < deadline:
        await_ends(queue, pending, deadline)
    return pending


def unfinished(states: dict[int, JobState]) -> list[int]:
    """Returns the ids of the jobs that are queued or running, oldest first."""
    return sorted(job_id for job_id, state in states.items() if not state.ended)


def follow_of(record: JobRecord) -> int | None:
    """Returns the id of the `follow` job that takes this job's pull request as far as `until`."""
    return record.children[-1] if record.children and not record.job.traits.follows else None


def with_dependencies(queue: Queue, record: JobRecord) -> list[int]:
    """Returns the job's id, and those of all the unfinished jobs that must succeed before it."""
    found, unvisited = {record.id}, set(record.job.after)
    while unvisited:
        other = queue.get(unvisited.pop())
        if not other.state.ended:
            found.add(other.id)
            unvisited |= set(other.job.after) - found
    return sorted(found)
