"""What is red in CI, since when, and what its logs say."""

from executor.attempt.context import Attempt
from executor.attempt.forge import require_forge
from executor.attempt.quoting import keep_tail, quote_within
from executor.attempt.repair import deferred_checks
from executor.attempt.repository import Repository
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.pull import CiCheck, CiState, judge_ci

MOST_LOGS, LOG_BUDGET, HEADING_BUDGET = 20, 60_000, 10_000
MOST_EARLIER_HEADS = 10


def failing_checks(attempt: Attempt, repo: Repository, head: str) -> list[CiCheck]:
    """Those that stand in the way of a merge or, where none does, any that failed."""
    forge = require_forge(attempt)
    checks = forge.checks(head)
    ci = judge_ci(checks, forge.required_checks(repo.base), deferred_checks(attempt, repo))
    if failed := ci.failed or [check for check in checks if check.state is CiState.FAILED]:
        return failed
    pending = f" Still pending: {some_of(ci.pending)}." if ci.pending else ""
    raise AttemptError(ErrorKind.NOTHING_TO_REPAIR, f"No check has failed at {head}.{pending}")


def first_failing_head(attempt: Attempt, repo: Repository, head: str, failed: list[CiCheck]) -> str:
    """Back through the branch's earlier heads, until one at which these checks did not fail."""
    names, first = {check.name for check in failed}, head
    for earlier in _earlier_heads(attempt, repo, head)[:MOST_EARLIER_HEADS]:
        states = {c.state for c in require_forge(attempt).checks(earlier) if c.name in names}
        if CiState.FAILED in states:
            first = earlier
        elif CiState.PASSED in states:
            break
    return first


def _earlier_heads(attempt: Attempt, repo: Repository, head: str) -> list[str]:
    """Newest first: what the executor pushed, and what it started from, which a person may have."""
    mirror = repo.mirror
    known = dict.fromkeys(
        commit
        for evidence in attempt.claim.published
        for commit in (evidence.verification.tested_head, evidence.start_head)
        if commit and commit != head
    )
    return [
        commit
        for commit in known
        if mirror.has(commit)
        and mirror.descends(head, commit)
        and not mirror.descends(repo.base_head, commit)
    ]


def describe_failures(attempt: Attempt, failed: list[CiCheck]) -> list[dict[str, str]]:
    shown = failed[:MOST_LOGS]
    headings = [
        "\n".join(filter(None, [f"name: {check.name}", check.description, check.url]))
        for check in shown
    ]
    headings = quote_within(attempt, headings, HEADING_BUDGET)
    logs = quote_within(attempt, [_log(attempt, check) for check in shown], LOG_BUDGET, keep_tail)
    return [{"check": check, "log": log} for check, log in zip(headings, logs, strict=True)]


def _log(attempt: Attempt, check: CiCheck) -> str:
    """Logs expire, and a token may not reach them. The worker can still run the check itself."""
    try:
        return require_forge(attempt).failure_log(check) or ""
    except AttemptError as error:
        if error.kind not in (ErrorKind.NOT_FOUND, ErrorKind.FORGE_REFUSED):
            raise
        attempt.log.note(f"no log of {check.name}: {error.message}")
        return ""
