"""One round of housekeeping: what each kind of garbage needs to know, and the account it gives."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.gc.mirror import StoredMirror
from executor.process import files
from executor.queue.protocol import Queue, QueueError


@dataclass
class Freed:
    count: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Kept:
    what: str
    why: str
    job_id: int | None = None  # Where `gc --discard` with this id lets it go.


@dataclass
class Account:
    dry_run: bool
    freed: dict[str, Freed] = field(default_factory=dict)
    kept: list[Kept] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Round:
    def __init__(self, settings: Settings, queue: Queue, *, dry_run: bool, by_hand: bool) -> None:
        self.settings, self.queue, self.dry_run = settings, queue, dry_run
        self.home = Home(settings.home)
        self.short_of_space = self.home.free_bytes() < settings.min_free_disk
        self.thorough = by_hand or self.short_of_space
        self.account = Account(dry_run)
        self.forgotten: set[int] = set()  # In a dry run the queue still has them.

    def mirrors(self) -> list[StoredMirror]:
        return [StoredMirror(path.parent) for path in sorted(self.home.repos.glob("*/mirror.git"))]

    def running(self) -> set[str]:
        """An attempt writes its record first, so ask after listing what attempts may own."""
        return {path.stem for path in self.home.records.glob("*.jsonl")}

    def remove(self, kind: str, path: Path) -> None:
        with self.noting_errors():
            size = disk_use(path)
            if not self.dry_run:
                files.remove(path)
            self.count(kind, 1, size)

    def count(self, kind: str, count: int, size: int = 0) -> None:
        if count:
            freed = self.account.freed.setdefault(kind, Freed())
            freed.count += count
            freed.bytes += size

    def keep(self, what: str, why: str, job_id: int | None = None) -> None:
        self.account.kept.append(Kept(what, why, job_id))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """One thing that cannot be removed must not keep the disk full of the others."""
        try:
            yield
        except (OSError, QueueError) as error:
            self.account.errors.append(str(error))


def age(path: Path) -> float:
    """Seconds since it was changed. What is missing is infinitely old."""
    try:
        return time.time() - path.lstat().st_mtime
    except FileNotFoundError:
        return float("inf")


def disk_use(path: Path) -> int:
    """Changes nothing, and so leaves out what it may not read."""
    total, pending = 0, [str(path)]
    while pending:
        entry = pending.pop()
        with suppress(OSError):
            total += os.lstat(entry).st_blocks * 512
            if files.is_folder(entry):
                pending += (f"{entry}/{name}" for name in os.listdir(entry))
    return total
