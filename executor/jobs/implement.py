"""`implement`: a fresh branch from the base, a worker, the checks, and a push."""

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind
from executor.phases.checkout import find_checkpoint, prepare
from executor.phases.commit import commit_work
from executor.phases.publish import adopt_verified_work, publish, pushed_by_this_job
from executor.phases.repository import Repository, open_repository, require_expected_head
from executor.phases.share_checkpoint import take_up_shared_work
from executor.phases.verify import verify_commit
from executor.workspace.commits import list_commits


def run(attempt: Attempt) -> None:
    repo = open_repository(attempt)
    take_up_shared_work(attempt, repo)
    ours = repo.pushed_head if pushed_by_this_job(attempt, repo) else None
    if not ours:
        _refuse_foreign_commits(attempt, repo)
    if not adopt_verified_work(attempt, repo):
        saved = find_checkpoint(attempt, repo)
        if not saved and not ours:
            require_expected_head(attempt, repo.base, repo.base_head)
        checkout = prepare(attempt, repo, ours or repo.base_head, saved)
        checkout.work()
        commit = commit_work(checkout, must_contain=ours)
        if commit is None:
            return _nothing_changed(attempt)
        verify_commit(checkout, commit)
    return publish(attempt, repo)


def _refuse_foreign_commits(attempt: Attempt, repo: Repository) -> None:
    """The push replaces the branch, so it may hold only what the base has or this series made."""
    job = attempt.job
    if repo.pushed_head is None:
        return
    for commit in list_commits(repo.mirror, repo.pushed_head, f"^{repo.base_head}"):
        if not (job.recurring and commit.is_made_for(job.recurring)):
            raise AttemptError(
                ErrorKind.STALE_BRANCH,
                f"{job.branch} already holds other commits on the remote, such as {commit.id[:12]} "
                f"by {commit.author}. Continue it with --type resume, choose another --branch, or "
                "delete it there.",
            )


def _nothing_changed(attempt: Attempt) -> None:
    if not attempt.job.recurring:
        raise AttemptError(ErrorKind.NO_CHANGE)
    attempt.outcome.result["no_change"] = True
