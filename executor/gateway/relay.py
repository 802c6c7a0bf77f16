"""This module carries bytes between two sockets, both ways, with a fixed amount of memory."""

import mmap
import select
import socket
import ssl

BUFFER_SIZE = 2**18


class _Flow:
    """Carries one direction."""

    def __init__(self, source: socket.socket, sink: socket.socket, first: bytes) -> None:
        self._source, self._sink = source, sink
        self._buffer = memoryview(mmap.mmap(-1, BUFFER_SIZE))  # Pages cost nothing until used.
        self._unsent = memoryview(first)
        self.ended = False

    def step(self) -> tuple[int, int] | None:
        """Moves some bytes. If it cannot, returns the descriptor and the event to wait for."""
        sock, event = self._source, select.POLLIN
        try:
            if not self._unsent:
                self._unsent = self._buffer[: sock.recv_into(self._buffer)]
            if self._unsent:
                sock, event = self._sink, select.POLLOUT
                self._unsent = self._unsent[sock.send(self._unsent) :]
            else:
                self.ended = True
                socket.socket.shutdown(self._sink, socket.SHUT_WR)  # TLS's own would stop reads.
        except BlockingIOError:
            return sock.fileno(), event
        except ssl.SSLWantReadError:
            return sock.fileno(), select.POLLIN
        except ssl.SSLWantWriteError:
            return sock.fileno(), select.POLLOUT
        return None


def relay(
    client: socket.socket, server: socket.socket, idle: float | None, first: bytes = b""
) -> None:
    """Relays until both sides have finished, or nothing has moved for `idle` seconds.

    `first` is what was already read from the client.
    """
    client.setblocking(False)
    server.setblocking(False)
    flows = [_Flow(client, server, first), _Flow(server, client, b"")]
    while flows := [flow for flow in flows if not flow.ended]:
        waits = [wait for flow in flows if (wait := flow.step())]
        if len(waits) == len(flows):
            poller, events = select.poll(), dict[int, int]()
            for fd, event in waits:
                events[fd] = events.get(fd, 0) | event
                poller.register(fd, events[fd])
            if not poller.poll(idle and idle * 1000):
                return
