"""The ``[agents.NAME]`` tables."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated

from executor.model.fields import Argument, Dollars, Flag, Line, Positive, Rule, VariableName, line
from executor.model.job import Posture
from executor.model.quantities import Duration


def _pattern(value: object) -> str:
    try:
        return re.compile(line(value)).pattern
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None


class AgentKind(StrEnum):
    CLAUDE = "claude"
    CODEX = "codex"
    COMMAND = "command"


@dataclass(frozen=True, kw_only=True)
class McpServer:
    """A program to start, or a URL."""

    command: Line | None = None
    args: list[Argument] = field(default_factory=list)
    env: dict[VariableName, Argument] = field(default_factory=dict)
    url: Line | None = None
    required: Flag = True

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs a command or a url, and not both")


@dataclass(frozen=True, kw_only=True)
class Prices:
    """Dollars for a million tokens, for an agent that reports no cost of its own."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    kind: AgentKind | None = None  # By default the table's name, if that is a kind, else command.
    argv: list[Argument] = field(default_factory=list)
    model: Line | None = None
    posture: Posture = Posture.FULL
    env: dict[VariableName, Argument] = field(default_factory=dict, repr=False)
    pass_env: list[VariableName] = field(default_factory=list)
    token_file: Line | None = None
    token_variable: VariableName | None = None
    mcp: dict[Line, McpServer] = field(default_factory=dict)
    max_concurrent: Positive = 2
    silence_timeout: Duration | None = None
    tool_timeout: Duration = 1800.0
    linger_timeout: Duration = 60.0
    max_job_cost: Dollars | None = None
    max_daily_cost: Dollars | None = None
    prices: Prices | None = None
    usage_limit_pattern: Annotated[str, Rule(_pattern)] | None = None
    not_logged_in_pattern: Annotated[str, Rule(_pattern)] | None = None


BUILT_IN = {kind.value: AgentSettings(kind=kind) for kind in (AgentKind.CLAUDE, AgentKind.CODEX)}


def kind_of(name: str, settings: AgentSettings) -> AgentKind:
    return settings.kind or (AgentKind(name) if name in BUILT_IN else AgentKind.COMMAND)
