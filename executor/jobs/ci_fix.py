"""`ci_fix`: a worker mends what fails in CI at the branch's head, given the ends of the logs.

What is red in CI, since when, and what its logs say.

What a worker says that it did about each failing check. It decides nothing.
"""

from typing import Literal

import msgspec

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, bounded, some_of
from executor.model.pull import CiCheck, CiState, judge_ci
from executor.phases.existing_branch import continue_branch, deferred_checks, open_branch
from executor.phases.forge import require_forge
from executor.phases.publish import earlier_evidence
from executor.phases.repository import Repository
from executor.phases.worker.result import read_result
from executor.phases.worker.task import keep_tail, quote_within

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


LONGEST_SUMMARY = 1000


class CheckClaim(msgspec.Struct):
    """The allow-list: any other field that a worker writes is dropped."""

    name: str
    outcome: Literal["fixed", "not_fixed", "flaky", "unrelated"]
    summary: str = ""


class Claims(msgspec.Struct):
    checks: list[msgspec.Raw]  # Read one by one, so that a bad claim does not spoil the others.


def read_claims(attempt: Attempt) -> dict[str, dict[str, str]]:
    """By the check's name. What cannot be read is noted in the log and left out."""
    try:
        entries = read_result(attempt, Claims).checks
    except AttemptError as error:
        attempt.log.note(f"no claims: {error.message}")
        return {}
    claims = {}
    for entry in entries:
        try:
            claim = msgspec.json.decode(entry, type=CheckClaim)
        except (ValueError, RecursionError) as error:
            attempt.log.note(f"a claim is left out: {bounded(str(error), LONGEST_SUMMARY)}")
            continue
        summary = attempt.secrets.redact(claim.summary.replace("\0", ""))
        claims[claim.name] = {
            "outcome": claim.outcome,
            "summary": bounded(summary, LONGEST_SUMMARY),
        }
    return claims


def carry_result(attempt: Attempt) -> None:
    """A retry that only publishes reports what the attempt that did the work found."""
    saved = attempt.claim.saved
    if saved and saved.outcome and earlier_evidence(attempt):
        attempt.outcome.result = dict(saved.outcome.result)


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
