"""This module is the HTTP proxy that a sandbox's proxy variables name.

CONNECT gives a tunnel, unless it leads to a registry: then the requests inside are read, and go to
`opened.py`. A plain request is judged by its URL and sent on by itself, so a connection that was
allowed one host cannot go on to ask for another.
"""

import hmac
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from urllib.parse import urlsplit

import h11

from executor.config.network import explain_refusals
from executor.gateway.hop import Hop
from executor.gateway.http import IDLE_TIMEOUT, Peer, end_to_end
from executor.gateway.opened import Registries
from executor.gateway.relay import relay
from executor.gateway.rules import Target
from executor.gateway.upstream import Forbidden, ProxyRefusal, Route
from executor.process.clock import now

HEAD_TIMEOUT = 60.0
LINGER = 1.0

Router = Callable[[Target, str], Route]  # Given a target and a scheme. It raises `Forbidden`.


def serve_proxy(
    sock: socket.socket,
    router: Router,
    registries: Registries,
    *,
    login: bytes | None = None,
    only: Target | None = None,
) -> None:
    """Serves one client. With `only`, it takes us for that server, and not for a proxy."""
    client = Peer(sock, h11.SERVER)
    with _explaining(client):
        for request in _requests(client):
            given = dict(request.headers).get(b"proxy-authorization", b"")
            if login and not hmac.compare_digest(given, login):
                challenge = ("proxy-authenticate", 'Basic realm="executor"')
                return _refuse(client, 407, "This proxy serves one job.", challenge)
            if request.method == b"CONNECT" and not only:
                return _tunnel(client, request, router, registries)
            _forward(client, request, router, registries, only)
    return None


def serve_registry(sock: socket.socket, route: Route, registries: Registries) -> None:
    """Serves a client that takes us for a registry, with TLS or without."""
    client, tls = Peer(sock, h11.SERVER), registries.speaks_tls(sock, route.target)
    with ExitStack() as stack:
        if tls:
            client = registries.accept(client, route.target)
            stack.enter_context(client.socket)
        hop = stack.enter_context(closing(registries.hop(route, tls=tls)))
        with _explaining(client):
            for request in _requests(client):
                registries.pass_on(client, request, request.target.decode(), hop)


def _requests(client: Peer) -> Iterator[h11.Request]:
    """Yields a connection's requests. One that idles after an answer ends with no error."""
    request = client.receive(now() + HEAD_TIMEOUT)
    while isinstance(request, h11.Request):
        yield request
        try:
            request = client.start_next() and client.receive(now() + HEAD_TIMEOUT)
        except TimeoutError:
            return


@contextmanager
def _explaining(client: Peer) -> Iterator[None]:
    """Answers the client with the cause of whatever ends the block."""
    try:
        yield
    except Forbidden as error:
        _refuse(client, 403, f"{error.reason}{explain_refusals([str(error.target)])}")
    except (h11.ProtocolError, ValueError) as error:
        if isinstance(error, OSError):  # A certificate that does not verify is both.
            _refuse(client, 502, f"The sandbox's proxy does not trust the server: {error}")
        else:
            _refuse(client, 400, "The sandbox's proxy cannot pass on this request.")
    except ProxyRefusal as error:
        # Tools show only the status of a failed tunnel, and these two name the cause.
        status = error.status if error.status in (403, 407) else 502
        _refuse(client, status, f"The sandbox got no tunnel: {error}")
    except OSError as error:
        _refuse(client, 502, f"The sandbox's proxy got no answer: {error}")


def _tunnel(client: Peer, request: h11.Request, router: Router, registries: Registries) -> None:
    host, _, port = request.target.decode().rpartition(":")
    target = Target.of(host.strip("[]"), int(port))
    route, established = router(target, "https"), "Connection established"
    with ExitStack() as stack:
        server = None if registries.opens(target) else stack.enter_context(route.open())
        client.receive(now() + HEAD_TIMEOUT)  # The end of the request.
        if (early := client.state.trailing_data[0]) and not server:
            raise ValueError("the client did not wait for its tunnel")
        client.send(h11.Response(status_code=200, headers=[], reason=established))
        if server:
            relay(client.socket, server, IDLE_TIMEOUT, early)
        else:
            serve_registry(client.socket, route, registries)


def _forward(
    client: Peer, request: h11.Request, router: Router, registries: Registries, only: Target | None
) -> None:
    url = request.target.decode()
    url = f"http://{only}{url}" if only and url.startswith("/") else url
    parts, target = urlsplit(url), Target.in_url(url)
    # A company's proxy would answer TRACE with the request, and so with its own password.
    if parts.scheme != "http" or not target or request.method.upper() in (b"TRACE", b"CONNECT"):
        raise ValueError(url)
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    with closing(Hop(router(target, "http"))) as hop:
        if registries.opens(target):
            registries.pass_on(client, request, path, hop)
        else:
            headers = [*end_to_end(request), (b"Connection", b"close")]
            response = hop.ask(request.method, path, headers, client.body())
            hop.answer(client, request.method, response)


def _refuse(client: Peer, status: int, text: str, *headers: tuple[str, str]) -> None:
    """Answers with an error, unless an answer has begun."""
    with suppress(OSError, h11.ProtocolError):
        client.refuse(status, text, *headers)
        # Closing with a body unread would reset the connection, and could lose the answer.
        client.socket.shutdown(socket.SHUT_WR)
        client.socket.settimeout(LINGER)
        give_up = now() + LINGER
        while client.socket.recv(2**16) and now() < give_up:
            pass
