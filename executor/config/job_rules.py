"""This module says which fields of a job go together."""

from collections.abc import Iterator
from functools import cache

from executor.model.fields import MAX_ARGUMENT
from executor.model.job import Job
from executor.model.job_type import Start, Worker, declared

# Linux usually gives arguments and variables 2 MiB together, and the host adds its own variables.
MAX_ARGV_AND_ENV = 3 * 2**19

# These suit only the types that take them. `_in_worker` ties some others to an agent.
_PARTICULAR = (
    *("repo", "base", "checks", "argv", "prompt", "env", "agent", "ticket", "scope", "branch"),
    *("expected_head", "recurring", "until", "stack", "pr", "merge_commit"),
    *("resumable", "allow_no_change", "allowed_paths", "policy", "reviewer"),
)

Conflict = tuple[str, str]  # The field and the cause.


def conflicts(job: Job) -> Iterator[Conflict]:
    """Yields each field that does not suit the rest of the job, with the cause."""
    yield from _with_type(job)
    yield from _in_worker(job)
    if job.base and not job.repo:
        yield "base", "means nothing without a repo"
    if job.branch and job.branch == job.base:
        yield "branch", f"must differ from the base, '{job.base}'"


@cache
def _foreign_to(type: str) -> list[str]:
    return [name for name in _PARTICULAR if name not in declared(type).all_fields]


def _with_type(job: Job) -> Iterator[Conflict]:
    traits = job.traits
    for name in _foreign_to(job.type):
        if getattr(job, name):
            yield name, f"means nothing for a job of type {job.type}"
    for name in traits.required:
        if getattr(job, name) is None:
            yield name, f"is required for a job of type {job.type}"
    if traits.start is Start.SAVED_WORK and not job.branch:
        yield "branch", f"a job of type {job.type} needs the branch, or the ticket that named it"
    if traits.start is Start.PULL and not (job.pr or job.branch):
        yield "pr", f"a job of type {job.type} needs the pull request's number, or its branch"
    if job.stack and job.base:
        yield "base", "a stacked job's base is the branch of the job that it runs after"


def _in_worker(job: Job) -> Iterator[Conflict]:
    if job.agent and job.argv is not None:
        yield "agent", "the worker is agent or argv, never both"
    for name in ("model", "posture", "optional_watchers", "max_cost"):
        if getattr(job, name) and not (job.agent or (name == "max_cost" and job.reviewer)):
            yield name, "means nothing unless the worker is an agent"
    if (
        job.agent
        and (job.traits.worker, job.traits.start) == (Worker.ANY, Start.BASE)
        and not (job.prompt or job.ticket)
    ):
        yield "prompt", "an agent needs a prompt or a ticket; or give a command after --"
    if job.argv is not None and not (job.argv and job.argv[0]):
        yield "argv", "must start with a program"
    variables = list(map("=".join, job.env.items()))
    for variable in variables:
        if len(variable.encode()) > MAX_ARGUMENT:
            name = variable.partition("=")[0]
            yield f"env.{name}", f"with its name, is over the limit of {MAX_ARGUMENT:,} bytes"
    # Each entry also costs the kernel a NUL and a pointer.
    entries = [*(job.argv or ()), *variables]
    if len("".join(entries).encode()) + 9 * len(entries) > MAX_ARGV_AND_ENV:
        yield "argv", f"with env, is over the limit of {MAX_ARGV_AND_ENV:,} bytes"
