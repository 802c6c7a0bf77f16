"""A redactor replaces known secrets with a mark, in text and in streams.

A stream gives the same result however it is cut into pieces, because it holds back any tail that
could be the start of a secret.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from executor.secrets.finder import Finder

MARK = b"[redacted]"
LOOK_BEHIND = 32
OPEN_ESCAPE = rb"(?<!\\)(?:\\\\)*(\\(?:u[\da-fA-F]{0,3})?)\Z"


class Redactor:
    """Knows a set of secrets, and is false while that is empty.

    The search's modules are imported only once there is a secret, so other jobs never pay for them.
    """

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._finders: dict[bool, Finder] = {}

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def add(self, secret: str) -> None:
        """Learns a secret, unless it is too short. It counts at once, also in open streams."""
        if not secret:
            return
        from executor.secrets.encodings import SHORTEST

        secret = secret.strip()
        if len(secret) >= SHORTEST and secret not in self._secrets:
            self._secrets.add(secret)
            self._finders.clear()

    def finder(self, *, certain: bool = False) -> "Finder":
        """Returns a finder for every form of the known secrets.

        `certain` leaves out what honest work may hold too: plain words, and boilerplate.
        """
        if certain not in self._finders:
            from executor.secrets.encodings import patterns
            from executor.secrets.finder import Finder

            forms = {form for secret in self._secrets for form in patterns(secret, certain=certain)}
            self._finders[certain] = Finder(forms)
        return self._finders[certain]

    def stream(self, sink: Callable[[bytes], object]) -> "Stream":
        """Returns a stream that passes what is written to it on to `sink`, redacted."""
        return Stream(self, sink)

    def redact(self, text: str) -> str:
        if not self:
            return text
        redacted = bytearray()
        self.stream(redacted.extend).finish(text.encode(errors="surrogatepass"))
        return redacted.decode(errors="surrogatepass")

    def redact_json(self, value: object) -> Any:
        """Returns a copy of a JSON value in which every text, keys included, is redacted."""
        match value:
            case str():
                return self.redact(value)
            case list() | tuple():
                return [self.redact_json(item) for item in value]
            case dict():
                return {self.redact_json(k): self.redact_json(v) for k, v in value.items()}
        return value


class Stream:
    """Passes everything on at once, except for a tail that could begin a secret."""

    def __init__(self, redactor: Redactor, sink: Callable[[bytes], object]) -> None:
        self._redactor, self._sink = redactor, sink
        self._held = b""
        self._marked_to = -1  # How far into what is held the last mark reaches.
        self._last_passed = b""

    def write(self, data: bytes) -> None:
        if not self._redactor:
            self._sink(data)
            return
        data = self._held + data
        self._pass_on(data, self._redactor.finder().undecided_from(data))

    def finish(self, data: bytes = b"") -> None:
        """Writes `data`, and passes on all that is held back. The stream can then be reused."""
        if data:
            self.write(data)
        if self._held:
            self._pass_on(self._held, len(self._held))
        self._marked_to, self._last_passed = -1, b""

    def _pass_on(self, data: bytes, cut: int) -> None:
        """Passes on `data` up to `cut`, redacted, and holds back the rest.

        Occurrences that overlap or touch share one mark.
        """
        passed, marked_to = bytearray(self._last_passed), self._marked_to
        for start, end in self._redactor.finder().spans(data):
            if start >= cut:
                break
            if start > marked_to:
                passed += data[max(0, marked_to) : start]
                passed += _end_of_escape(passed[-LOOK_BEHIND:]) + MARK
            marked_to = max(marked_to, end)
        passed += data[max(0, marked_to) : cut]
        fresh = bytes(passed[len(self._last_passed) :])
        self._held, self._marked_to = data[cut:], max(-1, marked_to - cut)
        self._last_passed = bytes(passed[-LOOK_BEHIND:])
        if fresh:
            self._sink(fresh)


def _end_of_escape(before: bytearray) -> bytes:
    """Returns the bytes that complete a JSON escape at the end of `before`, if one is open.

    A secret can seem to start inside an escape, which must not be left half written.
    """
    if not (match := re.search(OPEN_ESCAPE, before)):
        return b""
    return b"\\" if match[1] == b"\\" else b"0" * (len(rb"\u0000") - len(match[1]))
