"""This module lets a job wait for a forge without a slot, and remember what it saw."""

import time

from executor.attempt.attempt import Attempt
from executor.model.ending import Asleep
from executor.model.outcome import FollowMemory
from executor.model.records import replace
from executor.process.clock import booted_at

LONGEST_SLEEP = 300.0


def recall(attempt: Attempt) -> FollowMemory:
    """Returns the memory with which the job last went to sleep."""
    previous = attempt.claim.previous
    memory = (previous and previous.outcome and previous.outcome.memory) or FollowMemory()
    return memory.on_clock(attempt.claim.boot_id, booted_at())


def sleep_on(attempt: Attempt, on: str, memory: FollowMemory, since: float | None = None) -> Asleep:
    """Sleeps for longer the longer nothing has happened. The end of a child cuts it short."""
    idle = time.time() - (since or memory.since)
    return Asleep(max(attempt.repo.follow_interval, min(idle / 4, LONGEST_SLEEP)), on, memory, [])


def await_turn(base: str, memory: FollowMemory) -> Asleep:
    """Joins a base's merge train. The job has the turn when it wakes, until it sleeps without."""
    return Asleep(0.0, f"its turn to merge into {base}", replace(memory, train=base), [])
