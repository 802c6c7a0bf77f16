"""A mark that every descendant inherits, even one with an empty environment and a new session.

It is the soft limit on file locks, which Linux hands down through fork and exec but has not
enforced since 2.4, set to a number made from the attempt's ownership token.

Finding an attempt's processes after both it and its supervisor have died.

With no subreaper left above them they can only be recognised, not enumerated, so a hunt that finds
nothing more proves less than a sweep does.
"""

import resource
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process import tree
from executor.process.child import KILL_PATIENCE
from executor.process.clock import now
from executor.process.scope import Scope
from executor.process.tree import ProcessId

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


OWNERSHIP_VARIABLE = "EXECUTOR_OWNERSHIP_TOKEN"
POLL = 0.02


def hunt(scope: Scope, token: str, recorded: Iterable[ProcessId]) -> Cleanup:
    """End the recorded processes, those with the token or its brand, and all their descendants."""
    seen = _find(token, recorded)
    for process in seen:
        process.send(signal.SIGTERM)
        process.send(signal.SIGCONT)
    kill_at = now() + scope.grace
    while any(process.alive for process in seen) and now() < kill_at:
        scope.wait(now() + POLL)
    give_up = now() + KILL_PATIENCE
    while (left := _find(token, seen) | kill_bearers(token)) and now() < give_up:
        for process in left:
            process.send(signal.SIGKILL)
        seen |= left
        scope.wait(now() + POLL)
    verdict = CleanupVerdict.FAILED if left else CleanupVerdict.UNCONFIRMED
    return Cleanup(verdict, len(seen - left), len(left))


def _find(token: str, known: Iterable[ProcessId]) -> set[ProcessId]:
    roots = [process.pid for process in known if process.alive]
    roots += (process.pid for process in bearers(token))
    roots += (pid for pid in psutil.pids() if _carries(pid, token))
    return {process for process in map(ProcessId.of, tree.with_descendants(roots)) if process}


def _carries(pid: int, token: str) -> bool:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get(OWNERSHIP_VARIABLE) == token
    return False
