"""From an agent's output, in chunks of any size, to its events, in bounded memory."""

import json
from collections.abc import Iterator

from executor.agents.adapter import Adapter
from executor.agents.events import Event

LONGEST_LINE = 8 * 2**20


class Lines:
    """A line that is too long comes out as None."""

    def __init__(self, longest: int = LONGEST_LINE) -> None:
        self._longest = longest
        self._partial: bytearray | None = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        *whole, rest = data.split(b"\n")
        for ending in whole:
            self._extend(ending)
            line, self._partial = self._partial, bytearray()
            yield None if line is None else bytes(line)
        self._extend(rest)

    def _extend(self, data: bytes) -> None:
        if self._partial is not None and len(self._partial) + len(data) <= self._longest:
            self._partial += data
        else:
            self._partial = None


def events_in(adapter: Adapter, line: bytes) -> list[Event] | None:
    """None where the line is not one of the agent's messages."""
    try:
        message = json.loads(line)
        return list(adapter.translate(message)) if isinstance(message, dict) else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
