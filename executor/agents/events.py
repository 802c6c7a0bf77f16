"""What an agent's stream can say, in words that are the same for every agent."""

import msgspec

from executor.model.errors import AttemptError

# Reading JSON of an unexpected shape raises one of these.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Event(msgspec.Struct, frozen=True):
    """Is the base of every event."""


class Ready(Event, frozen=True):
    """The answer to the opening message: whether the guard is in force."""

    guard_fault: str | None = None


class TurnStarted(Event, frozen=True):
    conversation: str | None = None
    model: str | None = None
    mcp: dict[str, bool] | None = None  # Whether each server is connected, where the agent says.


class Said(Event, frozen=True):
    text: str


class ToolCalled(Event, frozen=True):
    id: str
    name: str
    summary: str


class ToolReturned(Event, frozen=True):
    id: str
    failed: bool
    output: str


class TasksChanged(Event, frozen=True):
    live: dict[str, str]  # The command of every background task, or else its description, by id.
    stopped: frozenset[str] = frozenset()  # Those that have just been ended before their time.


class LimitNews(Event, frozen=True):
    reached: bool  # Else it is near.
    resets_at: float | None = None


class Trouble(Event, frozen=True):
    """Something that the agent is trying to get over. `hopeless` is set where it never will."""

    text: str
    hopeless: AttemptError | None = None


class TurnEnded(Event, frozen=True, kw_only=True):
    """Its figures are this turn's alone."""

    failure: AttemptError | None = None
    took_prompt: bool = True
    cost: float | None = None
    input_tokens: int = 0  # Cached ones included.
    cached_tokens: int = 0
    output_tokens: int = 0
    denials: list[str] = []
