"""What the scripted model can do in answer to a request."""

from dataclasses import dataclass, field


@dataclass
class Step:
    headers: dict = field(default_factory=dict, kw_only=True)
    forever: bool = field(default=False, kw_only=True)  # It answers every later request too.


@dataclass
class Say(Step):
    """Ends the turn."""

    text: str


@dataclass
class Shell(Step):
    command: str


@dataclass
class Background(Step):
    """A command that is still running when the model is next asked."""

    command: str


@dataclass
class Write(Step):
    path: str  # Relative to the worktree.
    content: str


@dataclass
class Call(Step):
    """Any tool, by the name that the agent gives it."""

    name: str
    arguments: dict


@dataclass
class Fail(Step):
    status: int
    message: str = "Scripted failure."
    type: str = "api_error"
    details: dict = field(default_factory=dict)  # Further members of the error object.


@dataclass
class Raw(Step):
    """Sends these pieces of a body, each at once. A function among them is called in its turn."""

    pieces: list
    status: int = 200


@dataclass
class Stall(Step):
    """Never answers."""
