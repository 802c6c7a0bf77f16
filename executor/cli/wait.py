"""Waiting for jobs to end.

Letting a command that waits sit out a restart of its server.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from executor.cli.app import EXIT_FAILED, EXIT_TIMEOUT
from executor.cli.describe import job_ending
from executor.cli.output import say
from executor.model.errors import some_of
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.queue.protocol import Queue, QueueError

FIRST_PAUSE = 0.005
LONGEST_PAUSE = 0.2
POLLED_AT_ONCE = 500
MOST_EXPLAINED = 20


class BackOff:
    """Quick to see a short job end, and cheap beside a long one."""

    def __init__(self) -> None:
        self._pause = FIRST_PAUSE

    def reset(self) -> None:
        self._pause = FIRST_PAUSE

    def sleep(self, at_most: float = LONGEST_PAUSE) -> None:
        time.sleep(min(self._pause, at_most))
        self._pause = min(self._pause * 1.25, LONGEST_PAUSE)


def await_jobs(queue: Queue, job_ids: Sequence[int], timeout: float | None = None) -> int:
    """Wait until all have ended, say what went wrong, and return the exit code."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    states, back_off = queue.states(job_ids), BackOff()
    pending = _unfinished(states)
    while pending and (left := deadline - time.monotonic()) > 0:
        back_off.sleep(left)
        # While one of a few is unfinished, the rest of a large batch need not be read.
        if not _unfinished(queue.states(pending[:POLLED_AT_ONCE])):
            states |= queue.states(pending)
            pending = _unfinished(states)
    if pending:
        states |= queue.states(pending)
    return _verdict(queue, states)


def _unfinished(states: dict[int, JobState]) -> list[int]:
    """Newest first, since those tend to end last."""
    return sorted((job_id for job_id, state in states.items() if not state.ended), reverse=True)


def _verdict(queue: Queue, states: dict[int, JobState]) -> int:
    ended = {job_id: state for job_id, state in states.items() if state.ended}
    failed = [job_id for job_id, state in ended.items() if state is not JobState.SUCCEEDED]
    for job_id in failed[:MOST_EXPLAINED]:
        say(job_ending(queue.get(job_id)))
    if len(failed) > MOST_EXPLAINED:
        say(f"{len(failed) - MOST_EXPLAINED} more did not succeed.")
    if pending := _unfinished(states):
        say(f"Timed out. Still unfinished: {some_of([str(each) for each in reversed(pending)])}")
        return EXIT_TIMEOUT
    return EXIT_FAILED if failed else 0


def follows_of(record: JobRecord) -> list[int]:
    """Whoever waits for a job with `until` means the pull request's way there too."""
    return [] if record.job.traits.follows else record.children


LONGEST_OUTAGE = 60.0
PAUSE = 0.5
READS = ("get", "states", "read_log")


def patient(queue: Queue, timeout: float | None = None) -> Queue:
    """The same queue, with reads that are tried again. `timeout` is the command's own."""
    return cast(Queue, _Patient(queue, math.inf if timeout is None else time.monotonic() + timeout))


class _Patient:
    def __init__(self, queue: Queue, deadline: float) -> None:
        self._queue, self._deadline = queue, deadline

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._queue, name)
        return partial(self._insist, method) if name in READS else method

    def _insist(self, read: Callable[..., object], *args: object) -> object:
        give_up, told = min(self._deadline, time.monotonic() + LONGEST_OUTAGE), False
        while True:
            try:
                return read(*args)
            except QueueError as error:
                if time.monotonic() >= give_up:
                    raise
                if not told:
                    say(f"{str(error).rstrip('.')}. Still trying.")
                told = True
                time.sleep(PAUSE)
