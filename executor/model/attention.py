"""This module says what a person should know about a job's work before trusting it."""

from collections.abc import Iterator
from typing import NamedTuple

from executor.model.errors import some_of
from executor.model.evidence import Evidence, Omission
from executor.model.judgement import Judgement

CHECKS_CHANGED = "checks_changed"
EDITED_BEYOND_CONFLICTS = "edited_beyond_conflicts"
NOT_APPROVED = "not_approved"


class Attention(NamedTuple):
    """Holds one thing to look at. Programs go by `kind`; `text` is for people."""

    kind: str
    text: str

    @property
    def needs_person(self) -> bool:
        """Says whether a person must look at the job, even though it has succeeded."""
        return self.kind in (CHECKS_CHANGED, EDITED_BEYOND_CONFLICTS, NOT_APPROVED)


def attention_for(evidence: Evidence, judgement: Judgement | None = None) -> Iterator[Attention]:
    """Yields what one attempt calls attention to, the gravest first."""
    if judgement and not judgement.approves:
        yield Attention(NOT_APPROVED, f"The review's verdict is {judgement}")
    verification = evidence.verification
    if verification.needs_approval:
        yield Attention(CHECKS_CHANGED, verification.needs_approval)
    if edited := evidence.edited_beyond_conflicts:
        text = f"{some_of(edited)} had no conflict, yet the worker edited there too."
        yield Attention(EDITED_BEYOND_CONFLICTS, text)
    for check in verification.checks:
        if check.flaky:
            text = f"The check {check.name} is flaky: it failed and then passed on the same files."
            yield Attention("flaky_check", text)
    if removed := [each.path for each in evidence.left_out if each.why is Omission.ENV_FILE]:
        yield Attention("left_out", f"Left out, as they may hold secrets: {some_of(removed)}.")
