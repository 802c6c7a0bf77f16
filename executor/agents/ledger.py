"""The ledger follows what an agent has started and finished. An exit status proves nothing.

It takes the agent's output in chunks of any size, and turns it into events in bounded memory.
"""

import json
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from executor.agents import events
from executor.agents.adapter import Adapter
from executor.agents.events import MALFORMED, Event
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import AgentRun

LONGEST_LINE = 8 * 2**20
MOST_OPEN_CALLS = 1000
LONGEST_SUMMARY = 200


class Lines:
    """Splits a stream into lines, without ever holding more than `longest` bytes."""

    def __init__(self, longest: int = LONGEST_LINE) -> None:
        self._longest = longest
        self._partial: bytearray | None = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        """Yields each line that this data completes, or None for one that is too long."""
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
    """Returns the events in a line, or None if it is not one of the agent's messages."""
    try:
        message = json.loads(line)
        return list(adapter.translate(message)) if isinstance(message, dict) else None
    except MALFORMED:
        return None


class Totals(NamedTuple):
    """Holds what an agent has used in this run, by its own word or by the relay's count."""

    input_tokens: int
    output_tokens: int
    cost: float | None


class Ledger:
    """Tracks an agent's turns, tool calls and background tasks, and adds its totals to `run`.

    It keeps no clock and does no I/O.
    """

    def __init__(
        self,
        adapter: Adapter,
        run: AgentRun,
        optional_watchers: Sequence[str] = (),
        longest_line: int = LONGEST_LINE,
    ) -> None:
        self.run = run
        self.heard = False
        self.turn_open = False
        self.turn_expected = True  # The prompt calls for one, as does a task that has ended.
        self.open_calls: dict[str, str] = {}
        self.tasks: dict[str, str] = {}  # The command of each live background task, by id.
        self.required_tasks: dict[str, str] = {}  # Those that are no `optional_watchers`.
        self.resets_at: float | None = None
        self.last_message = ""
        self._adapter, self._patterns = adapter, optional_watchers
        self._lines = Lines(longest_line)
        self._last_turn: events.TurnEnded | None = None
        self._took_prompt = False
        self._reported = Totals(0, 0, None)
        self._counted: Totals | None = None
        self._unreadable_since_turn = 0
        self._cut_short: list[str] = []  # Required tasks that the agent's program gave up on.

    @property
    def at_rest(self) -> bool:
        """Says whether the agent has nothing left to do.

        That is so once its turn has failed, or has ended with no required task live and no further
        turn expected.
        """
        awaited = (self.turn_expected or self.required_tasks) and not self.reported_failure
        return not (self.turn_open or awaited)

    @property
    def reported_failure(self) -> AttemptError | None:
        """Returns the failure with which the last turn ended, if any."""
        return self._last_turn.failure if self._last_turn else None

    def feed(self, data: bytes) -> Iterator[Event]:
        """Yields the events in more of the output, each once the ledger reflects it."""
        for line in self._lines.feed(data):
            if line is not None and not line.strip():
                continue
            self.heard = True
            found = None if line is None else events_in(self._adapter, line)
            if found is None:
                self.run.unreadable_lines += 1
                self._unreadable_since_turn += 1
            for event in found or ():
                self._enter(event)
                yield event

    def note_count(self, input_tokens: int, output_tokens: int, cost: float | None) -> None:
        """Takes the totals that the relay has counted, which cover what no turn reports."""
        self._counted = Totals(input_tokens, output_tokens, cost)
        self._total_up()

    def verdict(self) -> AttemptError | None:
        """Returns why the ended stream does not show finished work, or None if it does."""
        if not self.heard:
            return AttemptError(ErrorKind.NO_OUTPUT)
        if self.turn_open or self._last_turn is None:
            if unreadable := self._unreadable_since_turn:
                message = f"{unreadable} lines could not be read, and no result was."
                return AttemptError(ErrorKind.STREAM_UNREADABLE, message)
            if not self.turn_open:
                return AttemptError(ErrorKind.PROMPT_UNDELIVERED)
            return AttemptError(ErrorKind.WORK_PENDING, "The agent exited in the middle of a turn.")
        if self._last_turn.failure:
            return self._last_turn.failure
        if not self._took_prompt:
            return AttemptError(ErrorKind.PROMPT_UNDELIVERED)
        if pending := [*self.required_tasks.values(), *self.open_calls.values()]:
            message = f"Still running at exit: {some_of(pending)}."
            return AttemptError(ErrorKind.WORK_PENDING, message)
        if self._cut_short:
            message = f"Stopped before they had finished: {some_of(self._cut_short)}."
            return AttemptError(ErrorKind.WORK_PENDING, message)
        return None

    def _enter(self, event: Event) -> None:
        match event:
            case events.Ready(_, afresh, version):
                self.run.continued &= not afresh
                self.run.version = version[:LONGEST_SUMMARY] if version else self.run.version
            case events.TurnStarted(conversation, model):
                self.turn_open, self.turn_expected = True, False
                self.run.model = model or self.run.model
                self._note_conversation(conversation)
            case events.Said(text, False) if text.strip():
                self.last_message = text
            case events.ToolCalled(id, _, summary):
                self.run.tool_calls += 1
                self._cut_short = []  # The model was told, and is doing something about it.
                if len(self.open_calls) < MOST_OPEN_CALLS:
                    self.open_calls[id] = summary[:LONGEST_SUMMARY]
            case events.ToolReturned(id):
                self.open_calls.pop(id, None)
                self.turn_expected = False  # News of ended tasks goes to the model with this.
            case events.TasksChanged(live, stopped):
                self._note_tasks(live, stopped)
            case events.LimitNews(True, resets_at):
                self.resets_at = resets_at
            case events.TurnEnded():
                self._end_turn(event)

    def _note_conversation(self, conversation: str | None) -> None:
        self.run.conversation = self.run.conversation or conversation
        if conversation and conversation != self.run.conversation:
            self.run.mixed_conversations = True

    def _note_tasks(self, live: dict[str, str], stopped: frozenset[str]) -> None:
        if self.required_tasks.keys() - live.keys():
            self.turn_expected = True
        if not self.open_calls:  # During a call, the model itself may be stopping them.
            cut_short = [text for id, text in self.required_tasks.items() if id in stopped]
            self._cut_short = cut_short or self._cut_short
        self.tasks = live
        self.required_tasks = {id: text for id, text in live.items() if self._is_required(text)}

    def _is_required(self, command: str) -> bool:
        return not any(fnmatchcase(command, pattern) for pattern in self._patterns)

    def _end_turn(self, turn: events.TurnEnded) -> None:
        run = self.run
        self.turn_open = False
        self._last_turn, self._unreadable_since_turn = turn, 0
        self._took_prompt |= turn.took_prompt
        # A resumed conversation can begin with an empty turn, before the prompt's.
        self.turn_expected |= not self._took_prompt
        run.turns += 1
        run.denials += len(turn.denials)
        before, cost = self._reported, self._cost_of(turn)
        self._reported = Totals(
            before.input_tokens + turn.input_tokens,
            before.output_tokens + turn.output_tokens,
            before.cost if cost is None else (before.cost or 0) + cost,
        )
        self._total_up()

    def _total_up(self) -> None:
        """Gives the run the relay's count, or the agent's own figures where there is none.

        An agent that prices its own work may know of a charge that the relay does not, so the
        higher cost stands, unless the settings give the prices.
        """
        run, totals = self.run, self._counted or self._reported
        run.input_tokens, run.output_tokens = totals.input_tokens, totals.output_tokens
        rival = None if self._adapter.settings.prices else self._reported.cost
        if costs := [cost for cost in (totals.cost, rival) if cost is not None]:
            run.cost_usd = round(max(costs), 6)

    def _cost_of(self, turn: events.TurnEnded) -> float | None:
        if turn.cost is not None or not (prices := self._adapter.settings.prices):
            return turn.cost
        fresh = (turn.input_tokens - turn.cached_tokens) * prices.input
        cached = turn.cached_tokens * (prices.cached_input or prices.input)
        return (fresh + cached + turn.output_tokens * prices.output) / 1e6
