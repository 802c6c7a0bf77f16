"""This module starts a supervisor on a home, and decides how its process ends."""

import gc
import logging
import os
import select
import sys
from collections.abc import Callable
from pathlib import Path

from executor import __version__
from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.control import supervisor_pid, take_supervisor_lock
from executor.host.installation import Installation
from executor.host.logging import start_logging
from executor.model.errors import InputError
from executor.process import cgroup
from executor.supervisor.settings import fit_to_host
from executor.supervisor.supervisor import Mode, Supervisor

log = logging.getLogger(__name__)


def supervise(
    settings: Settings, load: Callable[[], Settings], mode: Mode, max_jobs: int | None
) -> int:
    """Runs a supervisor to its end, and returns the exit code. `load` reads the settings again."""
    _start_logging(settings, mode)
    home = Home(settings.home)
    _refuse_foreign(home)
    home.create()
    if (lock := take_supervisor_lock(home)) is None:
        level = logging.ERROR if mode is Mode.SERVICE else logging.INFO
        log.log(level, "a supervisor (pid %s) already runs on %s", supervisor_pid(home), home.path)
        return int(mode is Mode.SERVICE)
    cgroups = _cgroups(settings)
    installation = Installation(home)
    if mode is Mode.SERVICE:
        finish_move = installation.begin_move()
        import executor.supervisor.children  # noqa: F401

        finish_move()
    settings = fit_to_host(settings, cgroups)
    supervisor = Supervisor(settings, load, mode, cgroups, installation, lock)
    if max_jobs is not None:
        supervisor.dispatcher.claims_left = max_jobs
    log.info("supervising %s with %d slots", home.path, settings.slots)
    return _run(supervisor, mode)


def resume(fd: int, load: Callable[[], Settings], mode: Mode) -> int:
    """Does as `supervise` does, in a process that has just restarted. `fd` has its handover."""
    from executor.supervisor.successor import take_over

    handover, settings, installation = take_over(fd)
    _start_logging(settings, mode)
    # A build that went with the whole home also leads to a restart.
    Home(settings.home, handover.lock).refuse_if_deleted()
    if not installation.build:
        log.warning("let jobs end before an upgrade: they have no copy of the code")
    cgroups = Path(handover.cgroups) if handover.cgroups else None
    settings = fit_to_host(settings, cgroups)
    log.info("restarted as version %s, with %d running", __version__, len(handover.slots))
    supervisor = Supervisor(settings, load, mode, cgroups, installation, handover.lock, handover)
    return _run(supervisor, mode)


def _start_logging(settings: Settings, mode: Mode) -> None:
    start_logging(settings.log_format, only_problems=mode is Mode.ONCE and not sys.stderr.isatty())
    logging.root.handlers[0].addFilter(_DropWhileUnread())


def _run(supervisor: Supervisor, mode: Mode) -> int:
    dispatcher = supervisor.dispatcher
    # Each child would reopen stdin, and each collection would copy pages that they share with us.
    sys.stdin = None
    gc.freeze()
    try:
        supervisor.run()
    except BaseException:
        log.exception("the supervisor failed, and exits")
        # An ordinary exit would wait for every child, holding the lock and renewing no lease.
        # This way each attempt sees its channel close, saves its work and leaves its report.
        os._exit(1)
    if dispatcher.refusal:
        raise dispatcher.refusal
    log.info("stopped")
    return int(mode is Mode.ONCE and dispatcher.outage is not None)


class _DropWhileUnread(logging.Filter):
    """Drops lines while standard error is full, since writing one would block the loop."""

    dropped = 0

    def filter(self, record: logging.LogRecord) -> bool:
        if not select.select([], [sys.stderr], [], 0)[1]:
            self.dropped += 1
            return False
        if self.dropped:
            record.msg = f"({self.dropped} lines of this log were dropped, unread) {record.msg}"
            self.dropped = 0
        return True


def _refuse_foreign(home: Home) -> None:
    """Refuses another user's home. Root can find one, and must not run its jobs as root."""
    if home.path.is_dir() and (owner := home.path.stat().st_uid) != os.geteuid():
        advice = "run the supervisor as that user"
        raise InputError(f"home: {home.path} belongs to uid {owner}: {advice}")


def _cgroups(settings: Settings) -> Path | None:
    """Returns the cgroup under which each attempt gets its own, if one was delegated to us."""
    try:
        return cgroup.adopt_delegation(settings.cgroup)
    except OSError as error:
        log.warning("going on without cgroups: %s", error)
        return None
