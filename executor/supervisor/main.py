"""Starting a supervisor on a home, and its exit code."""

import gc
import logging
import os
import resource
import socket
import sys
from collections.abc import Callable
from pathlib import Path

from executor import __version__
from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.control import supervisor_pid, take_supervisor_lock
from executor.host.logging import start_logging
from executor.model.errors import InputError
from executor.model.exchange import Host
from executor.process import cgroup, files
from executor.process.tree import boot_id
from executor.supervisor.supervisor import Mode, Supervisor, warn_of_idle_limits

log = logging.getLogger(__name__)

DESCRIPTORS_PER_CHILD, OTHER_DESCRIPTORS = 4, 200


def supervise(
    settings: Settings,
    load: Callable[[], Settings],
    *,
    once: bool = False,
    max_jobs: int | None = None,
    on_demand: bool = False,
) -> int:
    mode = Mode.ONCE if once else Mode.ON_DEMAND if on_demand else Mode.SERVICE
    start_logging(settings.log_format, only_problems=once and not sys.stderr.isatty())
    home = Home(settings.home)
    _refuse_foreign(home)
    home.create()
    if not take_supervisor_lock(home):
        level = logging.ERROR if mode is Mode.SERVICE else logging.INFO
        log.log(level, "a supervisor (pid %s) already runs on %s", supervisor_pid(home), home.path)
        return int(mode is Mode.SERVICE)
    _allow_descriptors_for(settings.slots)
    supervisor = Supervisor(settings, load, _host(home, settings), mode, _cgroups(settings))
    dispatcher = supervisor.dispatcher
    if max_jobs is not None:
        dispatcher.appetite.remaining = max_jobs
    log.info("supervising %s with %d slots", home.path, settings.slots)
    # Each child would reopen stdin, and each collection would copy pages that they share with us.
    sys.stdin = None
    gc.freeze()
    supervisor.run()
    if dispatcher.refusal:
        raise dispatcher.refusal
    log.info("stopped")
    return int(once and dispatcher.outage is not None)


def _allow_descriptors_for(slots: int) -> None:
    """Only as many as are needed, since every job inherits the limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = DESCRIPTORS_PER_CHILD * slots + OTHER_DESCRIPTORS
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(max(soft, needed), hard), hard))


def _refuse_foreign(home: Home) -> None:
    """Root finds a service's home too, and must not run that user's jobs with its own rights."""
    if home.path.is_dir() and (owner := home.path.stat().st_uid) != os.geteuid():
        raise InputError(
            f"home: {home.path} belongs to uid {owner}: run the supervisor as that user"
        )


def _cgroups(settings: Settings) -> Path | None:
    try:
        root = cgroup.adopt_delegation(settings.cgroup)
    except OSError as error:
        root = None
        log.warning("going on without cgroups: %s", error)
    warn_of_idle_limits(root, settings)
    return root


def _host(home: Home, settings: Settings) -> Host:
    if not home.host_id.exists():
        files.write_durably(home.host_id, os.urandom(8).hex().encode())
    return Host(
        id=home.host_id.read_text().strip(),
        name=settings.name or socket.gethostname(),
        boot_id=boot_id(),
        run=os.urandom(8).hex(),
        version=__version__,
    )
