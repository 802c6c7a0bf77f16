"""An adapter knows how to start one kind of agent, and how to read its output.

An agent's declaration (`config.kinds.AgentKind`) holds the facts that others read, and its adapter
holds the behaviour. The ledger, the timers and the sandbox are the same for every agent.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any

from executor.agents.events import Event
from executor.agents.instructions import Instructions
from executor.config.agents import AgentSettings
from executor.config.kinds import ModelApi
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import AgentRun
from executor.model.job import Posture

MODEL = "{model}"  # In an agent's `argv`, this stands for the job's model.
UNSET = ("", "0", "false")


@dataclass(frozen=True, kw_only=True)
class Login:
    """Holds the part of the user's own login that a job may have.

    A refresh token works once, so a job that used it would log the user out, and nothing that a
    worker writes can be trusted to take its place. A job therefore gets only what expires by
    itself.
    """

    variables: dict[str, str] = field(default_factory=dict)
    file: bytes | None = None  # Stands in for the agent's `login_file`.
    token: str | None = field(default=None, repr=False)  # The key in that file.
    expires: float = inf  # Seconds since the epoch.
    provider: str | None = None  # Its name, where it is not the agent's maker.
    settings: dict[str, Any] = field(default_factory=dict)  # The user's, which name that provider.
    key_command: tuple[str, ...] = ()  # It prints the key, and runs outside the sandbox.
    is_whole: bool = False  # It needs nothing from the user's `login_file`.


# Runs the agent's program with these further arguments, as a job would have it set up.
Run = Callable[..., CompletedProcess[str]]


class Capability(StrEnum):
    """Names something that only some agents can do, in the words that a refusal uses."""

    EVENTS = "an event stream"
    CONVERSATIONS = "continuing a conversation"
    BACKGROUND_TASKS = "optional_watchers"
    MCP = "MCP servers"
    MODEL = "a choice of model"
    COST = "a spending cap"


@dataclass(frozen=True, kw_only=True)
class LaunchRequest:
    """Holds all that an adapter is told in order to start its agent."""

    argv: list[str]
    model: str | None
    posture: Posture
    folder: Path  # This attempt's own, for files that the agent reads and must not change.
    config: Path  # The agent's own state. It lasts for the job's retries and resumes.
    worktree: Path
    outputs: Path  # Where the worker leaves its result and artifacts.
    earlier: AgentRun | None  # The conversation to continue.
    budget: float | None  # Dollars.
    instructions: Instructions  # The repository's set-up for agents, as on the base.
    guard: str  # A shell command that exits 0 to allow a tool call, and else 2.
    env: Mapping[str, str] = field(default_factory=dict)  # Its login, and the settings' variables.
    base_urls: Mapping[str, str] = field(default_factory=dict)  # The relay's, by dialect.
    provider_settings: Mapping[str, Any] = field(default_factory=dict)  # Its login's `settings`.
    sandboxed: bool = False


@dataclass(frozen=True, kw_only=True)
class Launch:
    """Says how to start an agent."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    opening: bytes | None = None  # Sent first. The prompt then waits for `Ready`.
    prompt_suffix: str = ""
    libraries: Sequence[Path] = ()  # Folders of the executor's own that a sandbox must show.
    links: Mapping[Path, Path] = field(default_factory=dict)  # For a sandbox: targets, by path.


class Adapter:
    """Drives an agent for one attempt, or reads one log.

    By itself it drives any program: the prompt goes to stdin, and the exit status says whether the
    work is finished. A subclass overrides whatever its agent does differently.
    """

    capabilities: frozenset[Capability] = frozenset()
    postures = frozenset({Posture.FULL})  # A reviewer is launched as READ_ONLY where that is here.
    # Whether it takes a `steering_message` in mid-turn. One that does not is stopped and resumed.
    listens = False
    needs_sandbox = False  # Whether its jobs wait on a host that has the sandbox off.
    holds_stdin = False  # Whether stdin stays open after the prompt, for further messages.
    silence_timeout: float | None = None  # Many programs print nothing until they are done.
    # An unknown program might take any argument for a task, so by default it is not asked.
    version_option: str | None = None

    def __init__(self, settings: AgentSettings) -> None:
        self.settings = settings
        if any(MODEL in word for word in settings.argv):
            self.capabilities |= {Capability.MODEL}

    def launch(self, request: LaunchRequest) -> Launch:
        """Writes any files that the agent needs, and returns how to start it."""
        rules = f"\n\n# The repository's instructions\n\n{request.instructions.text}"
        return Launch(
            argv=[word.replace(MODEL, request.model or "") for word in request.argv],
            prompt_suffix=rules if request.instructions.text else "",
        )

    def find_account(self, given: dict[str, str], folder: Path) -> Login:
        """Adds to the `given` variables whatever else the user has set up to reach a model.

        `folder` holds the user's own state of this agent.
        """
        return Login(variables=given)

    def owner_of(self, login: Login, folder: Path) -> str:
        """Returns whose login `lend_login` has lent, where that is known."""
        return ""

    def missing_library(self) -> str | None:
        """Says what to install, if the adapter needs an extra that this host lacks."""
        return None

    def version_fault(self, run: Run, version: str, *, is_relayed: bool) -> str | None:
        """Says why this version of the program cannot be followed, if it cannot."""
        return None

    def lend_login(self, stored: dict[str, Any]) -> Login:
        """Returns what a job may have of the user's `login_file`. It may raise on an odd one."""
        return Login()

    def mask_login(self, login: Login, placeholder: str) -> tuple[str, bytes | None]:
        """Returns what stands in for a login's `token`, and the file with that in its place."""
        token = (login.token or "").encode()
        return placeholder, login.file and login.file.replace(token, placeholder.encode())

    def model_apis(self, declared: Sequence[ModelApi], login: Login) -> list[ModelApi]:
        """Returns those of the declared services that the agent asks with this login."""
        given = {name for name, value in login.variables.items() if value not in UNSET}
        return [a for a in declared if login.token or given & {*a.url_variables, *a.key_variables}]

    def is_logged_in(self, run: Run, env: Mapping[str, str]) -> bool:
        """Says whether the agent could reach a model with this environment."""
        return True

    def has_conversation(self, config: Path, conversation: str) -> bool:
        """Says whether the agent's state folder still holds this conversation."""
        return False

    def translate(self, message: dict[str, Any]) -> Iterator[Event]:
        """Yields the events in one message. An unknown one has none; a malformed one may raise."""
        return iter(())

    def recognise(self, last_words: str) -> AttemptError | None:
        """Returns a failure that the agent reports only at the end of its stderr, if any."""
        return None

    def kind_by_pattern(self, text: str) -> ErrorKind | None:
        """Returns the failure whose pattern in the settings matches the agent's words."""
        patterns = {
            ErrorKind.USAGE_LIMIT: self.settings.usage_limit_pattern,
            ErrorKind.NOT_LOGGED_IN: self.settings.not_logged_in_pattern,
        }
        return next((k for k, p in patterns.items() if p and re.search(p, text)), None)

    def prompt_message(self, prompt: str) -> bytes:
        """Returns what is written to stdin to give the agent its prompt."""
        return prompt.encode()

    def steering_message(self, id: str, text: str) -> bytes:
        """Returns what is written to stdin to tell an agent that `listens` something as it works.

        `id` is a UUID. The text counts as delivered once `translate` yields `Heard` with that id.
        """
        return b""

    def interrupt_message(self) -> bytes:
        """Returns what is written to stdin, if anything, before the agent is terminated.

        Some agents report a turn's cost when they are interrupted, and not on SIGTERM.
        """
        return b""

    def stop_task_message(self, task_id: str) -> bytes:
        """Returns what is written to stdin, if anything, to stop a background task."""
        return b""
