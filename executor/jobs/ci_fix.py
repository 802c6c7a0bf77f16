"""A `ci_fix` job has a worker mend what fails in CI at a branch's head, given the logs' errors.

The worker's account of each check is passed on under `claim` in the result. It decides nothing.
"""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from executor import phases
from executor.model.ending import Ending
from executor.model.errors import AttemptError, ErrorKind, bounded, some_of
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import (
    CiCheck,
    CiState,
    causes_of,
    judge_ci,
)

MOST_LOGS, LOG_BUDGET, HEADING_BUDGET = 20, 60_000, 10_000
MOST_EARLIER_HEADS = 10
LONGEST_SUMMARY = 1000
NO_CLAIM = {"outcome": "incomplete", "summary": ""}


class CheckClaim(msgspec.Struct):
    """Holds what a worker says that it did about one check. Any other field is dropped."""

    name: str
    outcome: Literal["fixed", "not_fixed", "flaky", "unrelated"]
    summary: str = ""


class Claims(msgspec.Struct):
    """Holds the worker's result file."""

    checks: list[msgspec.Raw]  # Read one by one, so that a bad claim does not spoil the others.


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    if verified := phases.verified_earlier(branch):
        return phases.publish(branch, verified)
    head = branch.pushed_head
    assert head
    failed = _failing_checks(branch, head)
    heads = {"logs_head": head, "first_failing_head": _first_failing_head(branch, head, failed)}
    attempt.journal.set_result(heads | _with_claims(failed, {}))
    failures = _describe_failures(attempt, failed)
    tree = phases.check_out(branch)
    tree.work(**heads, failures=failures, left_out=len(failed) - len(failures))
    attempt.journal.set_result(heads | _with_claims(failed, _read_claims(attempt)))
    return phases.publish(branch, phases.verify(tree, phases.commit_work(tree)))


def _with_claims(failed: list[CiCheck], claims: dict[str, dict[str, str]]) -> dict[str, Any]:
    """Pairs each check that was seen to fail with the worker's claim about it."""
    return {
        "checks": [
            {"name": check.name, "url": check.url, "claim": claims.get(check.name, NO_CLAIM)}
            for check in failed
        ],
        "claims_complete": all(check.name in claims for check in failed),
    }


def _failing_checks(branch: phases.Branch, head: str) -> list[CiCheck]:
    """Lists the checks that stand in the way of a merge or, where none does, any that failed."""
    forge = phases.require_forge(branch.attempt)
    checks = forge.checks(head)
    required, deferred = forge.required_checks(branch.base), phases.deferred_checks(branch)
    ci = judge_ci(checks, required, deferred, optional=branch.settings.optional_checks)
    if failed := ci.failed or [check for check in checks if check.state is CiState.FAILED]:
        return causes_of(failed, checks)
    pending = f" Still pending: {some_of(ci.pending)}." if ci.pending else ""
    raise AttemptError(ErrorKind.NOTHING_TO_REPAIR, f"No check has failed at {head}.{pending}")


def _first_failing_head(branch: phases.Branch, head: str, failed: list[CiCheck]) -> str:
    """Walks back through the branch's earlier heads to the first at which these checks failed."""
    forge = phases.require_forge(branch.attempt)
    names, first = {check.name for check in failed}, head
    for earlier in _earlier_heads(branch, head)[:MOST_EARLIER_HEADS]:
        states = {c.state for c in forge.checks(earlier) if c.name in names}
        if CiState.FAILED in states:
            first = earlier
        elif CiState.PASSED in states:
            break
    return first


def _earlier_heads(branch: phases.Branch, head: str) -> list[str]:
    """Lists the heads that the executor pushed or started from, newest first."""
    mirror = branch.mirror
    known = dict.fromkeys(
        commit
        for evidence in branch.attempt.claim.published
        for commit in (evidence.verification.tested_head, evidence.start_head)
        if commit and commit != head
    )
    return [
        commit
        for commit in known
        if mirror.has(commit)
        and mirror.descends(head, commit)
        and not mirror.descends(branch.base_head, commit)
    ]


def _describe_failures(attempt: phases.Attempt, failed: list[CiCheck]) -> list[dict[str, str]]:
    shown = failed[:MOST_LOGS]
    headings = [
        "\n".join(filter(None, [f"name: {check.name}", check.description, check.url]))
        for check in shown
    ]
    headings = phases.quote_within(attempt, headings, HEADING_BUDGET)
    logs = [phases.without_cleanup(_log(attempt, check)) for check in shown]
    logs = phases.quote_within(attempt, logs, LOG_BUDGET, phases.keep_errors)
    return [{"check": check, "log": log} for check, log in zip(headings, logs, strict=True)]


def _log(attempt: phases.Attempt, check: CiCheck) -> str:
    """Fetches a check's log, or nothing if it has expired or the token may not read it."""
    with phases.unless_refused(attempt, f"no log of {check.name}"):
        return phases.require_forge(attempt).failure_log(check) or ""
    return ""


def _read_claims(attempt: phases.Attempt) -> dict[str, dict[str, str]]:
    """Reads the claims, by check name. One that cannot be read is noted in the log and left out."""
    try:
        entries = phases.read_result(attempt, Claims).checks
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


TYPE = JobType(
    name="ci_fix",
    run=run,
    start=Start.PULL,
    worker=Worker.ANY,
    proof=Proof.WORKER,
    runs_checks=True,
    publishes=True,
    needs_forge=True,
    fields=("until",),
    subject="Fix the failing checks",
)
