"""This module takes file locks in a way that lets a waiting attempt be stopped."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from executor.model.errors import AttemptError, ErrorKind
from executor.process.clock import now
from executor.process.scope import Scope

FIRST_RETRY, LONGEST_RETRY = 0.002, 0.05


class Lock:
    def __init__(self, path: Path) -> None:
        self.fd = -1  # While held. A child that inherits it keeps the lock if we are killed.
        self._lock = filelock.FileLock(path, on_acquired=self._acquired)

    def try_acquire(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            return False
        return True

    def release(self) -> None:
        self._lock.release()

    def _acquired(self, fd: int) -> None:
        self.fd = fd


@contextmanager
def locked(scope: Scope, path: Path, *, patience: float, what: str) -> Iterator[Lock]:
    """Holds a lock for a block. Raises `busy` after waiting `patience` seconds for it."""
    lock, give_up, pause = Lock(path), now() + patience, FIRST_RETRY
    while not lock.try_acquire():
        if now() >= give_up:
            raise AttemptError(
                ErrorKind.BUSY, f"Another attempt has held {what} for {patience:g}s."
            )
        scope.sleep(pause)
        pause = min(2 * pause, LONGEST_RETRY)
    try:
        yield lock
    finally:
        lock.release()
