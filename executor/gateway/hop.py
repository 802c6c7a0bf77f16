"""A hop carries HTTP requests to one server, and their answers back to a client."""

import socket
import ssl
from collections.abc import Iterable, Iterator
from contextlib import suppress

import h11

from executor.gateway.http import Headers, Peer, end_to_end
from executor.gateway.tls import TlsSocket
from executor.gateway.upstream import Route

WITHOUT_BODY = (204, 304)


class Hop:
    """Keeps its connection between requests. With `tls`, it verifies the server by that."""

    def __init__(self, route: Route, tls: ssl.SSLContext | None = None) -> None:
        self.target, self._route, self._tls = route.target, route, tls
        self._proxy = None if tls else route.proxy  # One that is sent the request itself.
        self._server: Peer | None = None

    def close(self) -> None:
        if self._server:
            self._server.socket.close()
        self._server = None

    def ask(
        self, method: bytes, path: str, headers: Headers, body: Iterable[bytes] | None = None
    ) -> h11.Response:
        """Sends a request, and returns the head of its answer."""
        host = str(self.target).removesuffix(":443" if self._tls else ":80")
        login = self._proxy.login if self._proxy else []
        asked = f"http://{host}{path}" if self._proxy else path
        fields = [(b"Host", host.encode()), *headers, *login]
        head = h11.Request(method=method, target=asked, headers=fields)
        # The server may have closed a kept connection, and a body cannot be sent twice.
        if self._server and body is None and self._server.start_next():
            with suppress(OSError, h11.ProtocolError):
                self._server.send_message(head)
                return self._server.response()
        self.close()
        self._server = Peer(self._connect(), h11.CLIENT)
        self._server.send_message(head, body or ())
        try:
            return self._server.response()
        except h11.ProtocolError:
            raise ConnectionError(f"{self.target} does not speak HTTP") from None

    def body(self) -> Iterator[bytes]:
        assert self._server
        return self._server.body()

    def answer(
        self,
        client: Peer,
        method: bytes,
        response: h11.Response,
        body: Iterable[bytes] | None = None,
    ) -> None:
        """Passes on the answer to the last request, as it arrives unless `body` stands for it."""
        assert self._server
        status, fields, given = response.status_code, end_to_end(response), dict(response.headers)
        if self._proxy and self._proxy.login and status >= 400:
            # A proxy's error page may quote the request, and so the proxy's password.
            fields, body = [pair for pair in fields if pair[0].lower() == b"www-authenticate"], ()
        reply = h11.Response(status_code=status, headers=fields, reason=response.reason)
        has_body = method != b"HEAD" and status not in WITHOUT_BODY
        is_sized = b"content-length" in given and b"transfer-encoding" not in given
        if body is None and has_body and is_sized:
            client.send(reply)
            self._server.copy_body(client, int(given[b"content-length"]))
        else:
            client.send_message(reply, self.body() if body is None else body)

    def _connect(self) -> socket.socket:
        if self._tls:
            return TlsSocket.start(self._route.open(), self._tls, self.target.host)
        return self._route.dial()
