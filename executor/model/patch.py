"""This module finds the work that a job has left in git, and bounds the patch that shows it."""

from dataclasses import dataclass
from typing import Self

from executor.model.evidence import Evidence
from executor.model.fields import printable
from executor.model.outcome import JobRecord

LARGEST_PATCH = 256 * 2**10
CUT = "\\ The patch is cut here.\n"  # No line of a patch reads like this.


@dataclass(frozen=True)
class Work:
    """Names a commit that holds a job's work, and the base to compare it with."""

    commit: str
    base_head: str
    is_checkpoint: bool  # Then its first parent is the last commit, and its tree has the edits.
    checkpoint: str | None = None  # It names what was set aside, even if the work is published.

    @classmethod
    def shown_by(cls, evidence: Evidence) -> Self | None:
        """Returns what an attempt published or, failing that, its checkpoint."""
        published = evidence.publication and evidence.publication.head
        commit = published or evidence.checkpoint
        if not commit or not evidence.base_head:
            return None
        return cls(commit, evidence.base_head, not published, evidence.checkpoint)

    @classmethod
    def latest_of(cls, record: JobRecord) -> Self | None:
        """Returns the work of a job's last attempt that left any."""
        outcomes = (attempt.outcome for attempt in reversed(record.attempts) if attempt.outcome)
        return next(filter(None, (cls.shown_by(outcome.evidence) for outcome in outcomes)), None)

    @property
    def diff_arguments(self) -> list[str]:
        """Returns arguments with which git prints a plain patch and runs no driver, however
        configured.
        """
        return [
            *("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames"),
            *("--src-prefix=a/", "--dst-prefix=b/", "--submodule=short", "--unified=3"),
            *("--ignore-submodules=none", "--end-of-options", f"{self.base_head}...{self.commit}"),
        ]


def bounded_patch(patch: bytes) -> str:
    """Cuts a patch at a line's end if it is too large to store, and marks the cut."""
    if len(patch) > LARGEST_PATCH:
        patch = patch[: patch.rfind(b"\n", 0, LARGEST_PATCH - len(CUT)) + 1] + CUT.encode()
    return patch.decode(errors="replace")


def is_cut(patch: str) -> bool:
    return patch.endswith(f"\n{CUT}")


def legible(line: str) -> str:
    """Spells out a line's control characters, since a reviewer must see all that changed."""
    return "\t".join(map(printable, line.split("\t")))
