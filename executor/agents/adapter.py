"""What the executor needs to know of one kind of agent.

The part of the user's own login that a job may have.

A refresh token works once, so a job that used it would log the user out, and nothing that a worker
writes can be trusted to take its place. A job therefore gets only what expires by itself.
"""

import base64
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, Protocol

from executor.agents.events import Event
from executor.config.agents import AgentSettings
from executor.model.errors import AttemptError
from executor.model.evidence import AgentRun
from executor.model.job import Posture

MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True, kw_only=True)
class Login:
    variables: dict[str, str] = field(default_factory=dict)
    file: bytes | None = None  # Stands in for the agent's `login_file`.
    expires: float = inf  # Seconds since the epoch.


def claude_login(stored: dict[str, Any]) -> Login:
    account = stored["claudeAiOauth"]
    variables = {"CLAUDE_CODE_OAUTH_TOKEN": account["accessToken"].strip()}
    if plan := account.get("subscriptionType"):
        variables["CLAUDE_CODE_SUBSCRIPTION_TYPE"] = str(plan)
    return Login(variables=variables, expires=(account.get("expiresAt") or inf) / 1000)


def codex_login(stored: dict[str, Any]) -> Login:
    if not stored.get("tokens") or stored.get("auth_mode") == "apikey":
        return Login(variables={"CODEX_API_KEY": stored["OPENAI_API_KEY"].strip()})
    tokens = {
        name: stored["tokens"].get(name) for name in ("id_token", "access_token", "account_id")
    }
    lent = {"tokens": tokens | {"refresh_token": ""}, "last_refresh": stored.get("last_refresh")}
    return Login(file=json.dumps(lent).encode(), expires=_expiry_of(tokens["access_token"]))


def _expiry_of(jwt: str) -> float:
    with suppress(*MALFORMED):
        return float(json.loads(base64.urlsafe_b64decode(f"{jwt.split('.')[1]}=="))["exp"])
    return inf


# Runs the agent's program with these further arguments, as a job would have it set up.
Run = Callable[..., CompletedProcess[str]]


class Capability(StrEnum):
    EVENTS = "an event stream"
    CONVERSATIONS = "continuing a conversation"
    BACKGROUND_TASKS = "optional_watchers"
    MCP = "MCP servers"
    MODEL = "a choice of model"
    COST = "a spending cap"


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    argv: list[str]
    model: str | None
    posture: Posture
    folder: Path  # This attempt's own, for files that the agent reads and must not change.
    config: Path  # The agent's own state. It lasts for the job's retries and resumes.
    worktree: Path
    outputs: Path  # Where the worker leaves its result and artifacts.
    earlier: AgentRun | None  # The conversation to continue.
    budget: float | None  # Dollars.
    instructions: str | None  # The repository's CLAUDE.md or AGENTS.md, as on the base.
    guard: str  # A shell command that exits 0 to allow a tool call, and else 2.


@dataclass(frozen=True, kw_only=True)
class Launch:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    opening: bytes | None = None  # Sent first. The prompt then waits for `Ready`.
    prompt_suffix: str = ""


class Adapter(Protocol):
    """One instance serves one attempt, or one reading of a log."""

    settings: AgentSettings
    capabilities: frozenset[Capability]
    postures: frozenset[Posture] = frozenset(Posture)
    program: str | None = None  # Where the settings give no `argv`.
    holds_stdin: bool = False
    silence_timeout: float | None = 600.0
    key_variables: tuple[str, ...] = ()  # The host's, passed on with no setting.
    token_variable: str | None = None  # Gets the content of `token_file`.
    config_variable: str | None = None  # Points the agent at its state, and the user's at theirs.
    config_folder: str = ".agent"  # Below HOME.
    login_file: str | None = None  # In that folder.
    secret_files: tuple[str, ...] = ()  # In that folder, only while the agent runs.
    login_advice: str = "Log the agent in."

    def launch(self, request: LaunchRequest) -> Launch: ...

    def version(self, run: Run) -> str | None:
        return str(run("--version", check=True).stdout).strip()

    def lend_login(self, stored: dict[str, Any]) -> Login:
        """From the user's `login_file`. May raise where that is not as expected."""
        return Login()

    def is_logged_in(self, run: Run, env: Mapping[str, str]) -> bool:
        return True

    def has_conversation(self, config: Path, conversation: str) -> bool:
        return False

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        """May raise on a message that is not as expected. Unknown ones give nothing."""
        return iter(())

    def recognise(self, last_words: str) -> AttemptError | None:
        """A failure that the agent tells of only on stderr."""
        return None

    def prompt_message(self, prompt: str) -> bytes:
        return prompt.encode()

    def interrupt_message(self) -> bytes:
        """For an agent that tells a turn's cost when it is interrupted, and not on SIGTERM."""
        return b""

    def stop_task_message(self, task_id: str) -> bytes:
        return b""
