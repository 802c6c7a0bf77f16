"""`reconcile_overlap`: merge one commit of the base into a branch that touches the same files."""

from collections.abc import Iterator
from contextlib import contextmanager

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind
from executor.phases.existing_branch import open_branch
from executor.phases.integrate import Integration, adopt_integrated_work
from executor.phases.publish import publish
from executor.phases.repository import Repository

# No retry would change these, and neither is a fault of the job's.
FACTS = {ErrorKind.HEAD_MOVED: "moved_head", ErrorKind.PROTECTED_PATH: "protected"}


def run(attempt: Attempt) -> None:
    try:
        repo = open_branch(attempt)
        if not adopt_integrated_work(attempt, repo):
            with _as_checks_red():
                _merge(attempt, repo, _named_commit(attempt, repo))
        publish(attempt, repo)
    except AttemptError as error:
        if error.kind not in FACTS:
            raise
        attempt.outcome.result[FACTS[error.kind]] = error.message
        attempt.log.note(error.message)


def _named_commit(attempt: Attempt, repo: Repository) -> str:
    job, mirror = attempt.job, repo.mirror
    commit = job.merge_commit and mirror.resolve(f"{job.merge_commit}^{{commit}}")
    if not commit or not mirror.descends(repo.base_head, commit):
        message = f"{job.merge_commit} is not a commit of {repo.base} on the remote."
        raise AttemptError(ErrorKind.BAD_PAYLOAD, message)
    if repo.pushed_head and mirror.descends(repo.pushed_head, commit):
        raise AttemptError(ErrorKind.NOTHING_TO_MERGE, f"{job.branch} already holds {commit}.")
    return commit


def _merge(attempt: Attempt, repo: Repository, commit: str) -> None:
    integration = Integration(attempt, repo)
    merge = integration.merge(commit)
    try:
        integration.verify(integration.conclude(merge))
    except AttemptError as error:
        can_mend = merge.is_clean and (attempt.job.agent or attempt.job.argv)
        if error.kind is not ErrorKind.CHECK_FAILED or not can_mend:
            raise
        red = [check for check in attempt.evidence.verification.checks if check.failed]
        integration.verify(integration.conclude(merge, red_checks=red))


@contextmanager
def _as_checks_red() -> Iterator[None]:
    try:
        yield
    except AttemptError as error:
        if error.kind is not ErrorKind.CHECK_FAILED:
            raise
        raise AttemptError(ErrorKind.CHECKS_RED, f"After the merge: {error.message}") from error
