"""Waiting on every descriptor at once."""

import selectors
from collections.abc import Callable

from executor.process.channel import Channel
from executor.process.clock import now

LONGEST_WAIT = 60.0


class Loop:
    def __init__(self) -> None:
        # Not epoll, whose registrations a forked child keeps alive until it closes its copies.
        self._selector = selectors.PollSelector()
        self._channels: set[Channel] = set()

    def watch(self, fd: int, on_ready: Callable[[], None]) -> None:
        self._selector.register(fd, selectors.EVENT_READ, on_ready)

    def forget(self, fd: int) -> None:
        if fd in self._selector.get_map():
            self._selector.unregister(fd)

    def listen(
        self, channel: Channel, on_message: Callable[[object], None], *, owned: bool = False
    ) -> Callable[[], None]:
        """Gives the function that takes in what has arrived, for a last look at a dead peer.

        A channel that the loop owns is closed when its peer leaves.
        """

        def pump() -> None:
            channel.flush()
            for message in channel.receive():
                on_message(message)
            if not channel.connected:
                self.hang_up(channel)
                if owned:
                    channel.close()

        self.watch(channel.fd, pump)
        self._channels.add(channel)
        return pump

    def hang_up(self, channel: Channel) -> None:
        if channel in self._channels:
            self._channels.remove(channel)
            self.forget(channel.fd)

    def run_once(self, until: float) -> None:
        keys = self._selector.get_map()
        for channel in self._channels:
            events = selectors.EVENT_READ | selectors.EVENT_WRITE * channel.backlogged
            self._selector.modify(channel.fd, events, keys[channel.fd].data)
        for key, _ in self._selector.select(min(until - now(), LONGEST_WAIT)):
            # An earlier callback may have closed this descriptor, and even reused its number.
            if keys.get(key.fd) is key:
                key.data()
