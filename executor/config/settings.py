"""The host's settings are plain data, so the supervisor holds them without loading a validator."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from executor.config.agents import AgentSettings, built_in_agents
from executor.config.intake import IntakeSettings
from executor.config.kinds import NO_FORGE, ForgeKindName, forge_at, names_in
from executor.config.network import AllowedHost, NetworkUse, Port
from executor.config.schedules import ScheduleSettings
from executor.config.services import ServiceSettings, refuse_twins
from executor.model.fields import (
    MAX_LOCATION,
    Argument,
    Flag,
    Line,
    Location,
    PathPattern,
    Positive,
    Rule,
    ShellCommands,
    Shorthand,
    VariableName,
    has_password,
    integer,
    line,
    shown,
)
from executor.model.job import Checks, Job
from executor.model.quantities import Delay, Duration, Size


class EventKind(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    PARKED = "parked"
    AGENT_PAUSED = "agent_paused"


def webhook_url(value: object) -> str:
    """Accepts a webhook's URL. It is a secret, so no message repeats it."""
    if isinstance(value, str) and re.fullmatch(r"(?i)https?://[^\s/]\S*", url := value.strip()):
        return url
    raise ValueError("must be a URL that starts with http:// or https://")


def host_and_port(value: object) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([^]]+)]|([^\s:/]+)):([0-9]{1,5})", line(value).strip())
    if not found or not 0 < int(found[3]) < 2**16:
        raise ValueError(f'must be an address such as "127.0.0.1:9642", not {shown(value)}')
    return found[1] or found[2], int(found[3])


def _address(value: object) -> str:
    host_and_port(value)
    return str(value).strip()


Address = Annotated[str, Rule(_address)]


@dataclass(frozen=True, kw_only=True)
class NotifySettings:
    """Holds one `[[notify]]` entry."""

    command: list[Argument] = field(default_factory=list)
    url: Annotated[str, Rule(webhook_url)] | None = field(default=None, repr=False)
    url_file: Line | None = None
    secret_file: Line | None = None
    events: list[EventKind] = field(default_factory=lambda: list(EventKind))

    def __post_init__(self) -> None:
        if sum(map(bool, (self.command, self.url, self.url_file))) != 1:
            raise ValueError("needs exactly one of command, url and url_file")
        if self.command and self.secret_file:
            raise ValueError("a secret_file signs a webhook, and this is a command")
        if not self.events:
            raise ValueError("events is empty: leave it out to be told of all")


DAY = 86400.0
UNKNOWN_SUBMITTER = "(unknown)"  # Of the jobs that version 0.1.0 queued on a server.
SCHEDULE_SUBMITTER = "(schedule)"  # Of the jobs that a server's schedules queue.
TOKEN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,63}")


def _author(value: object) -> str:
    if not re.fullmatch(r"[^<>]*[^<>\s] *<[^<>\s]+>", author := line(value).strip()):
        raise ValueError(f"must read as 'Name <address>', not {shown(value)}")
    return author


def _cpus(value: object) -> float:
    with suppress(ValueError):
        if type(value) in (int, float, str) and 0.01 <= (cpus := float(str(value))) <= 2**20:
            return cpus
    raise ValueError(f"must be a number of CPUs, at least 0.01, not {shown(value)}")


def _url(*schemes: str) -> Callable[[object], str]:
    """Makes the rule for a URL. It may hold a password, so no message repeats it."""

    def read(value: object) -> str:
        if (
            isinstance(value, str)
            and value.strip().partition("://")[0] in schemes
            and value.isprintable()
        ):
            return value.strip()
        raise ValueError(
            f"must be a URL that starts with {' or '.join(f'{s}://' for s in schemes)}"
        )

    return read


def _token(value: object) -> str:
    if isinstance(value, str) and re.fullmatch(r"[!-~]+", value.strip()):
        return value.strip()
    raise ValueError("must be a token as `executor token create` prints it")


def _submitter(value: object) -> str:
    tokenless = (UNKNOWN_SUBMITTER, SCHEDULE_SUBMITTER)
    if isinstance(value, str) and (TOKEN_NAME.fullmatch(value) or value in tokenless):
        return value
    raise ValueError("must be a token's name as `executor token list` shows it")


class CgroupUse(StrEnum):
    AUTO = "auto"
    ON = "on"
    OFF = "off"


class SandboxUse(StrEnum):
    AGENTS = "agents"
    ALL = "all"
    OFF = "off"


class MergeMethod(StrEnum):
    MERGE = "merge"
    SQUASH = "squash"
    REBASE = "rebase"


class SecretPhase(StrEnum):
    SETUP = "setup"
    WORKER = "worker"
    CHECKS = "checks"


@dataclass(frozen=True, kw_only=True)
class Secret:
    """Names the file that holds a secret, and the phases that are given it."""

    file: Line
    phases: list[SecretPhase] = field(default_factory=lambda: [SecretPhase.SETUP])


def _secret_file(value: object) -> object:
    return {"file": value} if isinstance(value, str) else value


@dataclass(frozen=True, kw_only=True)
class DatabaseSettings:
    admin_url_file: Line
    variable: VariableName = "DATABASE_URL"


def _app_id(value: object) -> str:
    if type(value) in (int, str) and re.fullmatch(r"[\w.]+", str(value), re.ASCII):
        return str(value)
    raise ValueError(f"must be the app's id or its client id, not {shown(value)}")


@dataclass(frozen=True, kw_only=True)
class GitHubApp:
    app_id: Annotated[str, Rule(_app_id)]
    key_file: Line


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


@dataclass(frozen=True, kw_only=True)
class RepoSettings:
    """Holds one `[repos.NAME]` table."""

    url: Location
    agent: Line | None = None
    reviewer: Line | None = None
    review_rounds: Annotated[int, Rule(lambda value: integer(value, least=0))] = 2
    author: Annotated[str, Rule(_author)] | None = None  # "Name <address>"
    signing_key: Line | None = None  # An absolute path to an SSH key, or a GPG key's id.
    secrets: dict[VariableName, Annotated[Secret, Shorthand(_secret_file)]] = field(
        default_factory=dict
    )
    database: DatabaseSettings | None = None
    forge: ForgeKindName | None = None
    forge_url: Line | None = None
    forge_token_file: Line | None = None
    github_app: GitHubApp | None = None
    intake: IntakeSettings | None = None
    max_open_pulls: Positive | None = None
    sign_off: Flag = False
    labels: list[Line] = field(default_factory=list)  # Both are for new pull requests.
    reviewers: list[Line] = field(default_factory=list)
    merge_method: MergeMethod = MergeMethod.MERGE
    approvals: Annotated[int, Rule(lambda value: integer(value, least=0))] = 1
    share_checkpoints: Flag = False
    has_ci: Flag = True
    optional_checks: list[Line] = field(default_factory=list)
    max_rounds: Positive = 12
    follow_interval: Duration = 10.0
    follow_patience: Duration = 3 * DAY
    env: dict[VariableName, Argument] = field(default_factory=dict)
    read_repos: list[Line] = field(default_factory=list)  # Names in the settings.
    mounts: list[Line] = field(default_factory=list)
    writable_mounts: list[Line] = field(default_factory=list)
    network: NetworkUse | None = None  # By default the host's. The two lists add to the host's.
    allow_hosts: list[AllowedHost] = field(default_factory=list)
    forward_ports: list[Port] = field(default_factory=list)
    # Each of these, where given, replaces its part of the repository's policy.
    setup: ShellCommands | None = None
    fix: ShellCommands | None = None
    checks: Checks | None = None
    keep: list[PathPattern] | None = None
    protected: list[PathPattern] | None = None
    tests: list[PathPattern] | None = None
    optional_filters: list[Line] | None = None
    services: list[ServiceSettings] | None = None

    def __post_init__(self) -> None:
        refuse_twins(self.services or [])
        if self.github_app and (self.forge_token_file or self.forge not in (None, "github")):
            raise ValueError("github_app is for GitHub, and in place of a forge_token_file")
        if self.forge not in (None, NO_FORGE) and not (self.forge_token_file or self.github_app):
            raise ValueError("a forge needs a forge_token_file")
        if self.forge_token_file and not self.forge and not self.forge_kind:
            choices = " or ".join(f'"{name}"' for name in names_in("forge"))
            raise ValueError(f"with a forge_token_file, say which it is: forge = {choices}")
        for name in ("intake", "max_open_pulls"):
            if getattr(self, name) and not self.forge_kind:
                raise ValueError(f"{name} needs a forge: give it a forge_token_file or github_app")

    @property
    def forge_kind(self) -> str | None:
        """Names the repository's forge. With no token, it is a plain remote wherever it lies."""
        if self.github_app:
            return "github"
        if self.forge == NO_FORGE or not self.forge_token_file:
            return None
        return self.forge or forge_at(self.url)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Holds the host's settings."""

    NOT_WRITTEN = ("file",)  # Fields that are no setting.

    home: Annotated[Path, Rule(lambda value: Path(line(value, MAX_LOCATION)))]
    file: Path | None = None  # The settings file that was read, if any.
    queue: Annotated[str, Rule(_url("http", "https"))] | None = None
    database: Annotated[str, Rule(_url("postgresql", "postgres"))] | None = field(
        default=None, repr=False
    )
    token: Annotated[str, Rule(_token)] | None = field(default=None, repr=False)
    token_file: Line | None = None
    ca_file: Line | None = None
    allow_cleartext: Flag = False
    name: Line | None = None  # Of this host. By default its hostname.
    slots: Positive = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    lease: Duration = 300.0
    heartbeat: Duration = 5.0
    grace: Delay = 10.0
    retry_delay: Delay = 10.0
    checkpoint_interval: Duration = 180.0
    pass_env: list[VariableName] = field(default_factory=list)
    sandbox: SandboxUse = SandboxUse.AGENTS
    trusted_submitters: list[Annotated[str, Rule(_submitter)]] = field(default_factory=list)
    network: NetworkUse = NetworkUse.REGISTRIES
    allow_hosts: list[AllowedHost] = field(default_factory=list)
    forward_ports: list[Port] = field(default_factory=list)
    labels: list[Line] = field(default_factory=list)
    min_free_disk: Size = 512 * 2**20  # Sizes are bytes; users may write "512MB" or "2GiB".
    max_log_size: Size = 64 * 2**20
    log_format: LogFormat = LogFormat.TEXT
    cgroup: CgroupUse = CgroupUse.AUTO
    memory_limit: Size | None = None
    cpu_limit: Annotated[float, Rule(_cpus)] | None = None
    process_limit: Positive | None = None
    keep_jobs: Duration = 30 * DAY
    keep_logs: Duration = 14 * DAY
    keep_worktrees: Duration = 7 * DAY
    metrics: Address | None = None
    notify: list[NotifySettings] = field(default_factory=list)
    schedules: list[ScheduleSettings] = field(default_factory=list)
    agents: dict[Line, AgentSettings] = field(default_factory=dict)
    repos: dict[Line, RepoSettings] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.agents:
            if name != name.lower() and name.lower() in built_in_agents():
                raise ValueError(f"agents.{name}: did you mean '{name.lower()}'?")
            if (other := self.agents[name].fallback) and other not in self.all_agents.keys() - {
                name
            }:
                raise ValueError(f"agents.{name}.fallback: {shown(other)} is no other agent")
        for name, other in ((n, o) for n, repo in self.repos.items() for o in repo.read_repos):
            if other not in self.repos:
                raise ValueError(f"repos.{name}.read_repos: there is no [repos.{other}]")
            if {"", ".", ".."}.intersection(other.split("/")):
                raise ValueError(f"repos.{name}.read_repos: {shown(other)} cannot name a folder")

    @property
    def all_agents(self) -> dict[str, AgentSettings]:
        """Returns the built-in agents and the configured ones, by name."""
        return built_in_agents() | self.agents

    @property
    def repo_spellings(self) -> set[str]:
        """Lists the ways in which a job from a server may name this host's repositories."""
        identities = [repo_identity(repo.url) for repo in self.repos.values()]
        return {
            *self.repos,
            *identities,
            *(f"{identity}.git" for identity in identities),
            *(repo.url for repo in self.repos.values() if not has_password(repo.url)),
        }

    @property
    def private_files(self) -> list[Path]:
        """Lists the settings file and every file of credentials that it names.

        No sandbox shows one.
        """
        named: list[Path | str | None] = [
            self.file,
            self.token_file,
            *(a.token_file for a in self.agents.values()),
            *(file for entry in self.notify for file in (entry.url_file, entry.secret_file)),
        ]
        for repo in self.repos.values():
            named += [
                repo.forge_token_file,
                repo.github_app.key_file if repo.github_app else None,
                repo.signing_key,
                repo.database.admin_url_file if repo.database else None,
            ]
            named += (secret.file for secret in repo.secrets.values())
        return [Path(name) for name in named if name and os.path.isabs(name)]

    def network_of(self, repo: RepoSettings) -> NetworkUse:
        """Returns what a repository's sandboxed jobs reach."""
        return repo.network or self.network

    @property
    def isolates_networks(self) -> bool:
        """Says whether any job gets a network of its own. If none does, no sandbox needs one."""
        return {self.network, *map(self.network_of, self.repos.values())} != {NetworkUse.HOST}

    def trusts(self, submitters: Sequence[str]) -> bool:
        """Says whether a job was queued on this host, or by none but trusted tokens."""
        return set(submitters) <= set(self.trusted_submitters) if submitters else not self.queue

    def sandboxes(self, job: Job, submitters: Sequence[str]) -> bool:
        """Says whether a job is sandboxed whatever code it runs on."""
        if self.sandbox is not SandboxUse.AGENTS:
            return self.sandbox is SandboxUse.ALL
        return job.is_untrusted or (job.runs_own_commands and not self.trusts(submitters))

    def repo(self, name_or_url: str) -> RepoSettings:
        """Returns a repository's settings, given its name, its path or its URL."""
        if name_or_url in self.repos:
            return self.repos[name_or_url]
        identity = repo_identity(name_or_url)
        known = (repo for repo in self.repos.values() if repo_identity(repo.url) == identity)
        return next(known, RepoSettings(url=name_or_url))


def repo_identity(url: str) -> str:
    """Returns one spelling for all the ways in which people write the same remote."""
    location = url.removeprefix("file://").rstrip("/")
    if location.startswith("/"):
        return os.path.realpath(location).removesuffix("/.git")
    # The identity is queued, so a password from the settings must not be part of it.
    return re.sub("(?<=://)[^/]*@", "", location, count=1).removesuffix(".git")
