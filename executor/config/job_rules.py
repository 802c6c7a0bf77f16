"""Which fields of a job go together."""

from collections.abc import Iterator

from executor.model.fields import MAX_ARGUMENT
from executor.model.job import Job, JobType

# Linux usually gives arguments and variables 2 MiB together, and the host adds its own variables.
MAX_ARGV_AND_ENV = 3 * 2**19

_WORKER = ("agent", "argv", "prompt", "ticket", "env", "scope")
_PULL = ("pr", "branch", "expected_head")
# Beyond the fields that suit every job, and those that `_in_worker` ties to an agent.
_MEANINGFUL = {
    JobType.SMOKE: (),
    JobType.COMMAND: ("repo", "base", "checks", "argv", "prompt", "env"),
    JobType.IMPLEMENT: (
        "repo",
        "base",
        "checks",
        *_WORKER,
        "branch",
        "expected_head",
        "recurring",
        "until",
        "stack",
    ),
    JobType.RESUME: ("repo", "base", "checks", *_WORKER, "branch", "expected_head", "until"),
    JobType.SPEC_REVIEW: ("repo", "base", *_WORKER),
    JobType.REMEDIATE: ("repo", "base", "checks", *_WORKER, *_PULL, "until"),
    JobType.CI_FIX: ("repo", "base", "checks", *_WORKER, *_PULL, "until"),
    JobType.REBASE: ("repo", "base", "checks", *_WORKER, *_PULL),
    JobType.RECONCILE_OVERLAP: ("repo", "base", "checks", *_WORKER, *_PULL, "merge_commit"),
    JobType.MERGE: ("repo", "base", "checks", *_PULL),
    JobType.CI_RERUN: ("repo", "base", *_PULL),
    JobType.GATE_QUALIFICATION: ("repo", "base", "checks", "env", "pr"),
    JobType.FOLLOW: ("repo", "base", "checks", *_WORKER, *_PULL, "until"),
}
_PARTICULAR = list(dict.fromkeys(name for names in _MEANINGFUL.values() for name in names))
_MEANINGLESS = {t: [name for name in _PARTICULAR if name not in _MEANINGFUL[t]] for t in JobType}
_REQUIRED: dict[JobType, tuple[str, ...]] = dict.fromkeys(JobType, ("repo",)) | {
    JobType.SMOKE: (),
    JobType.COMMAND: ("argv",),
    JobType.RECONCILE_OVERLAP: ("repo", "merge_commit"),
    JobType.FOLLOW: ("repo", "until"),
}

Conflict = tuple[str, str]  # The field and the cause.


def conflicts(job: Job) -> Iterator[Conflict]:
    yield from _with_type(job)
    yield from _in_worker(job)
    if job.base and not job.repo:
        yield "base", "means nothing without a repo"
    if job.branch and job.branch == job.base:
        yield "branch", f"must differ from the base, '{job.base}'"


def _with_type(job: Job) -> Iterator[Conflict]:
    for name in _MEANINGLESS[job.type]:
        if getattr(job, name):
            yield name, f"means nothing for a job of type {job.type}"
    for name in _REQUIRED[job.type]:
        if getattr(job, name) is None:
            yield name, f"is required for a job of type {job.type}"
    if job.type is JobType.RESUME and not job.branch:
        yield "branch", "a job of type resume needs the branch, or the ticket that named it"
    if (job.type.repairs or job.type.only_talks) and not (job.pr or job.branch):
        yield "pr", f"a job of type {job.type} needs the pull request's number, or its branch"
    if job.stack and job.base:
        yield "base", "a stacked job's base is the branch of the job that it runs after"


def _in_worker(job: Job) -> Iterator[Conflict]:
    if job.agent and job.argv is not None:
        yield "agent", "the worker is agent or argv, never both"
    for name in ("model", "posture", "optional_watchers", "max_cost"):
        if getattr(job, name) and not job.agent:
            yield name, "means nothing unless the worker is an agent"
    if (
        job.agent
        and job.type in (JobType.IMPLEMENT, JobType.SPEC_REVIEW)
        and not (job.prompt or job.ticket)
    ):
        yield "prompt", "an agent needs a prompt or a ticket; or give a command after --"
    if job.argv is not None and not (job.argv and job.argv[0]):
        yield "argv", "must start with a program"
    variables = [f"{name}={value}" for name, value in job.env.items()]
    for variable in variables:
        if len(variable.encode()) > MAX_ARGUMENT:
            name = variable.partition("=")[0]
            yield f"env.{name}", f"with its name, is over the limit of {MAX_ARGUMENT:,} bytes"
    # Each entry also costs the kernel a NUL and a pointer.
    if sum(len(entry.encode()) + 9 for entry in (job.argv or []) + variables) > MAX_ARGV_AND_ENV:
        yield "argv", f"with env, is over the limit of {MAX_ARGV_AND_ENV:,} bytes"
