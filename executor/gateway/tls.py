"""This module speaks TLS on a socket with one system call for many records.

`ssl.SSLSocket` makes two for each record that it reads and one for each that it writes. A record
holds 16 KiB at most, so in a large download those calls cost more than the cipher does.
"""

import socket
import ssl
from contextlib import suppress
from typing import Any, Self

from executor.process.clock import NEVER, now

RECORD_SIZE = 2**14


class TlsSocket(socket.socket):
    """Offers `recv`, `recv_into` and `sendall` in the clear, to one thread at a time.

    A peer that sends a record byte by byte can hold a call for twice its timeout at most.
    """

    def __init__(self, sock: socket.socket, context: ssl.SSLContext, host: str | None) -> None:
        timeout = sock.gettimeout()
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, not host, host)
        super().__init__(sock.family, sock.type, sock.proto, sock.detach())
        self.settimeout(timeout)

    @classmethod
    def start(cls, sock: socket.socket, context: ssl.SSLContext, host: str | None = None) -> Self:
        """Takes over a socket and shakes hands, as a client of `host` or else as the server."""
        secured = cls(sock, context, host)
        try:
            secured._shake_hands()
        except BaseException:
            with secured, suppress(OSError):
                secured._flush()  # The alert that tells the peer why.
            raise
        return secured

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        buffer = memoryview(bytearray(size))
        return bytes(buffer[: self.recv_into(buffer)])

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        """Waits for some bytes, and takes all that have come and fit. Returns 0 at the end."""
        view, deadline = memoryview(buffer)[: nbytes or None], self._deadline()
        # The records pass through the same memory as their contents, which keeps it in the cache.
        while (size := self._decrypt(view)) is None:
            self._flush()
            if not self._take_in(view, deadline):
                return 0
        return size

    def sendall(self, data: Any, flags: int = 0, /) -> None:
        view = memoryview(data)
        while view:
            view = view[self._tls.write(view) :]
        self._flush()

    def _shake_hands(self) -> None:
        buffer, deadline = memoryview(bytearray(RECORD_SIZE)), self._deadline()
        while True:
            with suppress(ssl.SSLWantReadError):
                self._tls.do_handshake()
                return self._flush()
            self._flush()
            if not self._take_in(buffer, deadline):
                self._incoming.write_eof()

    def _decrypt(self, view: memoryview) -> int | None:
        """Fills `view` from the whole records at hand. Returns None if it needs more of them."""
        size, room = 0, len(view)
        read: Any = self._tls.read  # Given a buffer it returns a count, which its stub denies.
        try:
            while size < room and (more := read(room - size, view[size:])):
                size += more
        except ssl.SSLWantReadError:
            return size or None
        return size

    def _take_in(self, scratch: memoryview, deadline: float) -> int:
        if now() >= deadline:
            raise TimeoutError("timed out")
        return self._incoming.write(scratch[: super().recv_into(scratch)])

    def _flush(self) -> None:
        if self._outgoing.pending:
            super().sendall(self._outgoing.read())

    def _deadline(self) -> float:
        return now() + timeout if (timeout := self.gettimeout()) else NEVER
