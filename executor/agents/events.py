"""What an agent's stream can say, in words that are the same for every agent."""

from dataclasses import dataclass, field

from executor.model.errors import AttemptError


@dataclass(frozen=True)
class Ready:
    """The answer to the opening message: whether the guard is in force."""

    guard_fault: str | None = None


@dataclass(frozen=True)
class TurnStarted:
    conversation: str | None = None
    model: str | None = None
    mcp: dict[str, bool] | None = None  # Whether each server is connected, where the agent says.


@dataclass(frozen=True)
class Said:
    text: str


@dataclass(frozen=True)
class ToolCalled:
    id: str
    name: str
    summary: str


@dataclass(frozen=True)
class ToolReturned:
    id: str
    failed: bool
    output: str


@dataclass(frozen=True)
class TasksChanged:
    live: dict[str, str]  # The command of every background task, or else its description, by id.
    stopped: frozenset[str] = frozenset()  # Those that have just been ended before their time.


@dataclass(frozen=True)
class LimitNews:
    reached: bool  # Else it is near.
    resets_at: float | None = None


@dataclass(frozen=True)
class Trouble:
    """Something that the agent is trying to get over. `hopeless` is set where it never will."""

    text: str
    hopeless: AttemptError | None = None


@dataclass(frozen=True, kw_only=True)
class TurnEnded:
    """Its figures are this turn's alone."""

    failure: AttemptError | None = None
    took_prompt: bool = True
    cost: float | None = None
    input_tokens: int = 0  # Cached ones included.
    cached_tokens: int = 0
    output_tokens: int = 0
    denials: list[str] = field(default_factory=list)


Event = (
    Ready
    | TurnStarted
    | Said
    | ToolCalled
    | ToolReturned
    | TasksChanged
    | LimitNews
    | Trouble
    | TurnEnded
)
