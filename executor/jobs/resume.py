"""`resume`: continue a branch's checkpoint or, failing that, its pushed head."""

from executor.attempt.attempt import Attempt
from executor.phases.existing_branch import continue_branch
from executor.phases.publish import pushed_by_this_job
from executor.phases.repository import open_repository, require_expected_head


def run(attempt: Attempt) -> None:
    repo = open_repository(attempt)
    if not pushed_by_this_job(attempt, repo):
        require_expected_head(attempt, attempt.job.branch, repo.pushed_head)
    continue_branch(attempt, repo)
