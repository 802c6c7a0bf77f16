"""A connection to the queue that is safe in a program with threads and forks.

A forked child must neither use nor close a connection of its parent's. With SQLite it cannot even
open its own while it has inherited one: it would believe that it holds the parent's file locks,
and its writes could be lost. So every connection is closed just before a fork, and the parent and
the child each open a new one at their next call.
"""

import os
import threading
from functools import partial
from typing import Any
from weakref import WeakSet

from executor.config.settings import Settings
from executor.model.errors import InputError
from executor.queue import open_queue
from executor.queue.protocol import Queue


class Connection:
    """Has the methods of a `Queue`. It opens the queue at need, and makes one call at a time."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._queue: Queue | None = None
        self._closed = False
        self.lock = threading.RLock()
        with _connections_lock:
            _connections.add(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._call, name)

    def open(self) -> Queue:
        """Returns the queue itself, which is valid only until the next fork."""
        with self.lock:
            if self._closed:
                raise InputError("the client is closed")
            self._queue = self._queue or open_queue(self._settings)
            return self._queue

    def disconnect(self) -> None:
        """Closes the queue until the next call."""
        with self.lock:
            queue, self._queue = self._queue, None
            if queue:
                queue.close()

    def close(self) -> None:
        """Closes the queue for good."""
        self._closed = True
        self.disconnect()

    def _call(self, name: str, /, *args: object, **kwargs: object) -> object:
        with self.lock:
            return getattr(self.open(), name)(*args, **kwargs)


_connections: WeakSet[Connection] = WeakSet()
_connections_lock = threading.RLock()
_held_over_fork: list[Connection] = []


def _before_fork() -> None:
    """Disconnects all, and holds their locks so that no other thread reconnects before the fork."""
    _connections_lock.acquire()
    for connection in list(_connections):
        connection.lock.acquire()
        _held_over_fork.append(connection)
        connection.disconnect()


def _after_fork() -> None:
    while _held_over_fork:
        _held_over_fork.pop().lock.release()
    _connections_lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
