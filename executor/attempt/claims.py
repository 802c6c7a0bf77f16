"""What a worker says that it did about each failing check. It decides nothing."""

from typing import Literal

import msgspec

from executor.attempt.context import Attempt
from executor.attempt.publish import earlier_evidence
from executor.attempt.result import read_result
from executor.model.errors import AttemptError, bounded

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
