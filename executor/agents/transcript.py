"""This module turns an agent's log into the steps that a person would want to read.

The dashboard lays the steps out, and `executor-ctl watch` prints them as lines.
"""

import re
import time
from collections.abc import Iterator
from typing import Literal, NamedTuple

from executor.agents import NAMES, events, load
from executor.agents.events import Event
from executor.agents.ledger import Lines, events_in
from executor.config.agents import AgentSettings

RESULT_LINES, LONGEST_LINE = 6, 300
OWN_LINE = "[executor] "
# Codex has no event for a call that the guard refuses. It says so only on stderr.
BLOCKED = r"\S+ ERROR codex\S+ error=\w[\w ]* blocked by PreToolUse hook: (.*)"
# An agent puts the hook's whole command line before the guard's reason.
BEFORE_REASON = r"(?s)\A.*?executor-guard: "
TOOL_NAMES = {"command_execution": "Shell", "file_change": "Edit", "mcp_tool_call": "MCP"}

Kind = Literal["said", "call", "result", "failed", "refused", "problem", "status", "plain"]


class Step(NamedTuple):
    """Holds one thing that happened, in full. A call ends as `result`, `failed` or `refused`."""

    kind: Kind
    text: str
    call: str | None = None  # The id of the tool call that it begins or ends.
    tool: str = ""


class Told(NamedTuple):
    """Holds one line to show, and the kind of line that decides its style."""

    kind: str  # said, call, result, problem, status or plain.
    text: str


class Narrator:
    """Reads any agent's log. No two agents' messages are alike, so it tries every adapter."""

    def __init__(self, *, sums_cost: bool = True) -> None:
        """A reader that may begin in mid-log cannot sum the cost, and is told each turn's own."""
        self._adapters = [load(kind)(AgentSettings()) for kind in NAMES]
        self._lines = Lines()
        self._sums_cost, self._cost = sums_cost, 0.0
        self._conversation: str | None = None

    def feed(self, data: bytes) -> Iterator[Told]:
        """Yields the lines to show for more of the log."""
        for line in self._lines.feed(data):
            if line is None:
                yield Told("status", "(a line too long to show)")
            else:
                yield from (told for step in self.steps_in(line) for told in _in_lines(step))

    def steps_in(self, line: bytes) -> Iterator[Step]:
        """Yields the steps in the log's next line."""
        if (found := self._events(line)) is not None:
            yield from (step for event in found for step in self._tell(event))
            return
        text = line.decode(errors="replace").rstrip("\r")
        if blocked := re.match(BLOCKED, text):
            yield Step("refused", re.sub(BEFORE_REASON, "", blocked[1]))
        else:
            yield Step("status" if text.startswith(OWN_LINE) else "plain", text)

    def _events(self, line: bytes) -> list[Event] | None:
        if not (line.startswith(b"{") and b'"type"' in line):
            return None
        readings = [found for a in self._adapters if (found := events_in(a, line)) is not None]
        return [event for found in readings for event in found] if readings else None

    def _tell(self, event: Event) -> Iterator[Step]:
        match event:
            case events.TurnStarted(conversation, model) if conversation != self._conversation:
                self._conversation = conversation
                using = f" with {model}" if model else ""
                yield Step("status", f"conversation {conversation}{using}")
            case events.Said(text) if text.strip():
                yield Step("said", text.strip())
            case events.ToolCalled(id, name, summary):
                yield Step("call", summary, str(id), TOOL_NAMES.get(str(name), str(name)))
            case events.ToolReturned(id, _, output, True):
                yield Step("refused", re.sub(BEFORE_REASON, "", str(output)), str(id))
            case events.ToolReturned(id, failed, output):
                yield Step("failed" if failed else "result", str(output), str(id))
            case events.TasksChanged(live):
                yield Step("status", f"background tasks: {', '.join(live.values()) or 'none'}")
            case events.LimitNews(reached, resets_at):
                text = "usage limit reached" if reached else "usage limit near"
                if resets_at and 0 < resets_at < 2**33:
                    text += time.strftime("; it resets at %H:%M", time.localtime(resets_at))
                yield Step("problem", text)
            case events.Trouble(text):
                yield Step("problem", text)
            case events.TurnEnded():
                yield from self._tell_ending(event)

    def _tell_ending(self, turn: events.TurnEnded) -> Iterator[Step]:
        self._cost += turn.cost or 0
        cost = f", ${self._cost:.4f} so far" if self._sums_cost else f", ${turn.cost or 0:.4f}"
        tokens = f"{turn.input_tokens:,} tokens in, {turn.output_tokens:,} out"
        counted = f": {tokens}" if turn.input_tokens or turn.output_tokens else ""
        yield Step("status", f"turn ended{counted}{'' if turn.cost is None else cost}")
        if turn.failure:
            yield Step("problem", f"{turn.failure.kind}: {turn.failure}")


def _in_lines(step: Step) -> Iterator[Told]:
    match step.kind:
        case "said":
            yield from (Told("said", line) for line in step.text.splitlines())
        case "call":
            first, *more = _excerpt(step.text) or [""]
            yield Told("call", f"> {step.tool}: {first}")
            yield from (Told("call", f"  {line}") for line in more)
        case "result" | "failed" | "refused":
            kind = "result" if step.kind == "result" else "problem"
            text = f"refused: {step.text}" if step.kind == "refused" else step.text
            yield from (Told(kind, f"    {line}") for line in _excerpt(text))
        case _:
            yield Told(step.kind, step.text)


def _excerpt(text: str) -> list[str]:
    lines = text.strip().splitlines()
    if len(lines) > RESULT_LINES:
        lines[RESULT_LINES:] = [f"... {len(lines) - RESULT_LINES} more lines"]
    return [line[:LONGEST_LINE] for line in lines]
