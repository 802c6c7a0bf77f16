"""This module defines the settings that say what a sandboxed program may reach."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, NamedTuple

from executor.model.errors import some_of
from executor.model.fields import Rule, integer, line, shown

WEB_PORTS = (80, 443)
MOST_EXPLAINED = 10
# The sandbox's kernel refuses these connections itself, so only the program's words show them.
FAILED_CONNECTION = (
    r"(?i)connection refused|ECONNREFUSED|ENETUNREACH|network is unreachable|"
    r"(could not|couldn't|can't|cannot|failed to|unable to) connect"
)
OWN_NETWORK_ADVICE = (
    "A connection failed, and the sandbox may be why: it has a network of its own. If the job "
    "needs a port of the host's, add it to `forward_ports` in the settings; if another machine's, "
    'add "name:port" to `allow_hosts`.'
)
_LOOPBACK = re.compile(r"(.*\.)?localhost|127\.0\.0\.1")
_LABEL = r"[a-z0-9_][a-z0-9_-]{0,62}"
HOST_NAME = rf"(?=.{{1,253}}(?::|\Z)){_LABEL}(?:\.{_LABEL})*"
_PATTERN = rf"(?:\[([0-9a-f.]*:[0-9a-f:.]+)]|((?:\*\.)?{HOST_NAME}))(?::([0-9]{{1,5}}))?"


class NetworkUse(StrEnum):
    REGISTRIES = "registries"
    NONE = "none"
    PUBLIC = "public"
    HOST = "host"


class HostPattern(NamedTuple):
    """Names a host, or with `*.` all hosts below a domain. With no port it means 80 and 443."""

    host: str
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "HostPattern":
        found = re.fullmatch(_PATTERN, text.strip().lower())
        if not found or (found[3] and not 0 < int(found[3]) < 2**16):
            raise ValueError(
                'must read as "cdn.example.com", "*.example.com" or "example.com:8443", '
                f"not {shown(text)}"
            )
        return cls(found[1] or found[2], int(found[3]) if found[3] else None)


def explain_refusals(refused: Sequence[str]) -> str:
    """Names refused targets, each "name:port", with the settings that would allow them."""
    lists: dict[str, list[str]] = {}
    for target in refused[:MOST_EXPLAINED]:
        host, _, port = target.rpartition(":")
        if _LOOPBACK.fullmatch(host):
            lists.setdefault("forward_ports", []).append(port)
        else:
            entry = host if port in map(str, WEB_PORTS) else target
            lists.setdefault("allow_hosts", []).append(f'"{entry}"')
    lines = (f"`{name} = [{', '.join(dict.fromkeys(each))}]`" for name, each in lists.items())
    # What was refused may have been a push or an upload, which the same line would let through.
    caution = " The job can then send anything there." if "allow_hosts" in lists else ""
    return (
        f"The sandbox refused a request to {some_of(list(refused), MOST_EXPLAINED)}. "
        f"If the job needs that, add {' and '.join(lines)} to the settings.{caution}"
    )


def _host(value: object) -> str:
    HostPattern.parse(text := line(value))
    return text


def _port(value: object) -> int:
    if (port := integer(value, least=1)) >= 2**16:
        raise ValueError(f"must be a port, at most 65535, not {port}")
    return port


AllowedHost = Annotated[str, Rule(_host)]
Port = Annotated[int, Rule(_port)]
