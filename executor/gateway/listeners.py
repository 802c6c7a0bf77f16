"""This module lays out the gateway's listeners in a sandbox's network, and binds them.

The sandbox has no capabilities, so it can make a socket but not bind a low port or add an address.
The user who made its namespace may do both from outside, on sockets that were passed out. So no
process has to join the namespace, and no relay or socket file lies inside it.
"""

import os
import socket
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import ip_address
from pathlib import Path

from executor.gateway.names import Names
from executor.gateway.rules import Address, Rules, Target

LOOPBACK = "127.0.0.1"
# With only 127.0.0.1, `getaddrinfo` takes the host to have no IPv4, and fails under AI_ADDRCONFIG.
GATEWAY_ADDRESS = "127.0.0.2"
# A job cannot bind ports below 1024, so these take none that it could want.
PROXY_PORT, DNS_PORT, PORTS_FOR_ANY_NAME = 1023, 53, (22, 80, 443)
OWN_NAMES = ("localhost", ".localhost", LOOPBACK, "::1", "0.0.0.0")
BACKLOG = 1024
NETLINK = (socket.AF_NETLINK, socket.SOCK_RAW)
RTM_NEWADDR, CREATE_AND_ACKNOWLEDGE, IFA_LOCAL, IFA_F_NODAD, LOOPBACK_INDEX = 20, 0x405, 2, 2, 1


class Purpose(Enum):
    """Says what the gateway does with what arrives at a listener."""

    DNS = auto()
    PROXY = auto()
    BY_ADDRESS = auto()  # The address at which it arrives gives the name.
    FORWARD = auto()
    ABSTRACT = auto()
    SERVICE = auto()


@dataclass(frozen=True)
class Listener:
    """Describes one listener. An abstract socket has its name for a host, and no port."""

    purpose: Purpose
    host: str
    port: int = 0
    target: Target | None = None  # Where a forward leads.

    @property
    def kind(self) -> tuple[int, int]:
        """Returns the family and the type of its socket."""
        if self.purpose is Purpose.ABSTRACT:
            return socket.AF_UNIX, socket.SOCK_STREAM
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        return family, socket.SOCK_DGRAM if self.purpose is Purpose.DNS else socket.SOCK_STREAM


def lay_out(rules: Rules, names: Names, service_port: int | None) -> list[Listener]:
    """Lists the listeners that a program with these rules needs."""
    listeners = [Listener(Purpose.SERVICE, LOOPBACK, service_port)] if service_port else []
    listeners += [
        Listener(Purpose.DNS, GATEWAY_ADDRESS, DNS_PORT),
        Listener(Purpose.PROXY, GATEWAY_ADDRESS, PROXY_PORT),
        *(Listener(Purpose.BY_ADDRESS, "0.0.0.0", port) for port in PORTS_FOR_ANY_NAME),
        *(Listener(Purpose.ABSTRACT, name) for name in rules.abstract_sockets),
    ]
    for target in rules.exact_targets:
        if address := target.address:
            host = LOOPBACK if address.is_unspecified else target.host
        elif target.is_loopback:
            host = LOOPBACK
        elif target.port not in PORTS_FOR_ANY_NAME:
            host = names.address_of(target.host)
        else:
            continue
        listeners.append(Listener(Purpose.FORWARD, host, target.port, target))
    first: dict[object, Listener] = {}
    for each in listeners:
        first.setdefault((each.kind, each.host, each.port), each)
    return list(first.values())


def socket_kinds(listeners: Iterable[Listener]) -> list[tuple[int, int]]:
    """Lists the sockets that the sandbox must make for `bind`."""
    return [(int(family), int(type)) for family, type in (NETLINK, *(e.kind for e in listeners))]


def bind(listeners: Sequence[Listener], sockets: Sequence[socket.socket]) -> None:
    """Binds the sandbox's sockets, and closes the first, which only serves to add addresses."""
    with sockets[0] as netlink:
        hosts = (ip_address(each.host) for each in listeners if each.target)
        for address in {ip_address(GATEWAY_ADDRESS), *(a for a in hosts if not a.is_loopback)}:
            _add_address(netlink, address)
    for listener, sock in zip(listeners, sockets[1:], strict=True):
        if listener.purpose is Purpose.ABSTRACT:
            sock.bind(f"\0{listener.host}")
        else:
            if listener.port in PORTS_FOR_ANY_NAME:  # A forward may share one of these.
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sock.bind((listener.host, listener.port))
        if listener.purpose is not Purpose.DNS:
            sock.listen(BACKLOG)


def local_names(rules: Rules) -> dict[str, list[str]]:
    """Returns the names that stay inside the sandbox, by address.

    They are the host's own name and its names for loopback, but for those that lead out.
    """
    found = {LOOPBACK: ["localhost", socket.gethostname()]}
    with suppress(OSError):
        for row in Path("/etc/hosts").read_text(errors="replace").splitlines():
            address, *names = row.partition("#")[0].split() or [""]
            if address.startswith("127.") or address == "::1":
                found.setdefault(address, []).extend(names)
    leading_out = {target.host for target in rules.exact_targets if not target.is_loopback}
    return {
        address: [name for name in dict.fromkeys(names) if name.lower() not in leading_out]
        for address, names in found.items()
    }


def resolver_files(local: dict[str, list[str]]) -> dict[str, str]:
    """Returns the text of the files that send a sandbox's lookups to the stub DNS, by path."""
    rows = (f"{address} {' '.join(names)}\n" for address, names in local.items() if names)
    return {"/etc/hosts": "".join(rows), "/etc/resolv.conf": f"nameserver {GATEWAY_ADDRESS}\n"}


def _add_address(netlink: socket.socket, address: Address) -> None:
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    body = struct.pack("BBBBI", family, address.max_prefixlen, IFA_F_NODAD, 0, LOOPBACK_INDEX)
    body += struct.pack("HH", 4 + len(address.packed), IFA_LOCAL) + address.packed
    head = struct.pack("IHHII", 16 + len(body), RTM_NEWADDR, CREATE_AND_ACKNOWLEDGE, 1, 0)
    netlink.sendto(head + body, (0, 0))
    if code := -struct.unpack_from("i", netlink.recv(4096), len(head))[0]:
        raise OSError(code, os.strerror(code))
