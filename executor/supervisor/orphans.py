"""Orphans are the processes of an attempt that was killed, which the supervisor inherits.

The supervisor is a subreaper, as an attempt is, and kills its children in the same way. But it
cannot use an attempt's sweep, which waits, and which reaps and kills every child. The supervisor
must never block, and its other children are live attempts whose exit statuses it needs.
"""

import os
from collections.abc import Callable, Container, Iterable
from contextlib import suppress

from executor.model.evidence import Cleanup, CleanupVerdict
from executor.process import tree
from executor.process.clock import NEVER, now
from executor.process.scope import KILL_PATIENCE

POLL = 0.002


class Orphans:
    """Kills orphans a step at a time, with no grace period."""

    def __init__(self) -> None:
        tree.become_subreaper()
        # Children from before our exec are not ours, and survivors are reported only once.
        self.exempt = set(tree.children(os.getpid()))
        self._waiting: list[Callable[[Cleanup], None]] = []
        self._killed: set[int] = set()
        self._give_up = NEVER

    def spare_only(self, strangers: Container[int], helpers: Iterable[int]) -> None:
        """Narrows the exemption after a restart, when most children from before it are ours.

        The `helpers` were killed for it. They, and what is left of their sessions, are only reaped.
        """
        killed = set(helpers)
        self.exempt = {p for p in self.exempt if p in strangers or killed & {p, os.getsid(p)}}

    def sweep(self, then: Callable[[Cleanup], None]) -> None:
        """Begins a sweep, or joins the one under way. `then` is called with its result."""
        self._waiting.append(then)
        self._give_up = now() + KILL_PATIENCE

    def step(self, forked: Container[int]) -> float:
        """Kills the orphans that there are now, and returns the time of the next step.

        `forked` holds the pids of the children that the supervisor started itself.
        """
        self.exempt = {pid for pid in self.exempt if not _reaped(pid)}
        if not self._waiting:
            return NEVER
        orphans = self._list(forked)
        if orphans and now() < self._give_up:
            # Newest first and with no delay, or one that keeps changing its pid stays ahead.
            for pid in reversed(orphans):
                self._kill(pid)
            return now() + POLL
        self._conclude(orphans)
        return now()

    def _kill(self, orphan: int) -> None:
        """Reaps or kills one orphan. One that died of a signal, as with its group, counts too."""
        exited, status = os.waitpid(orphan, os.WNOHANG)
        if not exited:
            tree.kill_children([orphan])
        if not exited or os.WIFSIGNALED(status):
            self._killed.add(orphan)

    def _list(self, forked: Container[int]) -> list[int]:
        """Lists the orphans. Each attempt starts a session, so no job's process is in ours."""
        others = (p for p in tree.children(os.getpid()) if p not in forked)
        return [pid for pid in others if pid not in self.exempt and os.getsid(pid) != os.getsid(0)]

    def _conclude(self, survivors: list[int]) -> None:
        """Reports the result to all who wait for it."""
        verdict = CleanupVerdict.FAILED if survivors else CleanupVerdict.CONFIRMED
        cleanup = Cleanup(verdict, len(self._killed - set(survivors)), len(survivors))
        self.exempt.update(survivors)
        waiting, self._waiting, self._killed = self._waiting, [], set()
        for then in waiting:
            then(cleanup)


def _reaped(pid: int) -> bool:
    with suppress(ChildProcessError):
        return os.waitpid(pid, os.WNOHANG)[0] == pid
    return True
