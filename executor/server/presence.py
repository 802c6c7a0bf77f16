"""This module tells which hosts are really there, and so why a ready job waits."""

from contextlib import suppress

from executor.config.home import Home
from executor.host.control import supervisor_pid
from executor.model.advice import explained
from executor.model.exchange import HostRecord
from executor.model.outcome import JobRecord
from executor.model.records import replace
from executor.server.routing import Services


def hosts_of(services: Services) -> list[HostRecord]:
    """Returns the hosts.

    A supervisor that was killed has not told the queue so. In the server's home, its lock does.
    """
    hosts, home = services.store.hosts(), Home(services.settings.home)
    with suppress(FileNotFoundError):
        own = home.host_id.read_text().strip()
        if not services.settings.database and supervisor_pid(home) is None:
            return [replace(each, state="stopped") if each.id == own else each for each in hosts]
    return hosts


def with_reasons(services: Services, records: list[JobRecord]) -> list[JobRecord]:
    """Fills in what the jobs that are ready to run wait for."""
    hosts = hosts_of(services) if any(each.ready for each in records) else []
    return [explained(each, hosts) for each in records]
