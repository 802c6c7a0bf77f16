"""The stub DNS serves clients that ignore proxies. It asks no other server, so it leaks nothing.

It gives each name a loopback address of its own. The address at which a connection then arrives
tells the gateway the name, with no need to read TLS. A name that will be refused gets one too, so
that the refusal can be recorded with its port.
"""

import struct
from contextlib import suppress
from ipaddress import IPv4Address

from executor.gateway.rules import Target

FIRST_ADDRESS = IPv4Address("127.77.0.1")
MOST_NAMES = 16384
HEADER = struct.Struct("!HHHHHH")
RESPONSE, OPCODE, RECURSION_DESIRED, RECURSION_AVAILABLE = 0x8000, 0x7800, 0x0100, 0x0080
FORMAT_ERROR, SERVER_FAILURE, NO_SUCH_NAME = 1, 2, 3
IPV4_QUESTION = b"\0\1\0\1"  # Type A, class IN.
ANSWER = b"\xc0\x0c" + IPV4_QUESTION + struct.pack("!IH", 3600, 4)  # The address follows.


class Names:
    """Hands out the addresses, and answers queries. Only one thread may add to it."""

    def __init__(self) -> None:
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def address_of(self, name: str) -> str:
        """Returns a name's address, which it is given on first use."""
        if name not in self._addresses:
            address = self._addresses[name] = str(FIRST_ADDRESS + len(self._addresses))
            self._names[address] = name
        return self._addresses[name]

    def name_at(self, address: str) -> str | None:
        return self._names.get(address)

    def answer(self, query: bytes) -> bytes | None:
        """Returns the reply to a datagram, or None if it is no query."""
        if len(query) < HEADER.size or HEADER.unpack_from(query)[1] & RESPONSE:
            return None
        number, flags, questions, *_ = HEADER.unpack_from(query)

        def reply(code: int, question: bytes = b"", answer: bytes = b"") -> bytes:
            bits = RESPONSE | flags & (OPCODE | RECURSION_DESIRED) | RECURSION_AVAILABLE | code
            return HEADER.pack(number, bits, bool(question), bool(answer), 0, 0) + question + answer

        if flags & OPCODE or questions != 1 or not (parsed := _question(query[HEADER.size :])):
            return reply(FORMAT_ERROR)
        name, question = parsed
        if name is None or name.endswith((".invalid", ".arpa")):
            return reply(NO_SUCH_NAME, question)
        if not question.endswith(IPV4_QUESTION):
            return reply(0, question)
        if name.endswith(".localhost"):
            return reply(0, question, ANSWER + bytes([127, 0, 0, 1]))
        if name not in self._addresses and len(self._addresses) >= MOST_NAMES:
            return reply(SERVER_FAILURE, question)
        return reply(0, question, ANSWER + IPv4Address(self.address_of(name)).packed)


def _question(body: bytes) -> tuple[str | None, bytes] | None:
    """Returns the host name asked for, if it is one, and the whole question. None if malformed."""
    labels, at = [], 0
    while at < min(len(body), 255) and 0 < body[at] < 64:
        labels.append(body[at + 1 : at + 1 + body[at]])
        at += 1 + body[at]
    if len(body) < at + 5 or body[at]:
        return None
    name = None
    if not any(b"." in label or b":" in label for label in labels):
        with suppress(ValueError):
            name = Target.of(b".".join(labels).decode("ascii"), 443).host
    return name, body[: at + 5]
