"""This module finds and ends the processes that carry an attempt's marks (`marks.py`).

With no subreaper left above them, such processes can be recognised but not enumerated. So a search
that finds no more of them proves less than a sweep does.
"""

import resource
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process.clock import now
from executor.process.marks import OWNERSHIP_VARIABLE, RLIMIT_LOCKS, limit_for
from executor.process.scope import EXIT_POLL, KILL_PATIENCE, Scope
from executor.process.tree import ProcessId, with_descendants

PASSES = 50


def end_marked(scope: Scope, token: str, recorded: Iterable[ProcessId]) -> Cleanup:
    """Ends the recorded processes, those with either mark of `token`, and all their descendants."""
    seen = _find(token, recorded)
    for process in seen:
        process.send(signal.SIGTERM)
        process.send(signal.SIGCONT)
    kill_at = now() + scope.grace
    while any(process.alive for process in seen) and now() < kill_at:
        scope.wait(now() + EXIT_POLL)
    give_up = now() + KILL_PATIENCE
    while (left := _find(token, seen) | kill_marked(token)) and now() < give_up:
        for process in left:
            process.send(signal.SIGKILL)
        seen |= left
        scope.wait(now() + EXIT_POLL)
    verdict = CleanupVerdict.FAILED if left else CleanupVerdict.UNCONFIRMED
    return Cleanup(verdict, len(seen - left), len(left))


def kill_marked(token: str) -> set[ProcessId]:
    """Kills each process with the token's limit as soon as it is seen, and returns them all.

    It makes many passes, since any one can miss a process that forks and exits meanwhile.
    """
    found = set()
    for _ in range(PASSES):
        for process in _marked_by_limit(token):
            process.send(signal.SIGKILL)
            found.add(process)
    return found


def _find(token: str, known: Iterable[ProcessId]) -> set[ProcessId]:
    roots = [process.pid for process in known if process.alive]
    roots += (process.pid for process in _marked_by_limit(token))
    roots += (pid for pid in psutil.pids() if _has_variable(pid, token))
    return {process for process in map(ProcessId.of, with_descendants(roots)) if process}


def _marked_by_limit(token: str) -> Iterator[ProcessId]:
    """Yields the newest first, since a process that keeps changing its pid is gone in a moment."""
    mark = limit_for(token)
    for pid in reversed(psutil.pids()):
        # The second look shows that the pid was not recycled before it was identified.
        if _limit_of(pid) == mark and (process := ProcessId.of(pid)) and _limit_of(pid) == mark:
            yield process


def _limit_of(pid: int) -> int | None:
    with suppress(ProcessLookupError, PermissionError):
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    return None


def _has_variable(pid: int, token: str) -> bool:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get(OWNERSHIP_VARIABLE) == token
    return False
