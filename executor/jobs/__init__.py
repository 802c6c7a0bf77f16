"""This package holds the job types. Each is a module with a `TYPE`, beside its prompt's template.

A module here is imported by every command that needs its traits, so it stays light: it imports the
model, and reaches everything else through `executor.phases`, which loads at first use.
"""

from collections.abc import Collection

NAMES = (
    "smoke",
    "command",
    "implement",
    "resume",
    "spec_review",
    "remediate",
    "ci_fix",
    "rebase",
    "reconcile_overlap",
    "merge",
    "ci_rerun",
    "gate_qualification",
    "follow",
    "dequeue",
    "revise",
)
FOLLOWER = "follow"  # The type that is queued for a pull request whose job has `until`.


def implied_type(fields: Collection[str]) -> str:
    """Returns the type of a job that names none, given which fields it has."""
    signs = ("branch", "ticket", "prompt", "recurring", "allow_no_change")
    return "implement" if any(name in fields for name in signs) else "command"
