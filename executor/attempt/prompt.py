"""What a worker is told: how things stand, where this is not a first try, and then the task."""

from enum import Enum

from executor.model.exchange import Claim
from executor.model.outcome import Outcome


class Start(Enum):
    FRESH = ""
    CHECKPOINT = (
        "You are continuing earlier work from its checkpoint. Its commits and its uncommitted "
        "edits are already in the working tree."
    )
    PUSHED = "You are continuing earlier work from what was pushed to the branch."
    CHECKPOINT_ELSEWHERE = (
        "An earlier attempt left unfinished work on another host, and it is not here. You are "
        "continuing from what was pushed."
    )


def compose_prompt(claim: Claim, start: Start) -> str:
    parts = [start.value]
    if claim.previous and claim.previous.outcome and claim.job.repo:
        parts += _how_it_ended(claim.previous.outcome)
    if claim.note:
        parts.append(f"A note from the operator:\n{claim.note}")
    return "\n\n".join(filter(None, [*parts, claim.job.prompt]))


def _how_it_ended(outcome: Outcome) -> list[str]:
    if outcome.error_kind is None:
        return []
    parts = [f"The last attempt ended with {outcome.error_kind}: {outcome.error_message}"]
    for check in outcome.evidence.verification.checks:
        if check.output_tail:
            parts.append(f"The output of the failed check {check.name} ends:\n{check.output_tail}")
    return parts
