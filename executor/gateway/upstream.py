"""This module makes the gateway's connections to the outside, through a company's proxy if any."""

import base64
import encodings.idna  # noqa: F401  `getaddrinfo` would import it after the fork.
import os
import socket
import ssl
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from ipaddress import ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

import h11
import psutil

from executor.gateway.http import Peer
from executor.gateway.relay import relay
from executor.gateway.rules import Address, Reach, Rules, Target, reach_needed
from executor.process.clock import now
from executor.process.environment import CA_FILES

CONNECT_TIMEOUT = 30.0
ADDRESS_TIMEOUT = 4.0  # For an address after which there is another to try.


class Forbidden(OSError):
    """Says that the rules do not allow a target."""

    def __init__(self, target: Target, why: str = "") -> None:
        super().__init__(f"{target} is not allowed")
        self.target = target
        self.reason = why and f"A job may only download from {target.host}. {why}. "


class ProxyRefusal(ConnectionError):
    """Says that the company's proxy did not open a tunnel."""

    def __init__(self, at: Target, status: int) -> None:
        super().__init__(f"the host's proxy at {at} answered {status}")
        self.status = status


@dataclass(frozen=True)
class CompanyProxy:
    """Describes the proxy through which the host reaches the outside."""

    at: Target
    tls: bool
    login: list[tuple[bytes, bytes]] = field(repr=False)  # The header, if it needs one.


def proxy_for(target: Target, scheme: str, env: Mapping[str, str]) -> CompanyProxy | None:
    """Returns the proxy that the usual variables name for a target, if any."""

    def variable(name: str) -> str:
        return env.get(name) or env.get(name.upper(), "")

    url = variable(f"{scheme}_proxy") or variable("all_proxy")
    exempt = variable("no_proxy").lower().replace(",", " ").split()
    if not url or target.is_loopback or any(_exempts(entry, target) for entry in exempt):
        return None
    url = url if "://" in url else f"http://{url}"
    if not url.lower().startswith(("http://", "https://")) or not (at := Target.in_url(url)):
        raise ConnectionError(f"the host's {scheme}_proxy is not an http:// or https:// URL")
    parts, login = urlsplit(url), []
    if parts.username:
        pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
        login = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair))]
    return CompanyProxy(at, parts.scheme == "https", login)


@dataclass(frozen=True)
class Route:
    """Says how to reach a target that was allowed: by a proxy, or at the addresses checked."""

    target: Target
    proxy: CompanyProxy | None
    addresses: Sequence[str] = ()

    def dial(self) -> socket.socket:
        """Connects to the next hop, which is the proxy if there is one."""
        if not (proxy := self.proxy):
            return _dial(self.addresses, self.target.port)
        sock = _dial(_resolve(proxy.at), proxy.at.port)
        return _bridged(_secure(sock, proxy.at.host, _hosts_context())) if proxy.tls else sock

    def open(self) -> socket.socket:
        """Returns a connection that leads to the target itself."""
        with _closed_on_error(self.dial()) as sock:
            if self.proxy:
                _tunnel(sock, self.target, self.proxy)
            return sock


def route_to(target: Target, rules: Rules, scheme: str = "https") -> Route:
    """Resolves a target once, and keeps the addresses that the rules allow. Raises `Forbidden`."""
    if not (reach := rules.reach(target)):
        raise Forbidden(target)
    proxy = None if target in rules.forwarded else proxy_for(target, scheme, os.environ)
    # Behind a proxy the host often cannot resolve outside names, and the proxy resolves them anew.
    if proxy and not target.address and reach > Reach.PUBLIC:
        return Route(target, proxy)
    try:
        found = _resolve(target)
    except socket.gaierror:
        if not proxy or "." not in target.host:
            raise
        return Route(target, proxy)
    own = _own_addresses() if reach < Reach.ANYWHERE else ()
    allowed = [each for each in found if reach_needed(ip_address(each), own) <= reach]
    if not allowed or (proxy and allowed != found):
        raise Forbidden(target)
    return Route(target, proxy, allowed)


def connect(host: str, port: int, *, tls: bool = False) -> socket.socket:
    """Connects to a host of our own choosing, which no job's rules bind."""
    try:
        target = Target.of(host, port)
    except ValueError:
        raise ConnectionError(f"{host!r} is not a host name") from None
    sock = route_to(target, Rules(anyone=Reach.ANYWHERE), "https" if tls else "http").open()
    sock = _secure(sock, target.host, _hosts_context()) if tls else sock
    sock.settimeout(None)
    return sock


def _exempts(entry: str, target: Target) -> bool:
    """Says whether an entry of NO_PROXY covers a target: a domain, an address or a network."""
    if address := target.address:
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
    domain = f".{entry.lstrip('*.')}"
    return entry == "*" or any(f".{name}".endswith(domain) for name in (target.host, target))


def _resolve(target: Target) -> list[str]:
    found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


def _own_addresses() -> set[Address]:
    entries = (entry for each in psutil.net_if_addrs().values() for entry in each)
    families = (socket.AF_INET, socket.AF_INET6)
    return {ip_address(e.address.partition("%")[0]) for e in entries if e.family in families}


def _dial(addresses: Sequence[str], port: int) -> socket.socket:
    give_up = now() + CONNECT_TIMEOUT
    for address in addresses[:-1]:
        if now() < give_up:
            with suppress(OSError):
                return _dial_one(address, port, ADDRESS_TIMEOUT)
    return _dial_one(addresses[-1], port, max(give_up - now(), ADDRESS_TIMEOUT))


def _dial_one(address: str, port: int, timeout: float) -> socket.socket:
    sock = socket.create_connection((address, port), timeout)
    sock.settimeout(CONNECT_TIMEOUT)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock


def _tunnel(sock: socket.socket, target: Target, proxy: CompanyProxy) -> None:
    peer, where = Peer(sock, h11.CLIENT), str(target).encode()
    headers = [(b"Host", where), *proxy.login]
    try:
        peer.send_message(h11.Request(method="CONNECT", target=where, headers=headers))
        # A byte at a time, since what follows the head belongs to the tunnel.
        status = peer.response(now() + CONNECT_TIMEOUT, read_size=1).status_code
    except h11.ProtocolError:
        raise ConnectionError(f"the host's proxy at {proxy.at} does not speak HTTP") from None
    if status // 100 != 2:
        raise ProxyRefusal(proxy.at, status)


def _secure(sock: socket.socket, host: str, context: ssl.SSLContext) -> socket.socket:
    with _closed_on_error(sock):
        return context.wrap_socket(sock, server_hostname=host)


def tls_context(authorities: Iterable[str | bytes] = ()) -> ssl.SSLContext:
    """Trusts the system's authorities, those that the usual variables name, and these."""
    context = ssl.create_default_context()
    # Python 3.13 would refuse many a company's authority that package managers accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    named = {os.environ[name] for name in CA_FILES if os.environ.get(name)}
    for file in named - {ssl.get_default_verify_paths().cafile}:
        with suppress(OSError):
            context.load_verify_locations(file)
    for each in filter(None, authorities):
        with suppress(ssl.SSLError):
            context.load_verify_locations(cadata=each)
    return context


_hosts_context = cache(tls_context)


def _bridged(secured: socket.socket) -> socket.socket:
    """Returns a plain socket for one that speaks TLS, since `ssl` cannot wrap a socket twice."""
    ours, theirs = socket.socketpair()

    def carry() -> None:
        with theirs, secured, suppress(OSError):
            relay(theirs, secured, None)

    threading.Thread(target=carry, daemon=True).start()
    return ours


@contextmanager
def _closed_on_error(sock: socket.socket) -> Iterator[socket.socket]:
    try:
        yield sock
    except BaseException:
        sock.close()
        raise
