"""A round is one pass of housekeeping over a home.

It holds what each kind of garbage needs to know, and the account of what was freed and kept. A dry
run gives the same account, and removes nothing.
"""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from executor.config.home import Home
from executor.config.settings import Settings
from executor.host import control
from executor.host.gc.mirror import StoredMirror
from executor.host.gc.steps import forward_steps
from executor.process import files
from executor.queue.protocol import Queue, QueueError


@dataclass
class Freed:
    """Counts what was removed of one kind of garbage."""

    count: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Kept:
    """Names something that was not removed, and says why."""

    what: str
    why: str
    job_id: int | None = None  # Where `gc --discard` with this id lets it go.


@dataclass
class Account:
    """Reports what one round freed, what it kept, and what went wrong."""

    dry_run: bool
    freed: dict[str, Freed] = field(default_factory=dict)
    kept: list[Kept] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Round:
    """Holds the state of one round. It is thorough if it was asked for, or if disk is short."""

    def __init__(self, settings: Settings, queue: Queue, *, dry_run: bool, by_hand: bool) -> None:
        self.settings, self.queue, self.dry_run = settings, queue, dry_run
        self.home = Home(settings.home)
        self.short_of_space = self.is_still_short()
        self.thorough = by_hand or self.short_of_space
        self.account = Account(dry_run)
        self.forgotten: set[int] = set()  # In a dry run the queue still has them.
        # The time is read first, and only once, so no step can come unnoticed before it.
        self._began, self._steps = time.time(), forward_steps(self.home.path)

    def is_still_short(self) -> bool:
        """Says whether too little disk is free for claims, with what has been removed so far."""
        return self.home.free_bytes() < self.settings.min_free_disk

    def mirrors(self) -> list[StoredMirror]:
        return [StoredMirror(path.parent) for path in sorted(self.home.repos.glob("*/mirror.git"))]

    def running(self) -> set[str]:
        """Returns the names of the attempts that have a record on this host.

        An attempt writes its record first, so call this after listing the files that it may own.
        """
        return {path.stem for path in self.home.records.glob("*.jsonl")} | self._supervised

    @cached_property
    def _supervised(self) -> set[str]:
        """Returns the attempts that the supervisor has, in case their records were deleted."""
        status = None
        # Not `control.ask`, which would wait for a supervisor that waits for us in order to leave.
        with suppress(OSError):
            if channel := control.connect(self.home):
                with closing(channel):
                    status = control.ask_over(channel, "status")
        running = status.get("running", []) if status else []
        return {f"{each['job_id']}.{each['attempt']}" for each in running}

    def age(self, path: Path) -> float:
        """Returns the seconds since `path` was changed. What is missing is infinitely old."""
        try:
            changed = path.lstat().st_mtime
        except FileNotFoundError:
            return float("inf")
        skipped = sum(seconds for before, seconds in self._steps if changed <= before)
        return self._began - changed - skipped

    def remove(self, kind: str, path: Path) -> None:
        """Removes `path`, unless this is a dry run, and counts it under `kind`."""
        with self.noting_errors():
            size = disk_use(path)
            if not self.dry_run:
                files.remove(path)
            self.count(kind, 1, size)

    def count(self, kind: str, count: int, size: int = 0) -> None:
        """Adds to the account of what was freed."""
        if count:
            freed = self.account.freed.setdefault(kind, Freed())
            freed.count += count
            freed.bytes += size

    def keep(self, what: str, why: str, job_id: int | None = None) -> None:
        """Notes in the account that something stays, and why."""
        self.account.kept.append(Kept(what, why, job_id))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Notes an error and goes on, so that one failure does not keep the disk full."""
        try:
            yield
        except (OSError, QueueError) as error:
            self.account.errors.append(str(error))


def disk_use(path: Path) -> int:
    """Returns the bytes at and below `path`. It changes no mode, so it omits what is unreadable."""
    total, pending = 0, [str(path)]
    while pending:
        entry = pending.pop()
        with suppress(OSError):
            total += os.lstat(entry).st_blocks * 512
            if files.is_folder(entry):
                pending += (f"{entry}/{name}" for name in os.listdir(entry))
    return total
