"""This module defines the ``[agents.NAME]`` tables of the settings."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Annotated

from executor.config.kinds import ANY_PROGRAM, AgentKindName, agent_kinds
from executor.model.fields import Argument, Dollars, Flag, Line, Positive, Rule, VariableName, line
from executor.model.job import Posture
from executor.model.quantities import Duration


def _pattern(value: object) -> str:
    try:
        return re.compile(line(value)).pattern
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None


@dataclass(frozen=True, kw_only=True)
class McpServer:
    """Describes an MCP server, which is either a program to start or a URL."""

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
    """Gives the dollars for a million tokens, in place of the model's published prices."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class Dialect(StrEnum):
    """Names the API that a model's service speaks."""

    ANTHROPIC = "anthropic"
    OPENAI = "openai"


@dataclass(frozen=True, kw_only=True)
class ApiSettings:
    """Describes the model's service of an agent that takes a base URL from a variable."""

    dialect: Dialect
    url: Line = field(repr=False)
    url_variable: VariableName
    key_variable: VariableName | None = None

    def __post_init__(self) -> None:
        if not re.match(r"https?://[^/]", self.url):
            raise ValueError("needs a url that starts with http:// or https://")


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    """Holds one agent's table. The reference of the settings explains each field."""

    # By default the table's name, if that is a kind, and else `command`.
    kind: AgentKindName | None = None
    argv: list[Argument] = field(default_factory=list)
    model: Line | None = None
    posture: Posture = Posture.FULL
    env: dict[VariableName, Argument] = field(default_factory=dict, repr=False)
    pass_env: list[VariableName] = field(default_factory=list)
    token_file: Line | None = None
    token_variable: VariableName | None = None
    api: ApiSettings | None = None
    relay: Flag = True
    mcp: dict[Line, McpServer] = field(default_factory=dict)
    allow_mcp: list[Line] = field(default_factory=list)
    fallback: Line | None = None
    max_concurrent: Positive = 2
    silence_timeout: Duration | None = None
    tool_timeout: Duration = 1800.0
    linger_timeout: Duration = 60.0
    max_job_cost: Dollars | None = None
    max_daily_cost: Dollars | None = None
    prices: Prices | None = None
    usage_limit_pattern: Annotated[str, Rule(_pattern)] | None = None
    not_logged_in_pattern: Annotated[str, Rule(_pattern)] | None = None

    def __post_init__(self) -> None:
        if self.api and not self.relay:
            raise ValueError("has an api, which needs the relay")


@cache
def built_in_agents() -> dict[str, AgentSettings]:
    """Returns the agents that need no table in the settings, each with its defaults."""
    return {name: AgentSettings(kind=name) for name, kind in agent_kinds().items() if kind.built_in}


def kind_of(name: str, settings: AgentSettings) -> str:
    """Returns the kind of the agent whose table has this name."""
    return settings.kind or (name if name in agent_kinds() else ANY_PROGRAM)
