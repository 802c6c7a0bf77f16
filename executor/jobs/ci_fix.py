"""`ci_fix`: a worker mends what fails in CI at the branch's head, given the ends of the logs."""

from executor.attempt.claims import carry_result, read_claims
from executor.attempt.context import Attempt
from executor.attempt.failures import describe_failures, failing_checks, first_failing_head
from executor.attempt.repair import continue_branch, open_branch
from executor.attempt.repository import Repository

NO_CLAIM = {"outcome": "incomplete", "summary": ""}


def run(attempt: Attempt) -> None:
    repo = open_branch(attempt)
    carry_result(attempt)
    continue_branch(attempt, repo, lambda: _observe(attempt, repo), lambda: _add_claims(attempt))


def _observe(attempt: Attempt, repo: Repository) -> dict[str, object]:
    head = repo.pushed_head
    assert head
    failed = failing_checks(attempt, repo, head)
    heads = {
        "logs_head": head,
        "first_failing_head": first_failing_head(attempt, repo, head, failed),
    }
    checks = [{"name": check.name, "url": check.url, "claim": NO_CLAIM} for check in failed]
    attempt.outcome.result = {**heads, "checks": checks, "claims_complete": False}
    failures = describe_failures(attempt, failed)
    return {**heads, "failures": failures, "left_out": len(failed) - len(failures)}


def _add_claims(attempt: Attempt) -> None:
    """The worker's words go only under `claim`, and only for checks that were seen to fail."""
    claims, result = read_claims(attempt), attempt.outcome.result
    for check in result["checks"]:
        check["claim"] = claims.get(check["name"], NO_CLAIM)
    result["claims_complete"] = all(check["name"] in claims for check in result["checks"])
