"""This module decides when a restart in place begins, and loads the code for it no sooner.

That code would weigh on every fork. Where the supervisor has a build, it can be imported from there
at any time. Where it has none, it must be imported before an upgrade replaces it.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from executor.host.installation import Installation
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.supervisor.attempts import Registry
from executor.supervisor.loop import Loop

if TYPE_CHECKING:
    from executor.supervisor.handover import Handover
    from executor.supervisor.restart import Restart

BRIEF_JOB = 1.0  # A run whose jobs are all shorter is not worth a restart.


class Restarter:
    """Begins restarts. `describe` returns the supervisor's present state."""

    def __init__(
        self, loop: Loop, installation: Installation, describe: "Callable[[], Handover]"
    ) -> None:
        self._loop, self._installation, self._describe = loop, installation, describe
        self._restart: Restart | None = None
        self._look_at = 0.0
        self._has_met_refusal = False
        # After a restart, the build is the only place that the code can be imported from.
        self._is_successor = installation.build and sys.prefix == str(installation.build.folder)

    @property
    def under_way(self) -> "Restart | None":
        """Returns the restart that has begun, and has not been refused."""
        return self._restart if self._restart and self._restart.under_way else None

    def begin(self, asker: Channel | None = None) -> None:
        """Begins a restart, or begins it anew. `asker` is told how it ends."""
        try:
            self._load().begin(asker)
        except ImportError as error:
            if asker:
                asker.send({"refused": f"{error}: stop the supervisor, and start it again"})

    def begin_for_refusal(self) -> None:
        """Tries once whether the installed version can use the queue that refuses this one.

        After an install, the first command to open the queue migrates it.
        """
        if not self._has_met_refusal:
            self._has_met_refusal = True
            self.begin()

    def load_ahead(self, slots: Registry, *, is_service: bool) -> float:
        """Imports the code now if it may be gone when it is needed. Returns when to call again.

        It also begins the restart that replaces a build which someone has deleted.
        """
        if self._installation.needs_restart:
            self._installation.needs_restart = False
            self.begin()
            return now()
        if self._restart or (self._installation.build and not self._is_successor):
            return NEVER
        if now() >= self._look_at:
            self._look_at = now() + BRIEF_JOB
            if is_service or any(now() > slot.began + BRIEF_JOB for slot in slots):
                with suppress(ImportError):
                    self._load()
        return self._look_at

    def _load(self) -> "Restart":
        if not self._restart:
            self._installation.require_intact()
            from executor.supervisor.restart import Restart

            self._restart = Restart(self._loop, self._installation, self._describe)
        return self._restart
