"""This module reads the tokens that an answer used, as its bytes go by.

It knows Anthropic's Messages and OpenAI's Responses and Chat Completions, streamed or whole, and
the binary frames in which Bedrock streams Messages. OpenAI gives its figures only at the end, so an
answer that is cut short would be free. Until the service has given a figure, it is therefore
estimated from the length of the text.
"""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

BYTES_IN_A_TOKEN = 4
LONGEST_EVENT = 32 * 2**20  # The last event of a response repeats all of it.
MOST_TOKENS = 10**9
NO_CHOICES = re.compile(rb'"choices":\s*\[\s*\]')
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class Question(msgspec.Struct):
    """Holds the fields of a request that bear on its cost. The rest is never built in memory."""

    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    background: bool | None = None
    max_tokens: int | None = None
    max_output_tokens: int | None = None
    max_completion_tokens: int | None = None
    service_tier: str | None = None
    speed: str | None = None


class Tokens(NamedTuple):
    """Counts what one answer used."""

    input: int = 0  # Those read from and written to the cache included.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # Those of `cache_write` that are kept for an hour, which costs more.
    searches: int = 0


class UsageReader:
    """Follows one successful answer, in pieces of any size and in bounded memory."""

    def __init__(self, request_size: int) -> None:
        self._request_size = request_size
        self._is_stream: bool | None = None  # Judged by the body: a service may not label it.
        self._is_framed = False
        self._pending = bytearray()
        self._usage: dict[str, Any] = {}
        self.is_final = False  # Whether the service has given its last figures.
        self._written = 0  # The length of the text that the model has written so far.

    def feed(self, data: bytes) -> None:
        """Takes more of the answer's body."""
        if self._is_stream is None and data.strip():
            self._is_stream = not data.lstrip().startswith(b"{")
            self._is_framed = data.startswith(b"\0")
        if self._is_framed:
            self._extend(data)
            self._read_frames()
            return
        *ends, rest = data.replace(b"\r", b"\n").split(b"\n") if self._is_stream else [data]
        for end in ends:
            self._extend(end)
            self.finish()
        self._extend(rest)
        if not self._is_stream and self._pending.rstrip().endswith(b"}"):
            self._read(self._pending)  # It may be whole, and the agent must not have it uncounted.

    def finish(self) -> None:
        """Reads what is left: the last line of a stream, or an answer that came whole."""
        text, self._pending = self._pending, bytearray()
        if self._is_stream and text.startswith(b"data:"):
            self._read(text[5:])
        elif not self._is_stream:
            self._written += len(text)

    @property
    def tokens(self) -> Tokens:
        """Returns the service's figures, with an estimate for any that it has yet to give."""
        usage = self._usage
        details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
        # Anthropic leaves cached tokens out of its input, and OpenAI counts them in.
        read = _count(usage, "cache_read_input_tokens")
        written = _count(usage, "cache_creation_input_tokens")
        taken = _count(usage, "prompt_tokens") or _count(usage, "input_tokens") + read + written
        output = _count(usage, "output_tokens") or _count(usage, "completion_tokens")
        if not self.is_final:
            taken = taken or self._request_size // BYTES_IN_A_TOKEN
            output = max(output, self._written // BYTES_IN_A_TOKEN)
        return Tokens(
            input=taken,
            output=output,
            cache_read=read or _count(details, "cached_tokens"),
            cache_write=written or _count(details, "cache_write_tokens"),
            cache_write_1h=_count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
            searches=_count(usage.get("server_tool_use"), "web_search_requests"),
        )

    def _extend(self, data: bytes) -> None:
        if len(self._pending) + len(data) <= LONGEST_EVENT:
            self._pending += data
        else:
            self._written += len(data)

    def _read_frames(self) -> None:
        """Reads each whole frame: two lengths, a checksum, headers, JSON and a checksum."""
        pending = self._pending
        while len(pending) >= (size := max(16, int.from_bytes(pending[:4]))):
            payload = pending[12 + int.from_bytes(pending[4:8]) : size - 4]
            del pending[:size]
            with suppress(*MALFORMED):
                self._read(b64decode(msgspec.json.decode(payload)["bytes"]))

    def _read(self, text: bytes | bytearray) -> None:
        with suppress(*MALFORMED):
            match event := msgspec.json.decode(text):
                case {"type": "message_start", "message": {"usage": dict(usage)}}:
                    self._usage = usage
                case {"usage": dict(usage)} | {"response": {"usage": dict(usage)}} if usage:
                    # Anthropic's last figures may leave out, or null, those that it gave first.
                    self._usage |= {name: n for name, n in usage.items() if n}
                    self.is_final = True
                case {"type": "error" | "response.failed"} if not (self._usage or self._written):
                    self.is_final = True  # The service refused before it began, at no charge.
                case {"choices": list(choices)} if self._is_stream:
                    self._written += sum(_length(choice["delta"]) for choice in choices)
                case {"delta": delta}:
                    self._written += _length(delta)
                case {"type": "response.output_item.done"} if not self._written:
                    self._written = _length(event["item"])


def ask_for_usage(question: Question, body: bytearray) -> bool:
    """Makes a streamed chat request ask for its figures, and says whether that changed it."""
    if not question.stream or (question.stream_options and question.stream_options.include_usage):
        return False
    body[body.rindex(b"}") :] = b',"stream_options":{"include_usage":true}}'
    return True


def without_usage(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """Drops the event that `ask_for_usage` brings. It has no choices, which breaks some clients."""
    rest = b""
    for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        kept = (x for x in lines if not (NO_CHOICES.search(x) and b'"prompt_tokens"' in x))
        yield b"".join(line + b"\n" for line in kept)
        if len(rest) > LONGEST_EVENT:
            yield rest
            rest = b""
    yield rest


def _count(table: object, name: str) -> int:
    value = table.get(name) if isinstance(table, dict) else None
    return min(max(value, 0), MOST_TOKENS) if isinstance(value, int) else 0


def _length(value: object) -> int:
    """Returns the length of the text in a piece of an answer."""
    if isinstance(value, dict):
        return sum(_length(item) for name, item in value.items() if name != "type")
    if isinstance(value, list):
        return sum(map(_length, value))
    return len(value) if isinstance(value, str) else 0
