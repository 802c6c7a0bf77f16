"""Jobs on a branch that exists: bound to it and its head, and refused on any drift."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Verdict
from executor.model.pull import Pull, PullState, bound_to
from executor.phases.checkout import find_checkpoint, prepare
from executor.phases.commit import commit_work
from executor.phases.forge import current_pull, require_forge
from executor.phases.publish import adopt_verified_work, publish, pushed_by_this_job
from executor.phases.repository import Repository, open_repository, require_expected_head
from executor.phases.share_checkpoint import take_up_shared_work
from executor.phases.verify import verify_commit


def bind(attempt: Attempt) -> Pull:
    require_forge(attempt)
    if not (pull := _bind_if_any(attempt)):
        raise AttemptError(ErrorKind.NOT_FOUND, f"{attempt.job.branch} has no open pull request.")
    return pull


def require_open(pull: Pull) -> None:
    if pull.state is not PullState.OPEN:
        raise AttemptError(ErrorKind.PULL_CLOSED, f"{pull.url} is {pull.state}.")


def open_branch(attempt: Attempt) -> Repository:
    if pull := bind(attempt) if attempt.job.type.needs_forge else _bind_if_any(attempt):
        require_open(pull)
    repo, branch = open_repository(attempt), attempt.job.branch
    if repo.pushed_head is None:
        raise AttemptError(ErrorKind.WRONG_BRANCH, f"The remote has no branch {branch}.")
    if not pushed_by_this_job(attempt, repo):
        require_expected_head(attempt, branch, repo.pushed_head)
    return repo


def continue_branch(
    attempt: Attempt,
    repo: Repository,
    before_work: Callable[[], Mapping[str, object]] | None = None,
    after_work: Callable[[], object] | None = None,
) -> None:
    """A worker goes on from the checkpoint or the pushed head, and its work is published."""
    pushed = repo.pushed_head
    take_up_shared_work(attempt, repo)
    if adopt_verified_work(attempt, repo):
        _require_built_on(attempt, repo, attempt.evidence.end_head)
        return publish(attempt, repo)
    saved = find_checkpoint(attempt, repo)
    if (start := saved.head if saved else pushed) is None:
        message = f"{attempt.job.branch} has no checkpoint on this host and is not on the remote."
        raise AttemptError(ErrorKind.NOTHING_TO_RESUME, message)
    _require_built_on(attempt, repo, start)
    material = before_work() if before_work else {}
    checkout = prepare(attempt, repo, start, saved)
    checkout.work(**material)
    if after_work:
        after_work()
    commit = commit_work(checkout, must_contain=pushed)
    if commit is None:
        raise AttemptError(ErrorKind.NO_CHANGE)
    if attempt.job.type.repairs and not repo.mirror.changed_paths(pushed or commit, commit):
        raise AttemptError(ErrorKind.NO_CHANGE, "The worker left the branch as it was.")
    verify_commit(checkout, commit)
    return publish(attempt, repo)


def deferred_checks(attempt: Attempt, repo: Repository) -> set[str]:
    """Those declared now, and those that the last publication left to CI."""
    declared = {c.name for c in (*repo.policy.checks, *attempt.job.checks) if c.defer_to_ci}
    latest = (check for e in attempt.claim.published[:1] for check in e.verification.checks)
    return declared | {check.name for check in latest if check.deferred}


def verified_heads(attempt: Attempt) -> list[str]:
    """Newest first. Once a branch has been checked, a head published with no checks is not one."""
    published = attempt.claim.published
    checked = [e for e in published if e.verification.verdict is not Verdict.NOT_DECLARED]
    return [e.publication.head for e in checked or published if e.publication]


def _bind_if_any(attempt: Attempt) -> Pull | None:
    if pull := current_pull(attempt):
        # What a `follow` is stacked on may be merged meanwhile, which changes its base.
        attempt.job = bound_to(
            replace(attempt.job, base=None) if attempt.job.stack else attempt.job, pull
        )
    return pull


def _require_built_on(attempt: Attempt, repo: Repository, work: str | None) -> None:
    pushed = repo.pushed_head
    if work and pushed and not repo.mirror.descends(work, pushed):
        raise AttemptError(
            ErrorKind.HEAD_MOVED,
            f"{attempt.job.branch} is at {pushed} on the remote, and the saved work does not build "
            "on that. Publishing it would lose commits; merge the two by hand.",
        )
