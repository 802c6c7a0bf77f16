"""Letting a command that waits sit out a restart of its server."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from executor.cli.output import say
from executor.queue.protocol import Queue, QueueError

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
