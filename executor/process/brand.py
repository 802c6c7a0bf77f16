"""A mark that every descendant inherits, even one with an empty environment and a new session.

It is the soft limit on file locks, which Linux hands down through fork and exec but has not
enforced since 2.4, set to a number made from the attempt's ownership token.
"""

import resource
import signal
from collections.abc import Iterator
from contextlib import suppress

import psutil

from executor.process.identity import ProcessId

RLIMIT_LOCKS = 10  # Python has no name for it.
PASSES = 50


def take_on(token: str) -> None:
    """Where a hard limit forbids it, the token in the environment is the only mark."""
    with suppress(ValueError):
        resource.setrlimit(RLIMIT_LOCKS, (_brand(token), resource.getrlimit(RLIMIT_LOCKS)[1]))


def bearers(token: str) -> Iterator[ProcessId]:
    """Newest first, since one that keeps changing its pid is gone in a moment."""
    brand = _brand(token)
    for pid in reversed(psutil.pids()):
        # The second look shows that the pid was not recycled before it was identified.
        if _read(pid) == brand and (process := ProcessId.of(pid)) and _read(pid) == brand:
            yield process


def kill_bearers(token: str) -> set[ProcessId]:
    """Any one pass can miss a process that forks and exits while the table is being read."""
    found = set()
    for _ in range(PASSES):
        for process in bearers(token):
            process.send(signal.SIGKILL)
            found.add(process)
    return found


def _brand(token: str) -> int:
    return 2**60 + int(token[:15], 16)


def _read(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except (ProcessLookupError, PermissionError):
        return None
