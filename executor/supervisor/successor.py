"""This module is the new version's side of a restart in place. `restart.py` is the old one's.

A rehearsal does all that could fail after the exec, and changes nothing that the old version uses.
The exec then starts the very build that rehearsed, with the settings that it read, so it does not
matter what is installed or edited in between.
"""

import os
import pickle
import sys
from contextlib import closing, suppress
from pathlib import Path

from executor.config.home import Home
from executor.config.settings import Settings
from executor.host.installation import Build, Installation
from executor.model.errors import InputError
from executor.process import messages
from executor.supervisor import handover
from executor.supervisor.handover import Handover, Header, Offer

STOP_AND_START = "Run `executor-ctl stop`, and start the supervisor again."


def rehearse(fd: int, settings: Settings) -> None:
    """Proves that this version can take the handover in `fd`, and puts its offer there instead."""
    from executor.host import builds  # Not above: it would weigh on every fork after `take_over`.

    state = _read(fd)
    for name, value in handover.fixed_of(settings).items():
        if state.fixed.get(name, value) != value:
            raise InputError(f"{name}: it cannot change under running jobs. {STOP_AND_START}")
    home, arguments = Home(settings.home), sys.argv[1:-1]
    if not (build := builds.running_in(home)):
        with suppress(OSError):  # It runs from the installation then, and warns of that.
            made = builds.provide(home)
            os.execv(made.python, [str(made.python), str(made.program), *sys.argv[1:]])
    for slot in state.slots:
        slot.slot(settings)
    _load_all_code(settings)
    _try_queue(settings)
    offer = Offer(
        argv=[str(build.python), str(build.program), *arguments] if build else state.command,
        build=str(build.folder) if build else None,
        private=pickle.dumps((settings, build)),
    )
    handover.write(fd, offer)


def take_over(fd: int) -> tuple[Handover, Settings, Installation]:
    """Returns what the old version handed over, with the settings and the build that rehearsed."""
    state = _read(fd)
    os.close(fd)
    assert state.offer
    proven: tuple[Settings, Build | None] = pickle.loads(state.offer.private)
    settings, build = proven
    installation = Installation(Home(settings.home), state.command)
    if build:
        installation.settle_on(build)
    with suppress(OSError):  # The exec has named the process after the interpreter.
        Path("/proc/self/comm").write_text(state.process_name)
    return state, settings, installation


def _read(fd: int) -> Handover:
    try:
        header = handover.read(fd, Header)
        if (header.version, header.messages) != (handover.VERSION, messages.VERSION):
            raise ValueError("the two versions are too far apart")
        return handover.read(fd, Handover)
    except ValueError as error:
        raise InputError(f"it cannot adopt the running jobs: {error}. {STOP_AND_START}") from None


def _load_all_code(settings: Settings) -> None:
    import executor.host.gc.collect
    import executor.supervisor.main
    import executor.supervisor.restart  # noqa: F401
    from executor.agents.guard.launcher import ensure_launcher
    from executor.supervisor.loading import load_everything

    load_everything(settings)
    ensure_launcher(Home(settings.home))


def _try_queue(settings: Settings) -> None:
    """Refuses a queue that this version could not work on, where jobs would lose their leases."""
    if settings.queue:
        from executor.queue.http.client import HttpQueue

        with closing(HttpQueue(settings)) as queue:
            queue.require_exchanges()
        return
    from executor.queue.db import migrate
    from executor.queue.db.sqlite import SQLite
    from executor.queue.store.opening import open_postgres

    url, file = settings.database, Home(settings.home).database
    with closing(open_postgres(url) if url else SQLite(file)) as database:
        migrate.rehearse(database)
