"""This module opens a job's branch, and refuses one that is not as the job's type requires."""

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Verdict
from executor.model.job import Job
from executor.model.job_type import Start
from executor.model.pull import Pull, PullState, bound_to
from executor.model.records import replace
from executor.phases.forge import current_pull, require_forge
from executor.phases.repository import Branch, fetch_branch, require_expected_head
from executor.phases.series import may_replace
from executor.phases.share_checkpoint import take_up_shared_work
from executor.workspace.commits import list_commits


def open_branch(attempt: Attempt, job: Job | None = None) -> Branch:
    """Fetches the job's branch. Every job type with a repository begins here.

    `job` stands in for the attempt's, where the caller has already bound it.
    """
    job = job or attempt.job
    start = job.traits.start
    if start is Start.PULL:
        job, pull = bind(attempt, job) if job.traits.needs_forge else _bind_if_any(attempt, job)
        if pull:
            require_open(pull)
    branch = fetch_branch(attempt, job)
    if start is Start.PULL and branch.pushed_head is None:
        raise AttemptError(ErrorKind.WRONG_BRANCH, f"The remote has no branch {job.branch}.")
    if not branch.pushed_by_this_job:
        if start is Start.BASE:
            _refuse_foreign_commits(branch)
        else:
            require_expected_head(job, job.branch, branch.pushed_head)
    take_up_shared_work(branch)
    return branch


def bind(attempt: Attempt, job: Job) -> tuple[Job, Pull]:
    """Finds the job's pull request, and returns the job with its number, branch and base."""
    require_forge(attempt)
    bound, pull = _bind_if_any(attempt, job)
    if not pull:
        raise AttemptError(ErrorKind.NOT_FOUND, f"{job.branch} has no open pull request.")
    return bound, pull


def require_open(pull: Pull) -> None:
    """Refuses a pull request that is closed or merged."""
    if pull.state is not PullState.OPEN:
        raise AttemptError(ErrorKind.PULL_CLOSED, f"{pull.url} is {pull.state}.")


def deferred_checks(branch: Branch) -> set[str]:
    """Names the checks left to CI: those declared so now, and those of the last publication."""
    latest = (c for e in branch.attempt.claim.published[:1] for c in e.verification.checks)
    return {c.name for c in branch.checks if c.defer_to_ci} | {c.name for c in latest if c.deferred}


def verified_heads(attempt: Attempt) -> list[str]:
    """Lists the heads that the executor published on the branch, newest first.

    Once any was checked, those that were published with no checks do not count.
    """
    published = attempt.claim.published
    checked = [e for e in published if e.verification.verdict is not Verdict.NOT_DECLARED]
    return [e.publication.head for e in checked or published if e.publication]


def _bind_if_any(attempt: Attempt, job: Job) -> tuple[Job, Pull | None]:
    if not (pull := current_pull(attempt, job)):
        return job, None
    # What a job is stacked on may be merged meanwhile, which changes its base.
    return bound_to(replace(job, base=None) if job.stack else job, pull), pull


def _refuse_foreign_commits(branch: Branch) -> None:
    """Refuses to replace a branch that holds more than the base and this series' own commits."""
    job = branch.job
    if branch.pushed_head is None:
        return
    commits = list_commits(branch.mirror, branch.pushed_head, f"^{branch.base_head}")
    if job.recurring and may_replace(branch, commits):
        return
    for commit in commits:
        if not (job.recurring and commit.is_made_for(job.recurring)):
            raise AttemptError(
                ErrorKind.STALE_BRANCH,
                f"{job.branch} already holds other commits on the remote, such as {commit.id[:12]} "
                f"by {commit.author}. Continue it with --type resume, choose another --branch, or "
                "delete it there.",
            )
