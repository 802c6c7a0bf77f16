"""Following an attempt's descendants while it runs: who they are and what they use."""

import os
import resource
from collections.abc import Callable, Container
from contextlib import suppress

import psutil

from executor.model.evidence import Usage
from executor.process import family
from executor.process.clock import now
from executor.process.identity import ProcessId

FIRST_SAMPLE, SAMPLE_INTERVAL = 0.2, 1.0


class Tracker:
    def __init__(self, on_change: Callable[[list[ProcessId]], None]) -> None:
        self._on_change = on_change
        self._known: list[ProcessId] = []
        self._peak_memory = 0
        self._due = now() + FIRST_SAMPLE

    def usage(self) -> Usage:
        """Complete once all are reaped, since the kernel then adds up their time for us."""
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        # A child's own peak starts at ours, so it tells something only where it is higher.
        ours = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        largest = reaped.ru_maxrss * 1024 if reaped.ru_maxrss > ours else 0
        return Usage(
            peak_memory=max(self._peak_memory, largest) or None,
            cpu_seconds=round(reaped.ru_utime + reaped.ru_stime, 3),
        )

    def descriptors(self) -> tuple[()]:
        return ()

    def due(self) -> float:
        return self._due

    def attend(self, ready: Container[int]) -> None:
        if now() < self._due:
            return
        pids = family.with_descendants(family.children(os.getpid()))
        self._peak_memory = max(self._peak_memory, sum(map(_resident_bytes, pids)))
        found = [process for process in map(ProcessId.of, pids) if process]
        if not set(found) <= set(self._known):
            self._known = found
            self._on_change(found)
        self._due = now() + SAMPLE_INTERVAL


def _resident_bytes(pid: int) -> int:
    with suppress(psutil.Error):
        return psutil.Process(pid).memory_info().rss
    return 0
