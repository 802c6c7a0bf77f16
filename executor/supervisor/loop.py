"""The loop is the one place where the supervisor waits: on every descriptor and child at once.

A child is reaped only once its pidfd says that it has exited. Even one that was sent SIGKILL may
hang in the kernel, as on a dead file system, and waiting for it would stop everything else.
"""

import selectors
import signal
from collections.abc import Callable
from typing import Any

from executor.process.channel import Channel
from executor.process.clock import now
from executor.process.fork import Fork

LONGEST_WAIT = 60.0


class Loop:
    """Calls back when a descriptor is readable, a message arrives or a child exits."""

    def __init__(self) -> None:
        self.children: dict[int, Fork] = {}  # By pid, until they are reaped.
        # Not epoll, whose registrations a forked child keeps alive until it closes its copies.
        self._selector = selectors.PollSelector()
        self._readers: dict[Channel, Callable[[], None]] = {}

    def watch(self, fd: int, on_ready: Callable[[], None]) -> None:
        """Calls `on_ready` whenever the descriptor is readable."""
        self._selector.register(fd, selectors.EVENT_READ, on_ready)

    def listen(
        self, channel: Channel, on_message: Callable[[Any], None], *, owned: bool = False
    ) -> None:
        """Calls `on_message` with each message. An `owned` channel is closed when its peer goes."""

        def read() -> None:
            channel.flush()
            for message in channel.receive():
                on_message(message)
            if not channel.connected:
                self._stop_listening(channel)
                if owned:
                    channel.close()

        self.watch(channel.fd, read)
        self._readers[channel] = read

    def on_exit(self, child: Fork, then: Callable[[int], object]) -> None:
        """Reaps a child once it exits, and calls `then` with its status. The last call counts.

        Where the loop listens to the child, its last messages are delivered first.
        """

        def reap() -> None:
            if read := self._readers.get(child.channel):
                read()
            self._stop_listening(child.channel)
            self._selector.unregister(child.pidfd)
            then(self.children.pop(child.pid).reap())

        if child.pid in self.children:
            self._selector.unregister(child.pidfd)
        self.children[child.pid] = child
        self.watch(child.pidfd, reap)

    def discard(self, child: Fork) -> None:
        """Kills a child. Nothing more is heard of it."""
        child.send_signal(signal.SIGKILL)
        self._stop_listening(child.channel)
        self.on_exit(child, lambda _status: None)

    def run_once(self, until: float) -> None:
        """Waits until something is ready or the time has come, and makes the calls that are due."""
        for channel, read in self._readers.items():
            writing = selectors.EVENT_WRITE if channel.backlogged else 0
            self._selector.modify(channel.fd, selectors.EVENT_READ | writing, read)
        keys = self._selector.get_map()
        for key, _ in self._selector.select(min(until - now(), LONGEST_WAIT)):
            # An earlier callback may have closed this descriptor, and even reused its number.
            if keys.get(key.fd) is key:
                key.data()

    def close(self) -> None:
        """Kills and reaps the children that are left."""
        for child in self.children.values():
            child.send_signal(signal.SIGKILL)
            child.reap()

    def _stop_listening(self, channel: Channel) -> None:
        if self._readers.pop(channel, None):
            self._selector.unregister(channel.fd)
