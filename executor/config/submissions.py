"""This module turns jobs as users write them into submissions, validated and completed."""

import os
import re
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import msgspec

from executor.config.job_rules import conflicts
from executor.config.load import absolute
from executor.config.schedules import ScheduleSettings
from executor.config.settings import Settings, repo_identity
from executor.config.text_files import too_large
from executor.config.validate import refusal, validate
from executor.model import fields
from executor.model.errors import InputError
from executor.model.fields import is_url, shown
from executor.model.job import Job, Submission
from executor.model.job_type import Worker, declared, registry
from executor.model.records import replace
from executor.model.selection import JobFilter

MAX_JOB = 16 * 2**20
MAX_SLUG = 50
DEFAULT_AGENT = "claude"
BRANCH_PREFIX = "executor/"
RawJobs = Iterable[tuple[str, object]]  # Each job's place, and what was written there.


@dataclass(frozen=True)
class _Repo:
    reference: str | None = None
    identity: str | None = None
    agent: str | None = None
    reviewer: str | None = None
    left_to_server: bool = False  # Whose settings may know its agent.


class _FieldError(Exception):
    """Holds a field and the cause for refusing it, until the job's place can be added."""


def to_submissions(raw_jobs: RawJobs, settings: Settings) -> list[Submission]:
    """Validates jobs for a client. Each comes with its place, which leads any error about it."""
    if settings.queue:
        return _submissions(raw_jobs, partial(_find_for_server, settings), agents=None)
    return _submissions(raw_jobs, partial(_find_repo, settings), settings.all_agents)


def received(raw_jobs: RawJobs, settings: Settings) -> list[Submission]:
    """Validates jobs on a server. It looks at no file, since paths are the hosts' to resolve."""
    return _submissions(raw_jobs, partial(_find_on_server, settings), agents=None)


def revalidated(sent: Sequence[Submission], settings: Settings) -> list[Submission]:
    """Validates again, on a server, what a client says that it has validated."""
    raw_jobs = (
        (new.place, msgspec.to_builtins(new.job) | {"after": [*new.job.after, *new.after_keys]})
        for new in sent
    )
    return [
        replace(
            checked,
            repo_identity=_agreed_identity(new, checked, settings),
            wants_batch=new.wants_batch,
        )
        for new, checked in zip(sent, received(raw_jobs, settings), strict=True)
    ]


def check_schedules(settings: Settings) -> None:
    """Refuses a schedule whose name is taken, or whose job would be valid on no host."""
    names = [schedule.name for schedule in settings.schedules]
    for number, schedule in enumerate(settings.schedules):
        place = f"{settings.file or 'settings'}: schedules[{number}]"
        if names.index(schedule.name) != number:
            raise refusal(f"{place}.name", "", f"another schedule is named {shown(schedule.name)}")
        try:
            schedule.next_due(time.time())
        except StopIteration:
            cause = f"{shown(schedule.cron)} would never be due"
            raise refusal(f"{place}.cron", "", cause) from None
        received([(f"{place}.job", schedule.job)], settings)


def schedule_problem(schedule: ScheduleSettings, settings: Settings) -> str | None:
    """Says why this host could not queue the schedule's job, if it could not."""
    try:
        to_submissions([("", schedule.job)], settings)
    except InputError as error:
        return str(error)
    return None


def job_filter(
    settings: Settings,
    repo: str | None = None,
    batch: str | None = None,
    *,
    on_server: bool = False,
) -> JobFilter:
    """Returns the filter for a batch, and for a repository however its jobs have spelled it."""
    if not repo:
        return JobFilter(batch=batch)
    find = _find_on_server if on_server else _find_for_server if settings.queue else _find_known
    try:
        return JobFilter(repo=repo, repo_identity=find(settings, repo).identity, batch=batch)
    except _FieldError as error:
        raise refusal("", *map(str, error.args)) from None


def _find_known(settings: Settings, reference: str) -> _Repo:
    """Finds a repository that has had jobs, even if its folder has gone since."""
    return (_find_for_server if _is_path(reference) else _find_repo)(settings, reference)


def _agreed_identity(sent: Submission, checked: Submission, settings: Settings) -> str | None:
    """Takes the submitter's word for a repository that the server's settings do not name."""
    if not (sent.repo_identity and sent.job.repo) or sent.job.repo in settings.repos:
        return checked.repo_identity
    try:
        return fields.line(sent.repo_identity, fields.MAX_LOCATION)
    except ValueError as error:
        raise refusal(sent.place, "repo_identity", str(error)) from None


def _submissions(
    raw_jobs: RawJobs, find_repo: Callable[[str], _Repo], agents: Collection[str] | None
) -> list[Submission]:
    find_repo = cache(find_repo)
    submissions = []
    for place, raw in raw_jobs:
        try:
            submissions.append(_submission(raw, place, find_repo, agents))
        except _FieldError as error:
            raise refusal(place, *map(str, error.args)) from None
    return submissions


def _submission(
    raw: object, place: str, find_repo: Callable[[str], _Repo], agents: Collection[str] | None
) -> Submission:
    if not isinstance(raw, dict):
        raise refusal(place, "", f"a job must be a table of fields, not {shown(raw)}")
    written = _with_defaults(raw)
    after_keys = _take_keys(written)
    job = validate(Job, written, place)
    repo = find_repo(job.repo) if job.repo else _Repo()
    named_agent, job = job.agent, _completed(job, repo)
    if conflict := next(conflicts(job), None):
        raise _FieldError(*conflict)
    for field, name in (("agent", job.agent), ("reviewer", job.reviewer)):
        if name and agents is not None and name not in agents:
            known = ", ".join(agents)
            raise _FieldError(field, f"{shown(name)} is not in the settings, which have {known}")
    if len(msgspec.json.encode([job, after_keys])) > MAX_JOB:
        raise too_large(place or "the job", MAX_JOB)
    if repo.left_to_server:
        job = replace(job, agent=named_agent)
    return Submission(job=job, after_keys=after_keys, repo_identity=repo.identity, place=place)


def _with_defaults(raw: dict[str, Any]) -> dict[str, Any]:
    known = Job.__dataclass_fields__
    written = {name: value for name, value in raw.items() if value is not None or name not in known}
    name = written.setdefault("type", registry().implied_type(written))
    if name in registry().NAMES and not declared(name).repeatable:
        written.setdefault("max_attempts", 1)
    return written


def _take_keys(written: dict[str, Any]) -> list[str]:
    """Takes the keys out of `after` and returns them, leaving the ids."""
    if not isinstance(after := written.get("after"), list):
        return []
    try:
        read = [
            fields.line(each) if isinstance(each, str) else fields.integer(each, least=1)
            for each in after
        ]
    except ValueError as error:
        raise _FieldError("after", error) from None
    written["after"] = [each for each in dict.fromkeys(read) if isinstance(each, int)]
    return [each for each in dict.fromkeys(read) if isinstance(each, str)]


def _find_repo(settings: Settings, reference: str) -> _Repo:
    if reference not in settings.repos:
        reference = _url(reference) if is_url(reference) else _local_path(reference, settings)
    repo = settings.repo(reference)
    return _Repo(reference, repo_identity(repo.url), repo.agent, repo.reviewer)


def _find_for_server(settings: Settings, reference: str) -> _Repo:
    if reference not in settings.repos:
        if is_url(reference):
            reference = _url(reference)
        elif _is_path(reference):
            reference = str(absolute(reference))
        else:
            return _Repo(reference, reference, left_to_server=True)
    repo = settings.repo(reference)
    return _Repo(reference, repo_identity(repo.url), repo.agent, repo.reviewer, not repo.agent)


def _find_on_server(settings: Settings, reference: str) -> _Repo:
    if repo := settings.repos.get(reference):
        return _Repo(reference, repo_identity(repo.url), repo.agent, repo.reviewer)
    location = _url(reference).removeprefix("file://")
    if location.startswith("/"):
        return _Repo(reference, os.path.normpath(location).removesuffix("/.git"))
    if is_url(reference):
        repo = settings.repo(reference)
        return _Repo(reference, repo_identity(reference), repo.agent, repo.reviewer)
    if _is_path(reference):
        raise _FieldError("repo", f"{shown(reference)} is no name, URL or absolute path")
    return _Repo(reference, reference)


def _is_path(reference: str) -> bool:
    return reference.startswith(("/", ".", "~"))


def _url(url: str) -> str:
    if fields.has_password(url):
        advice = "name the repository in the settings, or use a git credential helper"
        raise _FieldError("repo", f"the URL carries a password, which would be queued: {advice}")
    return url


def _local_path(reference: str, settings: Settings) -> str:
    path = str(absolute(reference))
    if not os.path.exists(path):
        names = f" ({', '.join(settings.repos)})" if settings.repos else ""
        cause = f"is no URL and no name from the settings{names}, and {path} does not exist"
        raise _FieldError("repo", f"{shown(reference)} {cause}")
    if path.encode(errors="replace").decode() != path:
        raise _FieldError("repo", f"the path {path!r} is not valid Unicode")
    return path


def _completed(job: Job, repo: _Repo) -> Job:
    """Fills in the job's repository, its default agent and its branch."""
    worker = job.traits.worker
    if worker in (Worker.NONE, Worker.ARGV) and not job.traits.publishes:
        return job if job.repo == repo.reference else replace(job, repo=repo.reference)
    defaults = {Worker.NONE: None, Worker.ARGV: None, Worker.FOR_CONFLICTS: repo.agent}
    default = defaults.get(worker, repo.agent or DEFAULT_AGENT)
    agent = job.agent or (None if job.argv is not None else default)
    branch = job.branch or (_made_branch(job) if job.traits.publishes and not job.pr else None)
    reviewer = job.reviewer or (repo.reviewer if "reviewer" in job.traits.all_fields else None)
    return replace(job, repo=repo.reference, agent=agent, branch=branch, reviewer=reviewer)


def _made_branch(job: Job) -> str | None:
    if job.recurring:
        try:
            return fields.branch_name(BRANCH_PREFIX + job.recurring)
        except ValueError as error:
            raise _FieldError("recurring", f"names the branch, and {error}") from None
    return BRANCH_PREFIX + _slug(job.ticket) if job.ticket else None


def _slug(ticket: str) -> str:
    words = "-".join(re.findall(r"\w+", ticket.lower()))
    if 0 < len(words) <= MAX_SLUG:
        return words
    # The checksum keeps apart tickets that differ only in what was cut.
    return f"{words[:MAX_SLUG].rstrip('-')}-{zlib.crc32(ticket.encode()):08x}".lstrip("-")
