"""This module reads the settings again for a running supervisor, and fits settings to the host.

The settings file may lie on a file system that stalls, and the validator is too heavy to carry
through every later fork. So a child reads the file, and the loop goes on until that child exits.
"""

import logging
import os
import resource
from collections.abc import Callable
from functools import partial
from pathlib import Path

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.model.records import replace
from executor.process import cgroup, tree
from executor.process.channel import Channel
from executor.process.clock import NEVER, now
from executor.process.fork import Fork
from executor.supervisor.loop import Loop

log = logging.getLogger(__name__)

DESCRIPTORS_PER_SLOT = 4
# Besides those of the slots: how many descriptors are asked for, and how few will do.
OTHER_DESCRIPTORS, FEWEST_OTHER_DESCRIPTORS = 200, 64
RELOAD_TIMEOUT = 20.0  # Less than `executor-ctl reload` waits for its answer.


class SettingsReader:
    """Reads the settings, and calls `on_result` with them or with the reason why it could not."""

    def __init__(
        self, loop: Loop, load: Callable[[], Settings], on_result: Callable[[Settings | str], None]
    ) -> None:
        self._loop, self._load, self._on_result = loop, load, on_result
        self._child: Fork | None = None
        self._result: Settings | str = ""
        self._give_up_at = NEVER

    @property
    def busy(self) -> bool:
        return self._child is not None

    def start(self) -> None:
        """Starts to read. A reading that is under way is dropped: the file may have changed."""
        self._drop()
        self._result = "the process that reads the settings died"
        try:
            self._child = Fork(partial(self._read, os.getpid()))
        except OSError as error:
            self._on_result(f"could not fork to read the settings: {error}")
            return
        self._give_up_at = now() + RELOAD_TIMEOUT
        self._loop.listen(self._child.channel, self._hear)
        self._loop.on_exit(self._child, self._exited)

    def step(self) -> float:
        """Gives up on a reading that takes too long. Returns the time at which to call again."""
        if now() >= self._give_up_at:
            self._drop()
            self._on_result(f"the settings could not be read within {RELOAD_TIMEOUT:g} seconds")
        return self._give_up_at

    def _read(self, supervisor: int, channel: Channel) -> None:
        """Runs in the child."""
        tree.die_with(supervisor)
        try:
            channel.send(self._load())
        except (InputError, OSError) as error:
            channel.send(str(error))
        channel.finish_sending()

    def _hear(self, result: Settings | str) -> None:
        self._result = result

    def _exited(self, _status: int) -> None:
        self._child, self._give_up_at = None, NEVER
        self._on_result(self._result)

    def _drop(self) -> None:
        if self._child:
            self._loop.discard(self._child)
        self._child, self._give_up_at = None, NEVER


def fit_to_host(settings: Settings, cgroups: Path | None) -> Settings:
    """Raises the limit on descriptors for the slots, and warns of settings that have no effect.

    Returns the settings with no more slots than the hard limit can serve.
    """
    if missing := cgroup.unenforceable(cgroups, settings):
        log.warning(
            "the %s limits are not in force: they need a cgroup v2 delegated with those "
            "controllers, as by `executor install-service`",
            ", ".join(missing),
        )
    if settings.queue and (settings.notify or settings.metrics):
        log.warning("notify and metrics do nothing on a host with a queue: its server has both")
    if settings.queue and settings.schedules:
        log.warning(
            "schedules do nothing on a host with a queue: put them in its server's settings"
        )
    # Every job inherits the limit, so it is raised no further than is needed.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = DESCRIPTORS_PER_SLOT * settings.slots + OTHER_DESCRIPTORS
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, needed), hard), hard))
    most = max(1, (hard - FEWEST_OTHER_DESCRIPTORS) // DESCRIPTORS_PER_SLOT)
    if settings.slots > most:
        log.warning("using only %d slots: raise the limit on open files (ulimit -Hn)", most)
    return replace(settings, slots=min(settings.slots, most))
