"""`rebase`: move a branch onto its base, and see its pull request mergeable and green."""

from executor.attempt.context import Attempt
from executor.attempt.integration import Integration, adopt_integrated_work
from executor.attempt.publish import publish, pushed_by_this_job
from executor.attempt.repair import open_branch
from executor.attempt.settling import await_green


def run(attempt: Attempt) -> None:
    repo = open_branch(attempt)
    assert repo.pushed_head
    is_current = repo.mirror.descends(repo.pushed_head, repo.base_head)
    is_overtaken = pushed_by_this_job(attempt, repo) and not is_current
    if is_overtaken or not adopt_integrated_work(attempt, repo):
        if is_current:
            return _nothing_to_push(attempt, f"already builds on {repo.base}")
        integration = Integration(attempt, repo)
        commit = integration.rebase()
        if commit == repo.base_head:
            return _nothing_to_push(attempt, f"has nothing that {repo.base} lacks")
        integration.verify(commit)
    publish(attempt, repo)
    if attempt.claim.parent is None:  # A `follow` does its own waiting.
        await_green(attempt)
    return None


def _nothing_to_push(attempt: Attempt, reason: str) -> None:
    attempt.log.note(f"{attempt.job.branch} {reason}, and was left as it is")
    attempt.outcome.result["no_change"] = True
