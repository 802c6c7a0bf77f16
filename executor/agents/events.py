"""This module defines what an agent's stream can say, in words that suit every agent."""

import msgspec

from executor.model.errors import AttemptError

# Reading JSON of an unexpected shape raises one of these.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Event(msgspec.Struct, frozen=True):
    """Stands for one thing that an agent has reported."""


class Ready(Event, frozen=True):
    """Answers the opening message, and says why the guard is not in force, if it is not."""

    guard_fault: str | None = None
    afresh: bool = False  # It has begun a new conversation, whatever it was asked.
    version: str | None = None  # Of an agent that no probe can ask.


class TurnStarted(Event, frozen=True):
    """Says that the agent has begun to work on a prompt, or on a background task's result."""

    conversation: str | None = None
    model: str | None = None
    mcp: dict[str, bool] | None = None  # Whether each server is connected, where the agent says.


class Said(Event, frozen=True):
    """Holds text that the model wrote for the user."""

    text: str
    by_subagent: bool = False


class Heard(Event, frozen=True):
    """Says that the message which was sent with this id has joined the conversation."""

    id: str


class ToolCalled(Event, frozen=True):
    """Says that a tool call has begun."""

    id: str
    name: str
    summary: str


class ToolReturned(Event, frozen=True):
    """Says that the tool call with this id has ended."""

    id: str
    failed: bool
    output: str
    refused: bool = False  # It did not run: the guard or the agent's permissions forbade it.


class TasksChanged(Event, frozen=True):
    """Lists the background tasks, whenever one starts or ends."""

    live: dict[str, str]  # The command of every background task, or else its description, by id.
    stopped: frozenset[str] = frozenset()  # Those that have just been ended before their time.


class LimitNews(Event, frozen=True):
    """Says that the account's usage limit is reached or near."""

    reached: bool  # Else it is near.
    resets_at: float | None = None


class Trouble(Event, frozen=True):
    """Reports a fault that the agent is retrying. `hopeless` is set if no retry can help."""

    text: str
    hopeless: AttemptError | None = None


class TurnEnded(Event, frozen=True, kw_only=True):
    """Says how a turn ended. Its figures are for this turn alone."""

    failure: AttemptError | None = None
    took_prompt: bool = True
    cost: float | None = None
    input_tokens: int = 0  # Cached ones included.
    cached_tokens: int = 0
    output_tokens: int = 0
    denials: list[str] = []
