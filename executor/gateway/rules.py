"""The rules decide which names and addresses a program may reach. Nothing here does any I/O.

A name is judged first, and earns a `Reach`. Each address that it resolves to is then judged against
that reach, so a public name cannot lead into the host or the network around it.
"""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import urlsplit

from executor.config.network import HOST_NAME, WEB_PORTS, HostPattern

Address = IPv4Address | IPv6Address

MOST_LISTED_PORTS = 20
DEFAULT_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ssh": 22, "git": 9418}
# A cloud's own services, at addresses that are not link-local.
CLOUD_SERVICES = frozenset(map(ip_address, ("168.63.129.16", "100.100.100.200", "fd00:ec2::254")))
NAT64 = ip_network("64:ff9b::/96")
GLOBAL_UNICAST = ip_network("2000::/3")
IETF_PROTOCOLS = ip_network("192.0.0.0/24")  # Older Pythons call most of it global.
# These are set aside for documentation and benchmarks, so no network's own machines are there.
RESERVED = [
    ip_network(n) for n in ("192.0.2.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24")
]

_NAME = re.compile(HOST_NAME)


class Reach(IntEnum):
    """Says how far a name may lead. Each includes those before it."""

    NOWHERE = 0
    PUBLIC = 1
    PROXIED = 2  # Reserved ranges, in which transparent proxies and caches give out addresses.
    PRIVATE = 3  # The network around the host.
    ANYWHERE = 4  # The host itself, and link-local addresses.


class Target(NamedTuple):
    """Holds a checked host name or address, with a port."""

    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> "Target":
        """Returns the one spelling of a target. Raises `ValueError` for what is none."""
        host = host.lower().removesuffix(".")
        if not 0 < port < 2**16 or "%" in host:
            raise ValueError("not a host and a port")
        return cls(host if _NAME.fullmatch(host) else str(IPv6Address(host)), port)

    @classmethod
    def in_url(cls, url: str) -> "Target | None":
        """Returns where a URL leads, or None if it names no host and port."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port or DEFAULT_PORTS[parts.scheme.rpartition("+")[2]]
            return cls.of(parts.hostname or "", port)
        except (ValueError, KeyError):
            return None

    @property
    def address(self) -> Address | None:
        """Returns the host as an address, if it is written as one."""
        if not (self.host[-1:].isdigit() or ":" in self.host):
            return None
        try:
            return ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        if address := self.address:
            return address.is_loopback or address.is_unspecified
        return f".{self.host}".endswith(".localhost")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Lists what one program may reach."""

    anyone: Reach = Reach.NOWHERE  # How far a name may lead that is on none of the lists.
    listed: Sequence[HostPattern] = ()  # These may not lead to private addresses.
    named: Sequence[HostPattern] = ()  # By the operator, so they may be private.
    forwarded: Sequence[Target] = ()  # Named too, and never reached through a proxy.
    abstract_sockets: Sequence[str] = ()  # Of the host, which appear under the same names.
    opened: Sequence[HostPattern] = ()  # Where these are reached, on any port, it is only to read.
    tunnelled: Sequence[HostPattern] = ()  # The operator's exceptions to that.
    # These are only read too. Each has the paths of its URLs, and none is among `opened`.
    mirrors: Mapping[Target, Sequence[str]] = field(default_factory=dict)

    def reach(self, target: Target) -> Reach:
        """Returns how far a target's name may lead. Only an exact name leads to the host itself."""
        named = [pattern for pattern in self.named if _matches(pattern, target)]
        if target in self.forwarded or any(pattern.host == target.host for pattern in named):
            return Reach.ANYWHERE
        if named:
            return max(self.anyone, Reach.PRIVATE)
        return max(self.anyone, Reach.PROXIED) if self.lists(target) else self.anyone

    def opens(self, target: Target) -> bool:
        """Says whether the gateway reads each request to a target, and passes only reads."""
        if target in self.forwarded or any(_matches(each, target) for each in self.tunnelled):
            return False
        return target in self.mirrors or self.is_registry(target)

    def is_registry(self, target: Target) -> bool:
        return any(_matches(HostPattern(each.host, target.port), target) for each in self.opened)

    def names_of(self, target: Target) -> list[str]:
        """Returns the hosts by which a client may know a target. Loopback's share a listener."""
        alike = (each for each in self.mirrors if each.port == target.port and each.is_loopback)
        others = [each.host for each in alike if each != target] if target.is_loopback else []
        return [target.host, *others]

    def lists(self, target: Target) -> bool:
        return any(_matches(pattern, target) for pattern in self.listed)

    @property
    def exact_targets(self) -> list[Target]:
        """Returns each host and port that the operator or the job has spelt out."""
        # A submitter's addresses are left to the proxy: not every one can be bound.
        by_name = (Target(host, port) for host, port in self.listed if port)
        listed = [target for target in by_name if not (target.address or target.is_loopback)]
        spelt = (
            Target(pattern.host, port)
            for pattern in self.named
            if not pattern.host.startswith("*")
            for port in ([pattern.port] if pattern.port else WEB_PORTS)
        )
        return list(dict.fromkeys([*self.forwarded, *spelt, *listed[:MOST_LISTED_PORTS]]))


def reach_needed(address: Address, own: Container[Address] = ()) -> Reach:
    """Returns the reach that a name needs to lead to an address. `own` holds the host's."""
    if isinstance(address, IPv6Address) and address not in own:
        translated = IPv4Address(int(address) % 2**32) if address in NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    is_local = address.is_loopback or address.is_unspecified or address.is_link_local
    if is_local or address.is_multicast or address in own or address in CLOUD_SERVICES:
        return Reach.ANYWHERE
    if any(address in network for network in RESERVED):
        return Reach.PROXIED
    is_routed = address in GLOBAL_UNICAST if address.version == 6 else address not in IETF_PROTOCOLS
    return Reach.PUBLIC if is_routed and address.is_global else Reach.PRIVATE


def _matches(pattern: HostPattern, target: Target) -> bool:
    if target.port not in ([pattern.port] if pattern.port else WEB_PORTS):
        return False
    if pattern.host.startswith("*"):
        return target.host.endswith(pattern.host[1:]) and not target.address
    return target.host == pattern.host
