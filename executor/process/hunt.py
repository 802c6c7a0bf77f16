"""Finding an attempt's processes after both it and its supervisor have died.

With no subreaper left above them they can only be recognised, not enumerated, so a hunt that finds
nothing more proves less than a sweep does.
"""

import signal
from collections.abc import Iterable
from contextlib import suppress

import psutil

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process import brand, family
from executor.process.child import KILL_PATIENCE
from executor.process.clock import now
from executor.process.identity import ProcessId
from executor.process.scope import Scope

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
    while (left := _find(token, seen) | brand.kill_bearers(token)) and now() < give_up:
        for process in left:
            process.send(signal.SIGKILL)
        seen |= left
        scope.wait(now() + POLL)
    verdict = CleanupVerdict.FAILED if left else CleanupVerdict.UNCONFIRMED
    return Cleanup(verdict, len(seen - left), len(left))


def _find(token: str, known: Iterable[ProcessId]) -> set[ProcessId]:
    roots = [process.pid for process in known if process.alive]
    roots += (process.pid for process in brand.bearers(token))
    roots += (pid for pid in psutil.pids() if _carries(pid, token))
    return {process for process in map(ProcessId.of, family.with_descendants(roots)) if process}


def _carries(pid: int, token: str) -> bool:
    with suppress(psutil.Error, OSError):
        return psutil.Process(pid).environ().get(OWNERSHIP_VARIABLE) == token
    return False
