"""A blocker says why a host claims less than it might.

Programs act on its kind, need and time. Its text is for people, and nothing parses it.
"""

from dataclasses import dataclass

from executor.model.encoding import OpenEnum


class BlockerKind(OpenEnum):
    """Names what is wrong."""

    DISK = "disk"
    GIT = "git"
    SANDBOX = "sandbox"
    CODE = "code"  # A part of the executor could not be imported.
    AGENT = "agent"  # It is missing, or not logged in.
    PAUSE = "pause"  # An agent has reached a limit of its provider's.
    DAILY_CAP = "daily_cap"  # An agent has spent its `max_daily_cost`.


@dataclass(frozen=True)
class Blocker:
    """Holds one reason for which a host leaves jobs in the queue."""

    kind: BlockerKind
    text: str  # Gives the cause and the remedy.
    need: str | None = None  # It blocks the jobs that have this need, or with None, every job.
    until: str | None = None  # When it ends by itself: RFC 3339, in the host's own time zone.


def unloadable(need: str, error: BaseException) -> Blocker:
    """Returns the blocker for a need whose code failed to import with this error."""
    text = (
        f"Jobs that need {need} wait, since their code cannot be imported: "
        f"{type(error).__name__}: {error}. Mend the installation and restart."
    )
    return Blocker(BlockerKind.CODE, text, need)
