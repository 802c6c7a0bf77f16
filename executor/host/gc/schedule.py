"""The courier starts housekeeping from time to time, and sees that none of it is left running.

A stamp file in the home records the last round, so the schedule holds across restarts.
"""

import logging
import os
import time
from contextlib import suppress

from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.control import await_exit
from executor.host.errand import Errand, end_errand, start_errand
from executor.host.gc.steps import forward_steps
from executor.process.clock import now

log = logging.getLogger(__name__)

USUAL_INTERVAL, URGENT_INTERVAL = 3600.0, 300.0
LOOK_EVERY = 30.0
TIME_TO_FINISH = 4.0  # At exit. The supervisor kills a courier that takes five seconds to leave.
STAMP = "housekeeping.stamp"  # Its mtime is the start of the last round.


class Housekeeper:
    """Runs one round of housekeeping at a time, each in a process of its own."""

    def __init__(self) -> None:
        self._process: Errand | None = None
        self._next_look = 0.0

    def attend(self, settings: Settings, *, short_of_space: bool) -> None:
        """Clears up after a round that has ended, and starts one if it is due. It never waits."""
        if self._process and await_exit(self._process.pid, 0):
            self._end()
        if self._process or now() < self._next_look:
            return
        self._next_look = now() + LOOK_EVERY
        Home(settings.home).keep_reserve()
        forward_steps(settings.home)
        try:
            if _take_turn(settings, URGENT_INTERVAL if short_of_space else USUAL_INTERVAL):
                self._process = start_errand("executor.host.gc", settings)
        except OSError as error:
            log.warning("housekeeping could not start: %s", error)

    def close(self, settings: Settings) -> None:
        """Gives a running round a moment to finish. One that is cut short is soon due again."""
        if self._process and not await_exit(self._process.pid, TIME_TO_FINISH):
            soon_due = time.time() - USUAL_INTERVAL + URGENT_INTERVAL
            with suppress(OSError):
                os.utime(settings.home / STAMP, (soon_due, soon_due))
        self._end()

    def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            end_errand(process)


def _take_turn(settings: Settings, interval: float) -> bool:
    """Says whether a round is due, and if so renews the stamp.

    A new home has nothing to clear, and only gets its stamp. A stamp from the future counts as old.
    """
    stamp = settings.home / STAMP
    known = stamp.exists()
    if known and abs(time.time() - stamp.stat().st_mtime) < interval:
        return False
    stamp.touch()
    return known
