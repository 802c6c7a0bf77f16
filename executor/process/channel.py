"""Whole messages over a stream socket, without ever blocking the sender."""

import math
import pickle
import select
import socket
import struct
from collections.abc import Callable
from typing import Any

LENGTH = struct.Struct("!I")


class Channel:
    """Pickles by default, which suits the two ends of a fork and nothing else."""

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
        return bool(self._outgoing)

    @property
    def has_unread(self) -> bool:
        return bool(self._incoming) or not self.connected

    def send(self, message: object) -> None:
        body = self._encode(message)
        self._outgoing += LENGTH.pack(len(body)) + body
        self.flush()

    def flush(self) -> None:
        try:
            while self._outgoing:
                del self._outgoing[: self._socket.send(self._outgoing, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._outgoing.clear()

    def finish_sending(self, timeout: float | None = None) -> None:
        while self._outgoing and self._await(select.POLLOUT, timeout):
            self.flush()

    def receive(self, most: float = math.inf) -> list[Any]:
        """The messages that have arrived whole. Any beyond `most` are kept for the next call."""
        try:
            while chunk := self._socket.recv(65536):
                self._incoming += chunk
            self.connected = False
        except BlockingIOError:
            pass
        except ConnectionError:
            self.connected = False
        try:
            return self._split(most)
        except ValueError:
            self.connected = False  # The other end does not speak our language.
            return []

    def await_message(self, timeout: float | None = None) -> Any:
        """The answer to a request. None where the other end left or stayed silent."""
        self.finish_sending(timeout)
        while self.connected and self._await(select.POLLIN, timeout):
            if messages := self.receive(most=1):
                return messages[0]
        return None

    def close(self) -> None:
        self._socket.close()

    def _split(self, most: float) -> list[Any]:
        messages: list[Any] = []
        while len(self._incoming) >= LENGTH.size and len(messages) < most:
            end = LENGTH.size + LENGTH.unpack_from(self._incoming)[0]
            if len(self._incoming) < end:
                break
            messages.append(self._decode(bytes(self._incoming[LENGTH.size : end])))
            del self._incoming[:end]
        return messages

    def _await(self, event: int, timeout: float | None) -> bool:
        poller = select.poll()
        poller.register(self.fd, event)
        return bool(poller.poll(None if timeout is None else timeout * 1000))
