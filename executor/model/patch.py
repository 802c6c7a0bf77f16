"""The work that a job has left in git, and the patch that shows it."""

from dataclasses import dataclass
from typing import Self

from executor.model.evidence import Evidence
from executor.model.fields import printable
from executor.model.outcome import JobRecord

LARGEST_PATCH = 256 * 2**10
CUT = "\\ The patch is cut here.\n"  # No line of a patch reads like this.


@dataclass(frozen=True)
class Work:
    commit: str
    base_head: str
    is_checkpoint: bool  # Then its first parent is the last commit, and its tree has the edits.

    @classmethod
    def shown_by(cls, evidence: Evidence) -> Self | None:
        published = evidence.publication and evidence.publication.head
        commit = published or evidence.checkpoint
        if not commit or not evidence.base_head:
            return None
        return cls(commit, evidence.base_head, is_checkpoint=not published)

    @classmethod
    def latest_of(cls, record: JobRecord) -> Self | None:
        outcomes = (attempt.outcome for attempt in reversed(record.attempts) if attempt.outcome)
        return next(filter(None, (cls.shown_by(outcome.evidence) for outcome in outcomes)), None)

    @property
    def diff_arguments(self) -> list[str]:
        """For git. Whatever its configuration, it then runs no driver and prints a plain patch."""
        return [
            *("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames"),
            *("--src-prefix=a/", "--dst-prefix=b/", "--submodule=short", "--unified=3"),
            *("--ignore-submodules=none", "--end-of-options", f"{self.base_head}...{self.commit}"),
        ]


def bounded_patch(patch: bytes) -> str:
    if len(patch) > LARGEST_PATCH:
        patch = patch[: patch.rfind(b"\n", 0, LARGEST_PATCH - len(CUT)) + 1] + CUT.encode()
    return patch.decode(errors="replace")


def is_cut(patch: str) -> bool:
    return patch.endswith(f"\n{CUT}")


def legible(line: str) -> str:
    """Control characters are spelled out, not dropped: a reviewer must see all that changed."""
    return "\t".join(map(printable, line.split("\t")))
