"""The processes of an attempt that was killed. They fall to the supervisor, as its subreaper."""

import os
from collections.abc import Callable, Container
from contextlib import suppress

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process import tree
from executor.process.child import KILL_PATIENCE
from executor.process.clock import NEVER, now

POLL = 0.002


class Orphans:
    """Swept a step at a time, since the supervisor never blocks. They get no grace."""

    def __init__(self) -> None:
        tree.become_subreaper()
        # Children from before our exec are not ours, and survivors have had their verdict.
        self._exempt = set(tree.children(os.getpid()))
        self._waiting: list[Callable[[Cleanup], None]] = []
        self._killed: set[int] = set()
        self._give_up = NEVER

    def sweep(self, then: Callable[[Cleanup], None]) -> None:
        self._waiting.append(then)
        self._give_up = now() + KILL_PATIENCE

    def step(self, forked: Callable[[], Container[int | None]]) -> float:
        """`forked` gives the supervisor's own children. Gives the time of the next step."""
        self._exempt = {pid for pid in self._exempt if not _reaped(pid)}
        if not self._waiting:
            return NEVER
        orphans = self._list(forked())
        if orphans and now() < self._give_up:
            # Newest first and with no delay, or one that keeps changing its pid stays ahead.
            for pid in reversed(orphans):
                self._end(pid)
            return now() + POLL
        self._conclude(orphans)
        return now()

    def _end(self, orphan: int) -> None:
        """One that has already died of a signal, as with the rest of its group, counts too."""
        exited, status = os.waitpid(orphan, os.WNOHANG)
        if not exited:
            tree.kill_children([orphan])
        if not exited or os.WIFSIGNALED(status):
            self._killed.add(orphan)

    def _list(self, forked: Container[int | None]) -> list[int]:
        """Every attempt starts a session of its own, so nothing of a job's can be in ours."""
        others = (p for p in tree.children(os.getpid()) if p not in forked)
        return [pid for pid in others if pid not in self._exempt and os.getsid(pid) != os.getsid(0)]

    def _conclude(self, survivors: list[int]) -> None:
        verdict = CleanupVerdict.FAILED if survivors else CleanupVerdict.CONFIRMED
        cleanup = Cleanup(verdict, len(self._killed - set(survivors)), len(survivors))
        self._exempt.update(survivors)
        waiting, self._waiting, self._killed = self._waiting, [], set()
        for then in waiting:
            then(cleanup)


def _reaped(pid: int) -> bool:
    with suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    return True
