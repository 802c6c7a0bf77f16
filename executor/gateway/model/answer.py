"""This module reads an answer from the model's service, for only as long as it is wanted."""

import select
import socket
import ssl
import zlib
from collections.abc import Iterator

import h11

from executor.gateway.http import IDLE_TIMEOUT, READ_SIZE, Peer
from executor.process.clock import NEVER, now

ENCODINGS = (b"", b"identity", b"gzip", b"x-gzip", b"deflate")
# A service that begins to answer charges for the input, even if the agent has left by then.
LINGER = 20.0


class Answer(Peer):
    """Is our end of a connection to the service. A wait ends if the `reader` hangs up."""

    def __init__(self, sock: socket.socket, reader: socket.socket | None, deadline: float) -> None:
        super().__init__(sock, h11.CLIENT)
        self._reader, self._deadline = reader, deadline

    def receive(self, deadline: float = NEVER, read_size: int = READ_SIZE) -> object:
        if (event := self.state.next_event()) is not h11.NEED_DATA:
            return event
        is_buffered = isinstance(self.socket, ssl.SSLSocket) and self.socket.pending()
        if self._reader and not is_buffered:
            poller = select.poll()
            poller.register(self.socket, select.POLLIN)
            poller.register(self._reader, select.POLLRDHUP)
            if self.socket.fileno() not in dict(poller.poll(IDLE_TIMEOUT * 1000)):
                has_begun = self.state.their_state is not h11.SEND_RESPONSE
                deadline = min(deadline, now() + (0 if has_begun else LINGER))
        return super().receive(min(deadline, self._deadline), read_size)

    def content(self, head: h11.Response) -> Iterator[bytes]:
        """Yields the body uncompressed, in bounded pieces and as soon as each arrives."""
        if encoding_of(head) in (b"", b"identity"):
            yield from self.body()
            return
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # This takes both gzip and deflate.
        for piece in self.body():
            rest = piece
            while data := inflater.decompress(rest, READ_SIZE):
                yield data
                rest = inflater.unconsumed_tail


def encoding_of(head: h11.Response) -> bytes:
    """Returns how a response's body is compressed."""
    return b",".join(value for name, value in head.headers if name == b"content-encoding").lower()


def is_open(sock: socket.socket) -> bool:
    """Says whether the other end has yet to hang up."""
    poller = select.poll()
    poller.register(sock, select.POLLRDHUP)
    return not poller.poll(0)
