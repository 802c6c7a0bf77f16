"""One empty queue of each kind, made quickly."""

import functools

from executor.queue.database import TABLES
from executor.queue.opening import open_postgres, open_store
from executor.queue.store import Store


def connect(settings):
    return open_store(settings)


def emptied_database(postgres):
    url = _migrated_database(postgres)
    store = Store(open_postgres(url))
    empty(store)
    store.close()
    return url


def empty(store):
    with store.transaction(write=True) as tx:
        for table in reversed(TABLES):
            if table not in ("tokens", "job_counter"):
                tx.change(f"DELETE FROM {table}")
        tx.change("UPDATE job_counter SET last_id = 0, first_submitted_at = NULL")


@functools.cache
def _migrated_database(postgres):
    return postgres.fresh_database()
