"""This module is the HTTP proxy that a sandbox's proxy variables name.

It opens a tunnel for CONNECT, and never looks inside. A plain request is judged by its URL and
sent on by itself, so a connection that was allowed one host cannot go on to ask for another.
"""

import hmac
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import h11

from executor.config.network import explain_refusals
from executor.gateway.http import IDLE_TIMEOUT, Peer, end_to_end
from executor.gateway.relay import relay
from executor.gateway.rules import Target
from executor.gateway.upstream import Forbidden, ProxyRefusal, Route
from executor.process.clock import now

HEAD_TIMEOUT = 60.0
LINGER = 1.0

Router = Callable[[Target, str], Route]  # Given a target and a scheme. It raises `Forbidden`.


def serve_proxy(
    sock: socket.socket, router: Router, *, login: bytes | None = None, only: Target | None = None
) -> None:
    """Serves one client. With `only`, it takes us for that server, and not for a proxy."""
    client = Peer(sock, h11.SERVER)
    try:
        while isinstance(request := client.receive(now() + HEAD_TIMEOUT), h11.Request):
            given = dict(request.headers).get(b"proxy-authorization", b"")
            if login and not hmac.compare_digest(given, login):
                challenge = ("proxy-authenticate", 'Basic realm="executor"')
                return _refuse(client, 407, "This proxy serves one job.", challenge)
            if request.method == b"CONNECT" and not only:
                return _tunnel(client, request, router)
            _forward(client, request, router, only)
            if (client.state.our_state, client.state.their_state) != (h11.DONE, h11.DONE):
                break
            client.state.start_next_cycle()
    except Forbidden as error:
        _refuse(client, 403, explain_refusals([str(error.target)]))
    except (h11.ProtocolError, ValueError):
        _refuse(client, 400, "The sandbox's proxy cannot pass on this request.")
    except ProxyRefusal as error:
        # Tools show only the status of a failed tunnel, and these two name the cause.
        status = error.status if error.status in (403, 407) else 502
        _refuse(client, status, f"The sandbox got no tunnel: {error}")
    except OSError as error:
        _refuse(client, 502, f"The sandbox's proxy got no answer: {error}")
    return None


def _tunnel(client: Peer, request: h11.Request, router: Router) -> None:
    host, _, port = request.target.decode().rpartition(":")
    with router(Target.of(host.strip("[]"), int(port)), "https").open() as server:
        client.receive(now() + HEAD_TIMEOUT)  # The end of the request.
        client.send(h11.Response(status_code=200, headers=[], reason="Connection established"))
        relay(client.socket, server, IDLE_TIMEOUT, client.state.trailing_data[0])


def _forward(client: Peer, request: h11.Request, router: Router, only: Target | None) -> None:
    url = request.target.decode()
    url = f"http://{only}{url}" if only and url.startswith("/") else url
    parts, target = urlsplit(url), Target.in_url(url)
    # A company's proxy would answer TRACE with the request, and so with its own password.
    if parts.scheme != "http" or not target or request.method.upper() in (b"TRACE", b"CONNECT"):
        raise ValueError(url)
    route, host = router(target, "http"), str(target).removesuffix(":80")
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    login = route.proxy.login if route.proxy else []
    headers = [(b"Host", host.encode()), *end_to_end(request), (b"Connection", b"close"), *login]
    asked = f"http://{host}{path}" if route.proxy else path
    with route.dial() as sock:
        server = Peer(sock, h11.CLIENT)
        head = h11.Request(method=request.method, target=asked, headers=headers)
        server.send_message(head, client.body())
        try:
            response = server.response()
        except h11.ProtocolError:
            raise ConnectionError(f"{target} does not speak HTTP") from None
        status, fields, body = response.status_code, end_to_end(response), server.body()
        if login and status >= 400:  # A proxy's error page may quote the request, too.
            fields = [pair for pair in fields if pair[0].lower() == b"www-authenticate"]
            body = iter(())
        reply = h11.Response(status_code=status, headers=fields, reason=response.reason)
        client.send_message(reply, body)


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
