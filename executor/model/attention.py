"""This module says what a person should know about a job's work before trusting it."""

from collections.abc import Iterator
from typing import NamedTuple

from executor.model.errors import bounded, some_of
from executor.model.evidence import RESERVATIONS, Evidence, Omission
from executor.model.judgement import Judgement

CHECKS_CHANGED = "checks_changed"
EDITED_BEYOND_CONFLICTS = "edited_beyond_conflicts"
NOT_APPROVED = "not_approved"
PARTIAL = "partial"
REVIEW_FINDING = "review_findings"
UNHEARD_MESSAGE = "unheard_message"
NEED_A_PERSON = (
    *(CHECKS_CHANGED, EDITED_BEYOND_CONFLICTS, NOT_APPROVED),
    *(PARTIAL, REVIEW_FINDING, UNHEARD_MESSAGE),
)
LONGEST_QUOTE = 1000


class Attention(NamedTuple):
    """Holds one thing to look at. Programs go by `kind`; `text` is for people."""

    kind: str
    text: str

    @property
    def needs_person(self) -> bool:
        """Says whether a person must look at the job, even though it has succeeded."""
        return self.kind in NEED_A_PERSON

    @classmethod
    def quoting(cls, kind: str, lead: str, words: str) -> "Attention":
        """Makes one that ends in someone's words, on one line."""
        return cls(kind, f"{lead} {bounded(' '.join(words.split()), LONGEST_QUOTE)}".strip())


def attention_for(evidence: Evidence, judgement: Judgement | None = None) -> Iterator[Attention]:
    """Yields what one attempt calls attention to, the gravest first."""
    if judgement and not judgement.approves:
        yield Attention(NOT_APPROVED, f"The review's verdict is {judgement}")
    verification = evidence.verification
    if verification.needs_approval:
        yield Attention(CHECKS_CHANGED, verification.needs_approval)
    if not verification.tested_head:  # A `follow` passes on why the head waits.
        yield from (
            Attention(each, RESERVATIONS.get(each, each)) for each in verification.reservations
        )
    for finding in (evidence.review and evidence.review.findings) or ():
        yield Attention.quoting(REVIEW_FINDING, "The reviewer says:", finding)
    if edited := evidence.edited_beyond_conflicts:
        text = f"{some_of(edited)} had no conflict, yet the worker edited there too."
        yield Attention(EDITED_BEYOND_CONFLICTS, text)
    for check in verification.checks:
        if check.flaky:
            text = f"The check {check.name} is flaky: it failed and then passed on the same files."
            yield Attention("flaky_check", text)
    if removed := [each.path for each in evidence.left_out if each.why is Omission.ENV_FILE]:
        yield Attention("left_out", f"Left out, as they may hold secrets: {some_of(removed)}.")
