"""The supervisor forks each attempt's child ahead of its claim. No child is used twice.

A claim then starts without waiting for a fork. Also, a fork makes the supervisor copy every page
that it next writes, so under load it forks several children in a row and pays for that once.
"""

import signal
import sys
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path

from executor.attempt.protocol import Assignment, attempt_channel
from executor.config.home import Home
from executor.config.settings import Settings
from executor.process.clock import NEVER, now
from executor.process.fork import Fork
from executor.supervisor.loop import Loop

LARGEST_BATCH = 16
BUSY_INTERVAL = 0.02  # Batches grow while claims come faster than this, on average.
SURPLUS_LASTS = 1.0  # After this long with no fork, only one idle child is kept.


class IdleChildren:
    """Keeps forked children that wait for a claim."""

    def __init__(self, loop: Loop, home: Home, cgroups: Path | None) -> None:
        self._loop, self._home, self._cgroups = loop, home, cgroups
        self._idle: deque[Fork] = deque()
        # What the idle children were forked with: the settings, and how many modules.
        self._settings: Settings | None = None
        self._modules = 0
        self._batch, self._forked_at = 1, -NEVER

    def assign(self, assignment: Assignment, settings: Settings) -> Fork:
        """Gives a claim to a child, forking one if none is idle, and returns that child."""
        # Idle children may lack the present settings, or code that was imported since their fork.
        # A move onto a build counts too, since it comes only with such an import.
        if settings is not self._settings or len(sys.modules) != self._modules:
            self.dismiss()
        while self._idle and self._idle[0].await_exit(0):
            self._loop.discard(self._idle.popleft())
        if not self._idle:
            try:
                self._fork(settings)
            except OSError:
                if not self._idle:  # One child of the batch is enough.
                    raise
        child = self._idle.popleft()
        child.send_signal(signal.SIGCONT)
        child.channel.send(assignment)
        return child

    def refill(self, settings: Settings) -> float:
        """Keeps at least one child idle. Returns the time at which to call this again."""
        if not self._idle and now() > self._forked_at + BUSY_INTERVAL / LARGEST_BATCH:
            with suppress(OSError):  # A claim that finds no child tries again, and says why not.
                self._fork(settings)
        surplus_until = self._forked_at + SURPLUS_LASTS
        if now() >= surplus_until:
            self.dismiss(keep=1)
        return surplus_until if len(self._idle) > 1 else NEVER

    def dismiss(self, keep: int = 0) -> None:
        """Kills the idle children, all but `keep` of them."""
        while len(self._idle) > keep:
            self._loop.discard(self._idle.pop())

    def _fork(self, settings: Settings) -> None:
        from executor.agents.guard.launcher import ensure_launcher
        from executor.secrets.known import secrets_in_settings
        from executor.supervisor.children import await_claim

        # Both remember their results, which every child would otherwise work out for itself.
        ensure_launcher(self._home)
        secrets_in_settings(settings)
        if len(sys.modules) != self._modules:
            # Imports fill this cache. Each entry that a child evicted would cost it a copied page.
            getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
        self._settings, self._modules = settings, len(sys.modules)
        main = partial(await_claim, settings, self._home, self._cgroups)
        was_busy = now() - self._forked_at < BUSY_INTERVAL * self._batch
        self._batch = min(2 * self._batch, LARGEST_BATCH) if was_busy else 1
        # Each page that is written between two forks is copied again, so all else waits.
        known = len(self._idle)
        try:
            for _ in range(self._batch):
                self._idle.append(Fork(main, attempt_channel))
        finally:
            self._forked_at = now()
            for child in list(self._idle)[known:]:
                self._loop.on_exit(child, partial(self._forget, child))

    def _forget(self, child: Fork, _status: int) -> None:
        self._idle.remove(child)
