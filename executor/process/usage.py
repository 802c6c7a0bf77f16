"""This module follows an attempt's descendants while it runs: who they are and what they use.

The attempt records both as it goes, so that they are known even if it is killed.
"""

import os
import resource
from collections.abc import Callable, Container

from executor.model.evidence import Usage
from executor.process.clock import now
from executor.process.scope import Watcher
from executor.process.tree import (
    CPU_TICKS,
    RESIDENT_PAGES,
    ProcessId,
    children,
    stat_fields,
    with_descendants,
)

FIRST_SAMPLE, SAMPLE_INTERVAL = 0.2, 1.0
NOTABLE_GROWTH = 1.1
TICKS_A_SECOND, PAGE_SIZE = os.sysconf("SC_CLK_TCK"), resource.getpagesize()


class Tracker(Watcher):
    """Samples the descendants each second, as a watcher of the attempt's scope.

    It calls `on_change` with all of them when one is new, or when their usage has grown notably.
    """

    def __init__(self, on_change: Callable[[list[ProcessId]], None]) -> None:
        self._on_change = on_change
        self._known: list[ProcessId] = []
        self._peak_memory, self._cpu_seconds = 0, 0.0
        self._reported = Usage()
        self._due = now() + FIRST_SAMPLE

    def usage(self) -> Usage:
        """Returns the peak memory and the CPU time so far.

        It is complete once all descendants are reaped, since the kernel then adds up their time.
        """
        reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
        # A child's own peak starts at ours, so it tells something only where it is higher.
        ours = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        largest = reaped.ru_maxrss * 1024 if reaped.ru_maxrss > ours else 0
        return Usage(
            peak_memory=max(self._peak_memory, largest) or None,
            cpu_seconds=round(max(self._cpu_seconds, _reaped_seconds()), 3),
        )

    def due(self) -> float:
        return self._due

    def attend(self, ready: Container[int]) -> None:
        if now() < self._due:
            return
        pids = with_descendants(children(os.getpid()))
        self._sample(pids)
        found = [process for process in map(ProcessId.of, pids) if process]
        if not set(found) <= set(self._known) or self._has_grown():
            self._known, self._reported = found, self.usage()
            self._on_change(found)
        self._due = now() + SAMPLE_INTERVAL

    def _sample(self, pids: list[int]) -> None:
        """Adds up what the processes use now.

        Parents come first, so a child that is reaped meanwhile is missed, not counted twice.
        """
        memory, seconds = 0, _reaped_seconds()
        for fields in filter(None, map(stat_fields, pids)):
            seconds += sum(map(int, fields[CPU_TICKS])) / TICKS_A_SECOND
            memory += int(fields[RESIDENT_PAGES]) * PAGE_SIZE
        self._peak_memory = max(self._peak_memory, memory)
        self._cpu_seconds = max(self._cpu_seconds, seconds)

    def _has_grown(self) -> bool:
        """Says whether to report usage again. A killed attempt keeps its last report."""
        return (
            self._peak_memory > (self._reported.peak_memory or 0) * NOTABLE_GROWTH
            or self._cpu_seconds > self._reported.cpu_seconds * NOTABLE_GROWTH
        )


def _reaped_seconds() -> float:
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    return reaped.ru_utime + reaped.ru_stime
