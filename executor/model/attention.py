"""This module says what a person should know about a job's work before trusting it."""

from collections.abc import Iterator
from typing import NamedTuple

from executor.model.errors import some_of
from executor.model.evidence import Evidence, Omission

CHECKS_CHANGED = "checks_changed"


class Attention(NamedTuple):
    """Holds one thing to look at. Programs go by `kind`; `text` is for people."""

    kind: str
    text: str


def attention_for(evidence: Evidence) -> Iterator[Attention]:
    """Yields what one attempt's evidence calls attention to, the gravest first."""
    verification = evidence.verification
    if verification.needs_approval:
        yield Attention(CHECKS_CHANGED, verification.needs_approval)
    if edited := evidence.edited_beyond_conflicts:
        text = f"While resolving conflicts, the worker also edited {some_of(edited)}."
        yield Attention("edited_beyond_conflicts", text)
    for check in verification.checks:
        if check.flaky:
            text = f"The check {check.name} is flaky: it failed and then passed on the same files."
            yield Attention("flaky_check", text)
    if removed := [each.path for each in evidence.left_out if each.why is Omission.ENV_FILE]:
        yield Attention("left_out", f"Left out, as they may hold secrets: {some_of(removed)}.")
