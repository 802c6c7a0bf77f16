"""A channel carries whole messages over a stream socket, and never blocks its sender.

Each message goes as its length and then its bytes. What the socket cannot take yet waits in the
channel, until its owner calls `flush` or `finish_sending`.
"""

import math
import pickle
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

LENGTH = struct.Struct("!I")


class Channel:
    """Is one end of a connection.

    It pickles by default, which suits only a short-lived fork that returns a value to its parent.
    """

    def __init__(
        self,
        sock: socket.socket,
        encode: Callable[[Any], bytes] = pickle.dumps,
        decode: Callable[[bytes], Any] = pickle.loads,
    ) -> None:
        sock.setblocking(False)
        self.fd = sock.fileno()
        self.connected = True  # Until the other end's last message has been read.
        self._socket, self._encode, self._decode = sock, encode, decode
        self._incoming = bytearray()
        self._outgoing = bytearray()

    @property
    def backlogged(self) -> bool:
        """Says whether some of what was sent has yet to be written to the socket."""
        return bool(self._outgoing)

    @property
    def has_unread(self) -> bool:
        """Says whether `receive` may have news that no poll of the socket will announce."""
        return bool(self._incoming) or not self.connected

    def send(self, message: object) -> None:
        """Queues a message, and writes as much as the socket takes."""
        body = self._encode(message)
        self._outgoing += LENGTH.pack(len(body)) + body
        self.flush()

    def flush(self) -> None:
        """Writes as much of the backlog as the socket takes. With no peer left, drops it."""
        try:
            while self._outgoing:
                del self._outgoing[: self._socket.send(self._outgoing, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outgoing.clear()

    def finish_sending(self, timeout: float | None = None) -> None:
        """Waits until the backlog is written, or the peer has taken nothing for `timeout`."""
        while self._outgoing and await_ready(self.fd, select.POLLOUT, timeout):
            self.flush()

    def receive(self, most: float = math.inf) -> list[Any]:
        """Returns the messages that have arrived whole. Any beyond `most` wait for a later call."""
        try:
            while chunk := self._socket.recv(65536):
                self._incoming += chunk
            self.connected = False
        except BlockingIOError:
            pass
        except ConnectionError:
            self.connected = False
        messages: list[Any] = []
        try:
            while len(messages) < most and (body := self._take_body()) is not None:
                messages.append(self._decode(body))
        except (ValueError, RecursionError):
            self.connected = False  # The peer sends something other than our messages.
        return messages

    def await_message(self, timeout: float | None = None) -> Any:
        """Waits for the next message. Returns None if the peer leaves or stays silent."""
        self.finish_sending(timeout)
        while self.connected and await_ready(self.fd, select.POLLIN, timeout):
            if messages := self.receive(most=1):
                return messages[0]
        return None

    def buffers(self) -> tuple[bytes, bytes]:
        """Returns what is read but not yet a whole message, and what is sent but not written."""
        return bytes(self._incoming), bytes(self._outgoing)

    def restore_buffers(self, incoming: bytes, outgoing: bytes) -> None:
        """Goes on where another channel on the same socket left off."""
        self._incoming[:], self._outgoing[:] = incoming, outgoing

    def close(self) -> None:
        self._socket.close()

    def _take_body(self) -> bytes | None:
        if len(self._incoming) < LENGTH.size:
            return None
        end = LENGTH.size + LENGTH.unpack_from(self._incoming)[0]
        if len(self._incoming) < end:
            return None
        body = bytes(self._incoming[LENGTH.size : end])
        del self._incoming[:end]
        return body


ChannelMaker = Callable[[socket.socket], Channel]


def await_ready(fd: int, event: int, timeout: float | None) -> bool:
    """Says whether a descriptor is ready for a `select.poll` event, waiting up to `timeout`."""
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(None if timeout is None else timeout * 1000))
