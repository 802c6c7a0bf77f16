"""This module makes many jobs of one description: a job for each repository and ticket."""

from collections.abc import Sequence
from typing import Any

from executor.config.job_file import MAX_JOBS, RawJob
from executor.config.settings import Settings, repo_identity
from executor.config.validate import refusal
from executor.model.errors import InputError
from executor.model.fields import shown
from executor.model.job import Submission
from executor.model.job_type import declared, registry

OF_ONE_REPOSITORY = ("pr", "expected_head", "merge_commit")


def every_repo(settings: Settings) -> list[str]:
    """Names each repository of the settings, once even if it has two names."""
    if not settings.repos:
        raise InputError(f"there is no [repos.NAME] in {settings.file or 'the settings'}")
    names: dict[str, str] = {}
    for name, repo in settings.repos.items():
        names.setdefault(repo_identity(repo.url), name)
    return list(names.values())


def spread(
    job: dict[str, Any], repos: Sequence[object], tickets: Sequence[object], *, sweep: bool = False
) -> list[RawJob]:
    """Returns a job for each repository and ticket, not yet validated.

    A sweep, which any job for several repositories is, expects that some of them need no change.
    """
    job = {name: value for name, value in job.items() if value is not None}
    _refuse_misfits(job, repos, tickets)
    if "key" in job:  # So that the same command, given again with more, adds to its batch.
        job.setdefault("batch", job["key"])
    if (sweep or len(repos) > 1) and _may_change_nothing(job, tickets):
        job.setdefault("allow_no_change", True)
    by_repo = [{"repo": repo} for repo in repos] or [{}]
    by_ticket = [{"ticket": ticket} for ticket in tickets] or [{}]
    return [_one(job, repo | ticket) for repo in by_repo for ticket in by_ticket]


def refuse_twins(submissions: Sequence[Submission]) -> None:
    """Refuses two jobs that would do the same work, or push to the same branch."""
    seen: dict[object, Submission] = {}
    for new in submissions:
        job = new.job
        branch = job.branch if job.traits.publishes else None
        first = seen.setdefault((new.repo_identity, branch or job.ticket), new)
        if first is new:
            continue
        if first.job.ticket == job.ticket:
            raise refusal(new.place, "", f"is the same as {first.place}: name it once")
        raise refusal(new.place, "branch", f"{shown(branch)} is also that of {first.place}")


def _refuse_misfits(
    job: dict[str, Any], repos: Sequence[object], tickets: Sequence[object]
) -> None:
    if not (repos or tickets):
        raise InputError("a batch needs at least one repository or ticket")
    if len(repos) * len(tickets) > MAX_JOBS:
        raise InputError(f"that would be more than the limit of {MAX_JOBS:,} jobs")
    for name, many in (("repo", repos), ("ticket", tickets)):
        if many and name in job:
            raise refusal("", name, f"give {name} or {name}s, not both")
    if len(repos) > 1:
        for name in filter(job.__contains__, OF_ONE_REPOSITORY):
            raise refusal("", name, "belongs to one repository, and there are several")
        for ticket in [*tickets, job.get("ticket")]:
            if isinstance(ticket, str) and ticket.strip().startswith("#"):
                raise refusal("", "ticket", f"{shown(ticket)} is another issue in each repository")


def _may_change_nothing(job: dict[str, Any], tickets: Sequence[object]) -> bool:
    name = job.get("type") or registry().implied_type([*job, "ticket"] if tickets else job)
    return name in registry().NAMES and "allow_no_change" in declared(name).all_fields


def _one(job: dict[str, Any], own: dict[str, object]) -> RawJob:
    place = ", ".join(f"{name} {shown(value, 200)}" for name, value in own.items())
    if isinstance(key := job.get("key"), str):  # With one key for all, they would be one job.
        own = own | {"key": ":".join(map(str, [key, *own.values()]))}
    return place, job | own
