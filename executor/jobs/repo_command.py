"""`command` in a worktree: `argv`, then checks on the tree as it was left. Publishes nothing."""

from executor.attempt.attempt import Attempt
from executor.phases.checkout import find_checkpoint, prepare
from executor.phases.repository import open_repository
from executor.phases.verify import verify_as_left


def run(attempt: Attempt) -> None:
    repo = open_repository(attempt)
    checkout = prepare(attempt, repo, repo.base_head, find_checkpoint(attempt, repo))
    checkout.work()
    verify_as_left(checkout)
