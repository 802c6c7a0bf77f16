"""This package holds the queue's protocol, its SQL store, and the client of a server."""

from executor.config.settings import Settings
from executor.queue.protocol import Queue


def open_queue(settings: Settings) -> Queue:
    """Connects to the queue. A forked child must neither use nor close its parent's connection."""
    # Imported here because the supervisor needs only the protocol, and forks cost what it holds.
    if settings.queue:
        from executor.queue.http.client import HttpQueue

        return HttpQueue(settings)
    from executor.queue.store.opening import open_store

    return open_store(settings)
