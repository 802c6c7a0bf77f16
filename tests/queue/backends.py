"""One empty queue of each kind, made quickly."""

import atexit
import functools
from contextlib import closing

from executor.model.records import replace
from executor.queue import open_queue
from executor.queue.db.protocol import TABLES
from executor.queue.store.opening import open_postgres, open_store
from executor.queue.store.store import Store

ROLES = {"exchange": "host", "intake": "host", "doorbell": "host"}


class EveryRole:
    """Makes each call with a token that may. `settings.token` holds a host's and a submitter's."""

    def __init__(self, settings):
        tokens = zip(("host", "submit"), settings.token.split(), strict=True)
        self._clients = {role: open_queue(replace(settings, token=token)) for role, token in tokens}

    def __getattr__(self, method):
        return getattr(self._clients[ROLES.get(method, "submit")], method)

    def close(self):
        for client in self._clients.values():
            client.close()


def connect(settings):
    return EveryRole(settings) if settings.queue else open_queue(settings)


def emptied_database(postgres):
    url = _database(postgres)
    _empty(Store(open_postgres(url)))
    return url


def emptied_server(folder):
    """The test process's server, and the tokens for `EveryRole`."""
    server, tokens = _server(folder)
    _empty(open_store(server.settings), "tokens")
    return server, tokens


def _empty(store, *kept):
    with closing(store), store.transaction(write=True) as tx:
        for table in reversed(TABLES):
            if table not in (*kept, "job_counter"):
                tx.change(f"DELETE FROM {table}")
        tx.change("UPDATE job_counter SET last_id = 0, first_submitted_at = NULL")


@functools.cache
def _database(postgres):
    return postgres.fresh_database()


@functools.cache
def _server(folder):
    from tests.support.server import Server

    server = Server(folder)
    atexit.register(server.stop)
    return server, f"{server.token('host')} {server.token('submit')}"
