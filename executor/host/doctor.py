"""This module examines a host as its supervisor would find it. Each fault comes with its remedy."""

import os
import shutil
import socket
import tempfile
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from executor.agents.installed import Agent
from executor.config.home import Home, above_dot_folder
from executor.config.kinds import forge_at
from executor.config.schedules import ScheduleSettings
from executor.config.settings import RepoSettings, SandboxUse, Settings
from executor.config.submissions import DEFAULT_AGENT, schedule_problem, to_submissions
from executor.forge.logins import git_credentials
from executor.gateway.trial import sandbox_fault
from executor.host.forge_doctor import forge_gaps
from executor.host.readiness import disk_fault, git_fault
from executor.model.errors import AttemptError, ErrorKind, InputError, some_of
from executor.model.fields import is_url
from executor.phases.database import provide
from executor.process.clock import now
from executor.process.scope import Scope
from executor.process.sweep import sweep
from executor.queue import open_queue
from executor.queue.protocol import QueueError
from executor.sandbox.overlay import can_overlay
from executor.secrets.files import read_secret
from executor.secrets.known import read_secrets
from executor.secrets.redactor import Redactor
from executor.workspace.mirror import Mirror
from executor.workspace.remote import read_head, require_push_access

REMOTE_TIMEOUT = 30.0
NO_OVERLAY = (
    "No overlay can be mounted, so each setup downloads its packages again. Overlays need Linux "
    "5.11, unshare and mount from util-linux, and a home that is not itself on an overlay."
)
REMEDIES = {
    ErrorKind.REMOTE_REFUSED: "Give this user access: an SSH key and a known host, a credential "
    "helper, or a forge_token_file. `git ls-remote URL` must work with no prompt.",
    ErrorKind.PUSH_UNAUTHORIZED: "Let this key or token write to the repository.",
    ErrorKind.FORGE_REFUSED: "Put a token that can write to the repository in forge_token_file.",
    ErrorKind.NOT_FOUND: "Check forge_url, and that the token can see the repository.",
    ErrorKind.FORGE_UNAVAILABLE: "Check forge_url and this host's network and proxy settings.",
}
UNREACHABLE = "Check its url in the settings, and this host's network and proxy settings."


class Health(StrEnum):
    """Says how bad a finding is. Only a fault makes `doctor` fail."""

    OK = "ok"
    NOTE = "note"
    FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    """Holds what was found about one subject, such as the queue or an agent."""

    subject: str
    health: Health
    text: str


def examine(settings: Settings, expected_agents: Collection[str] = ()) -> Iterator[Finding]:
    """Yields the findings for the settings, queue, disk, tools, agents and repositories.

    A missing built-in agent is only a note, unless the settings use it or it is expected.
    """
    home = Home(settings.home)
    yield Finding("settings", Health.OK, str(settings.file or "the defaults, with no file"))
    yield _queue(settings)
    if home.path.is_dir():
        free = f"{home.free_bytes() / 2**30:.1f} GiB free"
        yield _finding("disk", disk_fault(home, settings.min_free_disk), free)
        yield from _work_folder(home)
    yield _finding("git", no_git := git_fault(), "new enough")
    if settings.sandbox is SandboxUse.OFF:
        yield Finding("sandbox", Health.NOTE, "off: agents run with this user's full rights")
    else:
        yield _finding("sandbox", no_sandbox := sandbox_fault(settings), "bubblewrap works")
        if not no_sandbox and os.access(home.path, os.W_OK) and not can_overlay(home.path):
            yield Finding("package cache", Health.NOTE, NO_OVERLAY)
    wanted = {*expected_agents, *_agents_in_use(settings)}
    for name in dict.fromkeys([*settings.all_agents, *filter(None, wanted)]):
        yield _agent(name, settings, name in wanted)
    yield from _programs_and_ports(settings)
    for schedule in settings.schedules:
        yield _schedule(schedule, settings)
    for name, repo in settings.repos.items():
        if not no_git:
            yield _remote(f"remote {name}", repo)
        yield from _forge(f"forge {name}", repo)
        yield from _files(f"repo {name}", repo)
        if repo.database:
            yield _database(f"database {name}", repo.database.admin_url_file)


def _agents_in_use(settings: Settings) -> Iterator[str | None]:
    """Yields the agents that the settings name, and those that they give jobs to by default."""
    yield from settings.agents
    for repo in settings.repos.values():
        yield repo.agent or (DEFAULT_AGENT if repo.intake else None)
    for schedule in settings.schedules:
        with suppress(InputError):  # The schedule's own finding tells of this.
            yield to_submissions([("", schedule.job)], settings)[0].job.agent


def _finding(subject: str, fault: str | None, if_ok: str) -> Finding:
    return Finding(subject, Health.FAULT if fault else Health.OK, fault or if_ok)


def _queue(settings: Settings) -> Finding:
    try:
        with closing(open_queue(settings)) as queue:
            return Finding("queue", Health.OK, f"{sum(queue.counts().values())} jobs")
    except (InputError, QueueError, OSError) as error:
        return Finding("queue", Health.FAULT, f"{error}. Check `home` and `queue` in the settings.")


def _schedule(schedule: ScheduleSettings, settings: Settings) -> Finding:
    subject = f"schedule {schedule.name}"
    if settings.queue:
        return Finding(
            subject, Health.FAULT, "It never runs here. Put it in the server's settings."
        )
    return _finding(subject, schedule_problem(schedule, settings), schedule.timing)


def _work_folder(home: Home) -> Iterator[Finding]:
    if home.work:
        yield Finding("work folder", Health.OK, str(home.work))
    elif above_dot_folder(home.path.resolve()):
        yield Finding(
            "work folder",
            Health.NOTE,
            "Jobs run below a dot folder, where some tools pass over their files, since the "
            "folder above it is not this user's alone. Set `home` to a path with no dot folder.",
        )


def _programs_and_ports(settings: Settings) -> Iterator[Finding]:
    """Tries what the settings name on this host. It sends no notification."""
    programs = [("notify", entry.command[0]) for entry in settings.notify if entry.command]
    for name, agent in settings.agents.items():
        servers = agent.mcp.items()
        programs += [(f"mcp {name}.{key}", each.command) for key, each in servers if each.command]
    for subject, program in programs:
        if not shutil.which(program) and (os.path.isabs(program) or "/" not in program):
            yield Finding(subject, Health.FAULT, f"{program} is no program here. Install it.")
    for file in filter(None, (f for e in settings.notify for f in (e.url_file, e.secret_file))):
        try:
            read_secret(file, "A webhook's file")
        except InputError as error:
            yield Finding("notify", Health.FAULT, str(error))
    passed = [*settings.pass_env, *(n for each in settings.agents.values() for n in each.pass_env)]
    if unset := [name for name in passed if name not in os.environ]:
        yield Finding("pass_env", Health.NOTE, f"Not set here: {some_of(unset)}.")
    ports = {
        *settings.forward_ports,
        *(p for r in settings.repos.values() for p in r.forward_ports),
    }
    for port in sorted(ports):
        try:
            socket.create_connection(("localhost", port), timeout=5).close()
        except OSError:
            yield Finding("forward_ports", Health.NOTE, f"Nothing listens on port {port}.")


def _database(subject: str, admin_url_file: str) -> Finding:
    """Logs in as the admin and reads the server's roles, by the program that a job would use."""
    with tempfile.TemporaryDirectory() as folder:
        (home := Home(Path(folder))).host_id.touch()
        try:
            provide.attempts_with_one(admin_url_file, home)
        except ConnectionError as error:
            return Finding(subject, Health.FAULT, str(error))
    return Finding(subject, Health.OK, "lets its admin in")


def _agent(name: str, settings: Settings, wanted: bool) -> Finding:
    subject = f"agent {name}"
    if name not in settings.all_agents:
        return Finding(subject, Health.FAULT, f"A repository names it. Add [agents.{name}].")
    agent = Agent(name, settings)
    try:
        identity = agent.probe()
    except (AttemptError, OSError) as error:
        is_absent = getattr(error, "kind", None) is ErrorKind.AGENT_MISSING
        return Finding(
            subject, Health.NOTE if is_absent and not wanted else Health.FAULT, str(error)
        )
    if pause := agent.pause():
        return Finding(subject, Health.FAULT, f"Paused: {pause.reason} See `executor-ctl status`.")
    program = " at ".join(filter(None, [identity.version, identity.program]))
    return Finding(subject, Health.OK, f"{program}; {agent.describe_account()}")


def _remote(subject: str, repo: RepoSettings) -> Finding:
    """Asks the remote for a branch's head, with the credentials that a job would use."""
    scope = Scope(now() + REMOTE_TIMEOUT, grace=1)
    with tempfile.TemporaryDirectory() as folder:
        try:
            mirror = Mirror(scope, Path(folder), repo.url, {})
            mirror.log_in(git_credentials(repo, Home(Path(folder))))
            read_head(mirror, "main")
            if repo.forge_kind and is_url(repo.url):  # An SSH key has other rights than the token.
                _try_pushing(mirror)
        except AttemptError as error:
            cause = (
                "No answer." if error.kind is ErrorKind.TIMEOUT else " ".join(error.message.split())
            )
            return Finding(
                subject, Health.FAULT, f"{cause} {REMEDIES.get(error.kind, UNREACHABLE)}"
            )
        finally:
            sweep(scope)
    return Finding(subject, Health.OK, "answers")


def _try_pushing(mirror: Mirror) -> None:
    """Raises if the remote lets this host push nothing. It is a dry run, with no commit."""
    mirror.git("init", "-q", "--bare")
    try:
        require_push_access(mirror, "", "executor/doctor")
    except AttemptError as error:
        if error.kind is ErrorKind.PUSH_UNAUTHORIZED:
            raise


def _forge(subject: str, repo: RepoSettings) -> Iterator[Finding]:
    if not repo.forge_kind:
        if forge_at(repo.url) and not repo.forge:
            yield Finding(subject, Health.NOTE, "For pull requests, give it a forge_token_file.")
        return
    try:
        gaps = list(forge_gaps(repo))
    except AttemptError as error:
        is_explained = repo.github_app and error.kind is ErrorKind.FORGE_REFUSED
        remedy = "" if is_explained else REMEDIES.get(error.kind, "")
        yield Finding(subject, Health.FAULT, f"{error} {remedy}".strip())
        return
    if not any(gap.is_fault for gap in gaps):
        yield Finding(subject, Health.OK, f"{repo.forge_kind} accepts the token")
    for gap in gaps:
        yield Finding(subject, Health.FAULT if gap.is_fault else Health.NOTE, gap.text)


def _files(subject: str, repo: RepoSettings) -> Iterator[Finding]:
    """Yields a fault for the secrets, keys and mounts of a repository that cannot be read."""
    try:
        read_secrets(Redactor(), repo.secrets)
    except AttemptError as error:
        yield Finding(subject, Health.FAULT, f"{error} Let this user read that file.")
    for path in (repo.signing_key, *repo.mounts, *repo.writable_mounts):
        if path and os.path.isabs(path) and not os.access(path, os.R_OK):
            yield Finding(
                subject, Health.FAULT, f"{path} cannot be read. Make it, or mend the settings."
            )
