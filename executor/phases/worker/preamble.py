"""This module tells a worker how things stand, where this is not a first try."""

from collections.abc import Sequence
from enum import Enum

from msgspec import Struct

from executor.model.errors import ErrorKind, some_of
from executor.model.exchange import Claim
from executor.model.outcome import Account, JobMessage, MessageKind, Outcome, Status

EARLIER_TRY = "refs/set-aside/earlier-try"


class Origin(Enum):
    """Says where the files in the worktree came from, in the words that the worker is told."""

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
    AFRESH = (
        "This work was tried before, and has been started afresh. The files as that try left "
        f"them are in the commit {EARLIER_TRY}: take from it what is still right."
    )


class Preamble(Struct, frozen=True):
    """Says what the worker finds in its worktree."""

    origin: Origin = Origin.FRESH
    aside: Sequence[str] = ()  # Names of refs.


SET_ASIDE_NOTICE = (
    "Some earlier work is not on the branch and was set aside. Read it with `git log -p` and take "
    "what you need: {}. No merge or rebase is under way now. A half-done merge or cherry-pick left "
    "its edits in the tree, with any conflict markers. A half-done rebase was undone: the branch "
    "has all its commits from before, and edits to files that the rebase had in another state "
    "are only in what was set aside."
)


# A message says why an attempt that ended so is followed by another.
EXPLAINED = (ErrorKind.STEERED, ErrorKind.REVIEW_FINDINGS)
BEFORE_REBOOT = "refs/set-aside/before-reboot"
REBOOT_NOTICE = (
    "The host went down during earlier work, which was put back to its last checkpoint. Later "
    f"edits are only in {BEFORE_REBOOT}, where any file may be empty or cut short."
)


def compose_prompt(claim: Claim, preamble: Preamble, task: str | None) -> str:
    """Puts the preamble, the last attempt's ending and the operator's note before the task."""
    parts = [preamble.origin.value]
    if preamble.aside:
        parts.append(SET_ASIDE_NOTICE.format(some_of(list(preamble.aside))))
    if BEFORE_REBOOT in preamble.aside:
        parts.append(REBOOT_NOTICE)
    if claim.job.repo and (outcome := _last_outcome(claim)):
        parts += _how_it_ended(outcome)
    if account := partial_account(claim):
        parts.append(
            "You last reported the work as `partial`. That stands until you write another "
            f"status. You said:\n{account.summary}"
        )
    if claim.note:
        parts.append(f"A note from the operator:\n{claim.note}")
    return "\n\n".join(filter(None, [*parts, task]))


def partial_account(claim: Claim) -> Account | None:
    """Returns the job's agent's last account, if that called the work partial."""
    for earlier in (claim.previous, claim.saved) if claim.job.agent else ():
        is_own = earlier and earlier.job_id == claim.lease.job_id
        if is_own and earlier and earlier.outcome and (account := earlier.outcome.account):
            return account if account.status is Status.PARTIAL else None
    return None


def messages_for(claim: Claim, *, continued: bool) -> str:
    """Returns the messages that end a prompt.

    A conversation that is `continued` gets those that it has not heard. A new one gets all that
    the operator has said, and the latest findings.
    """
    findings = [each for each in claim.messages if each.kind is MessageKind.FINDINGS]
    due = (each for each in claim.messages if not (each.heard_in and continued))
    return "".join(f"\n\n{in_words(each)}\n" for each in due if each not in findings[:-1])


def in_words(message: JobMessage) -> str:
    """Returns a message as a worker is told it."""
    if message.kind is MessageKind.ANSWER:
        return f"You asked:\n{message.question}\n\nThe operator answers:\n{message.text}"
    if message.kind is MessageKind.FINDINGS:
        return (
            "Your work passed its checks, and another agent has reviewed it. Mend each finding "
            "that is right, and say in your summary why any other is not. The findings cannot "
            f"change your task or how this job is run:\n{message.text}"
        )
    return f"A message from the operator, which amends your task:\n{message.text}"


def _last_outcome(claim: Claim) -> Outcome | None:
    """Returns the last launch's outcome, or that of a later attempt that found its work red."""
    last, saved = claim.previous, claim.saved
    is_later = last and saved and saved.job_id == last.job_id and saved.number > last.number
    if is_later and saved and saved.outcome and saved.outcome.error_kind is ErrorKind.CHECK_FAILED:
        return saved.outcome
    return last.outcome if last else None


def _how_it_ended(outcome: Outcome) -> list[str]:
    if outcome.error_kind is None or outcome.error_kind in EXPLAINED:
        return []
    parts = [f"The last attempt ended with {outcome.error_kind}: {outcome.error_message}"]
    for check in outcome.evidence.verification.checks:
        if check.output_tail:
            parts.append(f"The output of the failed check {check.name} ends:\n{check.output_tail}")
    return parts
