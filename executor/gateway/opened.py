"""This module passes reads on to registries and mirrors, whose TLS the gateway opens.

A name alone does not say whether a job downloads from a host or uploads to it, nor which of a
CDN's sites it asks for. `reads.py` judges each request, and this module carries it.
"""

import re
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain

import h11

from executor.gateway import reads
from executor.gateway.authority import authority_for
from executor.gateway.hop import Hop
from executor.gateway.http import Peer
from executor.gateway.mirror_access import MirrorAccess
from executor.gateway.reads import NotARead
from executor.gateway.registries import GO_PROXY, UNWANTED
from executor.gateway.rules import Rules, Target
from executor.gateway.tls import TlsSocket
from executor.gateway.upstream import Forbidden, Route, route_to, tls_context

HANDSHAKE_TIMEOUT = 60.0
TLS_HANDSHAKE = b"\x16"
MOST_LOGINS, LONGEST_LOGIN, MOST_REALMS = 1024, 8192, 64
LARGEST_GRANT = 2**19  # Of an answer that is searched for logins.
LONGEST_QUOTE = 100
NEEDS_LOGIN = (401, 403, 404)
DISTRUST = re.compile(r"ALERT_(UNKNOWN_CA|BAD_CERTIFICATE|CERTIFICATE_UNKNOWN)")
WANTS_CERTIFICATE = re.compile(r"CERTIFICATE|HANDSHAKE_FAILURE|UNKNOWN_CA")
REALM = re.compile(rb'(?i)bearer .*?realm="https://([^"?]{1,200})')


class Registries:
    """Serves one program's requests to registries. Any thread may call it.

    `authorities` are trusted besides the host's. `on_refused` is told each target and the reason.
    """

    def __init__(
        self,
        rules: Rules,
        authorities: Sequence[str],
        on_refused: Callable[[Target, str], None],
        access: MirrorAccess | None = None,
    ) -> None:
        self._access = access or MirrorAccess()
        self._logins = self._access.logins()
        self._authority = authority_for(frozenset(each.host for each in rules.mirrors))
        self._of_mirrors: dict[Target, ssl.SSLContext] = {}
        self.opens = rules.opens
        self._rules, self._authorities, self._on_refused = rules, authorities, on_refused
        self._lock = threading.Lock()
        self._tls: ssl.SSLContext | None = None
        self._anonymous: dict[bytes, None] = {}  # The oldest first.
        self._no_login: set[Target] = set()
        self._realms: set[str] = set()  # Where registries have said that tokens are to be had.

    def speaks_tls(self, client: socket.socket, target: Target) -> bool:
        """Says whether a client uses TLS. A mirror's port does not tell, so its first byte does."""
        if target not in self._rules.mirrors:
            return target.port != 80
        client.settimeout(HANDSHAKE_TIMEOUT)
        return client.recv(1, socket.MSG_PEEK) == TLS_HANDSHAKE

    def accept(self, client: Peer, target: Target) -> Peer:
        """Answers a client's TLS as the target. The caller closes the new peer's socket."""
        client.socket.settimeout(HANDSHAKE_TIMEOUT)
        context = self._authority.context_for(*self._rules.names_of(target))
        try:
            return Peer(TlsSocket.start(client.socket, context), h11.SERVER)
        except ssl.SSLError as error:
            if DISTRUST.search(str(error)):  # Or the failure would be put down to the job's code.
                self._on_refused(target, "a program did not trust the gateway's certificate")
            raise

    def hop(self, route: Route, *, tls: bool) -> Hop:
        return Hop(route, self._context(route.target) if tls else None)

    def pass_on(self, client: Peer, request: h11.Request, url: str, hop: Hop) -> None:
        """Carries one request and its answer. Raises `Forbidden` unless it only reads."""
        target, path = hop.target, url.partition("?")[0]
        what = f"{request.method.decode()} {path}"[:LONGEST_QUOTE]
        try:
            self._require_own_name(request, target)
            bases = self._rules.mirrors.get(target, ())
            logins = self._logins if bases else ()
            read = reads.judge(request, target.host, url, self._anonymous, bases, logins)
            if read.known_at_proxy and not self._is_cached(read.known_at_proxy):
                raise NotARead("Go's proxy does not know that module")
            grants = read.is_batch or f"{target.host}{path}" in self._realms
            response = self._ask(client, request, url, hop, read, grants=grants)
        except NotARead as error:
            reason = f"{what} was refused, since {error}"
            if (target.host, path) not in UNWANTED:
                self._on_refused(target, reason)
            raise Forbidden(target, reason) from None
        except ssl.SSLError as error:
            if target not in self._rules.mirrors or not WANTS_CERTIFICATE.search(str(error)):
                raise
            # Only a tunnel would let the client show its own, and that would pass uploads too.
            self._on_refused(target, reason := "the gateway lacks a certificate that it needs")
            raise Forbidden(target, reason) from None
        if response.status_code in NEEDS_LOGIN and read.lost_login and target not in self._no_login:
            self._no_login.add(target)  # An install may ask for hundreds of packages in this way.
            self._on_refused(target, f"{what} went without its login, and failed")
        challenge = REALM.match(dict(response.headers).get(b"www-authenticate", b""))
        if challenge and len(self._realms) < MOST_REALMS:
            self._realms.add(challenge[1].decode("latin-1"))
        hop.answer(client, request.method, response, self._learn(hop.body()) if grants else None)

    def _ask(
        self,
        client: Peer,
        request: h11.Request,
        url: str,
        hop: Hop,
        read: reads.Read,
        *,
        grants: bool,
    ) -> h11.Response:
        # An answer that hands out logins must come uncompressed, to be read here.
        headers = [pair for pair in read.headers if not (grants and b"encoding" in pair[0])]
        body: Iterable[bytes] | None = None
        length = dict(request.headers).get(b"content-length")
        if read.is_batch:
            batch = reads.download_batch(b"".join(_bounded(client, reads.LARGEST_BATCH)))
            body, headers = [batch], [*headers, (b"content-length", b"%d" % len(batch))]
        elif request.method != b"POST":
            client.receive()  # The end of the request.
        else:
            is_chunked = b"transfer-encoding" in dict(request.headers)
            sized = (b"content-length", length or b"0")
            headers.append((b"transfer-encoding", b"chunked") if is_chunked else sized)
            body = _bounded(client, reads.LARGEST_BODY)
        return hop.ask(request.method, url, headers, body)

    def _require_own_name(self, request: h11.Request, target: Target) -> None:
        """Refuses a request for another site, which a CDN would serve from the same address."""
        given = dict(request.headers).get(b"host", target.host.encode()).decode("latin-1")
        named = Target.in_url(f"http://{given}")
        if not named or not (
            named.host == target.host or (named.is_loopback and target.is_loopback)
        ):
            raise NotARead(f"its Host header does not name {target.host}")

    def _is_cached(self, path: str) -> bool:
        route = route_to(Target(GO_PROXY, 443), self._rules)
        with closing(self.hop(route, tls=True)) as hop:
            return hop.ask(b"GET", path, [reads.CACHED_ONLY]).status_code == 200

    def _learn(self, pieces: Iterator[bytes]) -> Iterable[bytes]:
        """Notes the logins in an answer before the client has them, and returns the answer."""
        start = bytearray()
        for piece in pieces:
            start += piece
            if len(start) > LARGEST_GRANT:
                break
        with self._lock:
            found = (each for each in reads.logins_in(bytes(start)) if each)
            self._anonymous |= {each: None for each in found if len(each) <= LONGEST_LOGIN}
            for oldest in list(self._anonymous)[:-MOST_LOGINS]:
                del self._anonymous[oldest]
        return chain([bytes(start)] if start else [], pieces)

    def _context(self, target: Target) -> ssl.SSLContext:
        with self._lock:
            if target in self._rules.mirrors:
                if target not in self._of_mirrors:
                    self._of_mirrors[target] = self._access.context_for(target)
                return self._of_mirrors[target]
            if not self._tls:
                self._tls = tls_context(self._authorities)
            return self._tls


def _bounded(client: Peer, most: int) -> Iterator[bytes]:
    size = 0
    for piece in client.body():
        if (size := size + len(piece)) > most:
            raise NotARead(f"its body is over {most} bytes")
        yield piece
