"""A TCP relay on loopback: a balancer in front of servers, and a cable that can be pulled."""

import itertools
import select
import socket
import socketserver
import threading
from contextlib import suppress


class Wire:
    """`fault` is None, "refuse" to close every connection, or "swallow" to drop its bytes."""

    def __init__(self, *ports):
        self.fault = None
        self._ports, self._turns = ports, itertools.count()
        self._server = socketserver.ThreadingTCPServer(
            ("127.0.0.1", 0), lambda client, *_: self._carry(client)
        )
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.fault = "refuse"
        self._server.shutdown()
        self._server.server_close()

    def _carry(self, client):
        with suppress(OSError), self._connect() as server:
            other, broken = {client: server, server: client}, False
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                ready = select.select(list(other), [], [], 0.05)[0]
                if self.fault == "refuse":
                    return
                for end in ready:
                    if not (data := end.recv(2**16)):
                        return
                    broken |= self.fault == "swallow"  # A stream with a hole never recovers.
                    if not broken:
                        other[end].sendall(data)

    def _connect(self):
        first = next(self._turns) % len(self._ports)
        for port in self._ports[first:] + self._ports[:first]:
            with suppress(ConnectionError):
                return socket.create_connection(("127.0.0.1", port))
        raise ConnectionRefusedError
