"""Intake and the queue talk in these messages.

Whatever a writer does on the tracker that calls for an action is an *order*, with an id that the
tracker gave it. The queue records an order in the transaction that carries it out, so each is done
once however often, and by however many hosts, it is read.
"""

from enum import StrEnum

from msgspec import Struct, field

from executor.model.errors import ErrorKind
from executor.model.evidence import IssueSeen
from executor.model.job import JobState, Origin, Until
from executor.model.outcome import JobRecord


class Verb(StrEnum):
    """Says what an order asks for."""

    LABEL = "label"  # Implement the issue.
    WITHDRAW = "withdraw"  # The label is off, or the issue is closed.
    CHANGE = "change"
    ANSWER = "answer"
    RETRY = "retry"
    STOP = "stop"
    MERGE = "merge"


class Order(Struct, frozen=True, kw_only=True):
    """Holds one thing that a writer has asked for, on the issue or pull request of `origin`."""

    id: str
    verb: Verb
    origin: Origin
    text: str = ""
    branch: str | None = None  # Of a pull request.
    head: str | None = None  # The one that a merge was ordered on.
    job_id: int | None = None  # The job whose question is answered.
    on_pull: bool = False
    refusal: str | None = None  # Why it is only recorded, and not carried out.
    is_finished: bool = False  # Under an earlier queue, so it is only recorded, and not answered.


class Terms(Struct, frozen=True, kw_only=True):
    """Holds all that a host may choose of the jobs that its orders queue. No command is in it."""

    repo: str  # The name in the host's settings.
    agent: str
    reviewer: str | None = None
    until: Until | None = None
    timeout: float | None = None
    max_cost: float | None = None


class Progress(Struct, frozen=True, kw_only=True):
    """Says how a job stands, in as much detail as a comment may give."""

    id: int
    state: JobState
    attempt: int = 0  # The number of the latest.
    error_kind: ErrorKind | None = None
    error_message: str | None = None
    waiting_for: str | None = None
    question: str | None = None
    summary: str | None = None
    failed_checks: list[str] = field(default_factory=list)
    pr: int | None = None
    pr_url: str | None = None
    head: str | None = None  # What it published.
    is_checked: bool = False  # Checks ran on that.
    needs_person: bool = False
    is_merged: bool = False

    @property
    def is_live(self) -> bool:
        """Says whether a cancel would change anything."""
        return not self.state.ended or self.state is JobState.PARKED


class Taken(Struct, frozen=True, kw_only=True):
    """Holds an order that the queue has recorded, and what has come of it."""

    id: str
    verb: Verb
    on_pull: bool = False
    note: str | None = None  # What was done or why not, where no job's progress says so.
    job: Progress | None = None
    follow: Progress | None = None  # The job that takes the other's pull request further.
    stamp: str = ""  # Differs whenever there is something new to tell.
    is_told: bool = False

    @property
    def is_finished(self) -> bool:
        """Says whether the order has had all its effect, for good or ill."""
        return not (self.job and self.job.is_live)


class OpenPulls(Struct, frozen=True, kw_only=True):
    """Lists the branches of our open pull requests, for `max_open_pulls`."""

    branches: list[str]
    as_of: float  # By the queue's clock, from before the forge was asked.
    limit: int


class IntakeRequest(Struct, frozen=True, kw_only=True):
    """Holds what a host has found on a repository's tracker. It counts only in the host's turn."""

    repo: str  # Its identity.
    host: str
    turn: int = 0  # From the first reply. With 0 the host asks for a turn.
    hold: float = 0.0  # Seconds for which it keeps the turn. With 0 it gives the turn up.
    terms: Terms | None = None
    orders: list[Order] = field(default_factory=list)
    told: list[tuple[int, str, str]] = field(default_factory=list)  # Number, order's id, stamp.
    cursor: float | None = None  # All that changed on the tracker before this has been read.
    open_pulls: OpenPulls | None = None
    numbers: list[int] = field(default_factory=list)  # Of those whose orders the reply is to list.


class IntakeReply(Struct, frozen=True, kw_only=True):
    """Tells a host what the queue knows of a repository's orders."""

    turn: int = 0  # With 0 another host has it, and nothing was applied.
    now: float = 0.0
    cursor: float = 0.0
    # These two come with a new turn. The first have news to tell, the second a job to cancel.
    untold: list[int] = field(default_factory=list)
    live: list[int] = field(default_factory=list)
    taken: dict[int, list[Taken]] = field(default_factory=dict)  # By number, oldest first.


def issue_of(record: JobRecord) -> IssueSeen | None:
    """Returns the issue that a job is for, once its title is known."""
    if (origin := record.job.origin) and origin.number == record.job.issue:
        return IssueSeen(number=origin.number, title=origin.title, url=origin.url)
    outcomes = (each.outcome for each in reversed(record.attempts) if each.outcome)
    return next((each.evidence.issue for each in outcomes if each.evidence.issue), None)
