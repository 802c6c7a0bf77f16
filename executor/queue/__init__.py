"""The queue: its protocol, and the SQL store that implements it."""

from executor.config.home import Home
from executor.config.settings import Settings
from executor.queue.protocol import Queue


def open_queue(settings: Settings) -> Queue:
    """Connect to the queue. A forked child must neither use nor close its parent's."""
    # Imported here because the supervisor needs only the protocol, and forks cost what it holds.
    from executor.queue.sqlite import SQLite
    from executor.queue.store import Store

    home = Home(settings.home)
    home.create()
    return Store(SQLite(home.database), home)
