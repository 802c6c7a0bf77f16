"""This module turns an agent's log into lines that a person would want to read."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from executor.agents import NAMES, events, load
from executor.agents.events import Event
from executor.agents.ledger import Lines, events_in
from executor.config.agents import AgentSettings

RESULT_LINES, LONGEST_LINE = 6, 300


class Told(NamedTuple):
    """Holds one line to show, and the kind of line that decides its style."""

    kind: str  # said, call, result, problem, status or plain.
    text: str


class Narrator:
    """Reads any agent's log. No two agents' messages are alike, so it tries every adapter."""

    def __init__(self) -> None:
        self._adapters = [load(kind)(AgentSettings()) for kind in NAMES]
        self._lines = Lines()
        self._cost = 0.0
        self._conversation: str | None = None

    def feed(self, data: bytes) -> Iterator[Told]:
        """Yields the lines to show for more of the log."""
        for line in self._lines.feed(data):
            if line is None:
                yield Told("status", "(a line too long to show)")
            elif (found := self._events(line)) is None:
                text = line.decode(errors="replace").rstrip("\r")
                yield Told("status" if text.startswith("[executor]") else "plain", text)
            else:
                yield from (told for event in found for told in self._tell(event))

    def _events(self, line: bytes) -> list[Event] | None:
        if not (line.startswith(b"{") and b'"type"' in line):
            return None
        readings = [found for a in self._adapters if (found := events_in(a, line)) is not None]
        return [event for found in readings for event in found] if readings else None

    def _tell(self, event: Event) -> Iterator[Told]:
        match event:
            case events.TurnStarted(conversation, model) if conversation != self._conversation:
                self._conversation = conversation
                using = f" with {model}" if model else ""
                yield Told("status", f"conversation {conversation}{using}")
            case events.Said(text):
                yield from (Told("said", line) for line in text.strip().splitlines())
            case events.ToolCalled(_, name, summary):
                first, *more = _excerpt(summary) or [""]
                yield Told("call", f"> {name}: {first}")
                yield from (Told("call", f"  {line}") for line in more)
            case events.ToolReturned(_, failed, output):
                kind = "problem" if failed else "result"
                yield from (Told(kind, f"    {line}") for line in _excerpt(output))
            case events.TasksChanged(live):
                yield Told("status", f"background tasks: {', '.join(live.values()) or 'none'}")
            case events.LimitNews(reached, resets_at):
                text = "usage limit reached" if reached else "usage limit near"
                if resets_at:
                    text += time.strftime("; it resets at %H:%M", time.localtime(resets_at))
                yield Told("problem", text)
            case events.Trouble(text):
                yield Told("problem", text)
            case events.TurnEnded():
                yield from self._tell_ending(event)

    def _tell_ending(self, turn: events.TurnEnded) -> Iterator[Told]:
        self._cost += turn.cost or 0
        cost = "" if turn.cost is None else f", ${self._cost:.4f} so far"
        tokens = f"{turn.input_tokens:,} tokens in, {turn.output_tokens:,} out"
        counted = f": {tokens}" if turn.input_tokens or turn.output_tokens else ""
        yield Told("status", f"turn ended{counted}{cost}")
        if turn.failure:
            yield Told("problem", f"{turn.failure.kind}: {turn.failure}")


def _excerpt(text: str) -> list[str]:
    lines = text.strip().splitlines()
    if len(lines) > RESULT_LINES:
        lines[RESULT_LINES:] = [f"... {len(lines) - RESULT_LINES} more lines"]
    return [line[:LONGEST_LINE] for line in lines]
