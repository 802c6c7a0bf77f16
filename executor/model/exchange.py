"""A host and the queue talk in exchanges, each of one request and its reply."""

from enum import StrEnum

from msgspec import Struct, field

from executor.model.encoding import OpenEnum
from executor.model.evidence import Evidence, Phase
from executor.model.job import Job
from executor.model.outcome import AttemptRecord, JobMessage, JobRecord, Outcome

# A host names its protocol in the route of each exchange, so a server that would drop part of a
# report never takes one. Raise it, and add a route, when a request gains a field that matters.
PROTOCOL = 2
PROTOCOL_HEADER = "Executor-Protocol"  # Every request names it here too, but for those of 0.1.0.


class BlockerKind(OpenEnum):
    """Names what is wrong."""

    DISK = "disk"
    GIT = "git"
    SANDBOX = "sandbox"
    CODE = "code"  # A part of the executor could not be imported.
    AGENT = "agent"  # It is missing, or not logged in.
    PAUSE = "pause"  # An agent has reached a limit of its provider's.
    DAILY_CAP = "daily_cap"  # An agent has spent its `max_daily_cost`.


class Blocker(Struct, frozen=True):
    """Holds one reason for which a host leaves jobs in the queue.

    Programs act on its kind, need and time. Its text is for people, and nothing parses it.
    """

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


class Host(Struct, frozen=True, kw_only=True):
    """Holds what a host says of itself in each request."""

    id: str  # Made once for each home, so it outlives restarts and changes of name.
    name: str
    boot_id: str
    offers: frozenset[str] = frozenset()  # It may claim a job whose `needs` are among these.
    run: str = ""  # Differs for each start of its supervisor.
    # One copy of its home in one boot, by which a clone is told from a restart. It is empty where
    # the queue lies in that home, and for version 0.1.0.
    seat: str = ""
    version: str = ""
    slots: int = 0
    state: str = "running"  # Or paused, draining, stopping, stopped.
    obeyed: int = 0  # The number of the last `PauseOrder` that this run has obeyed.
    blockers: tuple[Blocker, ...] = ()  # Why it claims less than it might.
    faults: tuple[str, ...] = ()  # Their texts. Version 0.1.0 sends and reads only these.


class HostRecord(Struct, frozen=True, kw_only=True):
    """Holds what the queue knows of a host. Its fields are those of `hosts --json`."""

    id: str
    name: str
    version: str
    slots: int
    state: str  # As the host last said, or silent.
    offers: list[str]
    faults: list[str]
    seen_at: float
    running: list[int]  # The ids of its jobs.
    blockers: list[Blocker] = field(default_factory=list)  # Version 0.1.0 sends only `faults`.

    @property
    def is_present(self) -> bool:
        """Says whether its supervisor is thought to be running."""
        return self.state not in ("stopped", "silent")


class Lease(Struct, frozen=True, kw_only=True):
    """Gives an attempt the right to its job. Nothing changes without the current token."""

    job_id: int
    number: int
    token: str

    def __str__(self) -> str:
        return f"{self.job_id}.{self.number}"


class Claim(Struct, frozen=True, kw_only=True):
    """Gives a host a job, with all that the attempt must know of earlier ones."""

    lease: Lease
    job: Job
    submitted_at: float
    boot_id: str  # Of the host, when it claimed.
    # The job's latest attempt whose worker was launched. For a `resume` that has none: the latest
    # attempt of another job on this branch that left a checkpoint or a publication.
    previous: AttemptRecord | None = None
    # The latest attempt that left a checkpoint or a publication, looked for in the same order.
    saved: AttemptRecord | None = None
    spent: float = 0.0  # Dollars, by the attempts since the operator last retried the job.
    parent: int | None = None
    # For a follow-up with a ticket: when the job that it descends from was submitted.
    first_submitted_at: float | None = None
    round: int = 0  # Rises with each `retry`.
    # For jobs on a pull request or of a series: the latest publications on its branch, newest
    # first, and the jobs that this one has queued.
    published: list[Evidence] = field(default_factory=list)
    children: list[JobRecord] = field(default_factory=list)
    note: str | None = None  # From the operator's `retry --note`.
    # The tokens that queued it or its parent, or gave it a note. The server records them.
    submitters: list[str] = field(default_factory=list)
    # What sandboxed workers published on its base and branch. Commits of 0.1.0 do not say.
    sandboxed_heads: list[str] = field(default_factory=list)
    messages: tuple[JobMessage, ...] = ()  # All so far, delivered or not.
    # For an agent: checks of the repository, each with the number of other jobs in which it has
    # lately failed, and the number in which it was flaky.
    troubled_checks: tuple[tuple[str, int, int], ...] = ()
    # The job's own agent and reviewer, where the host has put in their fallbacks.
    in_place_of: str | None = None
    reviews_in_place_of: str | None = None

    @property
    def work_name(self) -> str:
        return work_name(self.lease.job_id, self.submitted_at)


def work_name(job_id: int, submitted_at: float) -> str:
    """Names a job's files on a host.

    The id alone would not do: files can outlive a queue, and the next queue counts from 1 again.
    """
    return f"{job_id}-{int(submitted_at)}"


class Heartbeat(Struct, frozen=True, kw_only=True):
    """Renews an attempt's lease, and says how far it has got."""

    lease: Lease
    phase: Phase
    head: str | None = None
    pid: int | None = None  # Of the attempt, which owns every process of the job.
    heard: int = 0  # The number of the last message that it has delivered.
    cost: float | None = None  # The dollars that its agents have spent so far.


class Report(Struct, frozen=True, kw_only=True):
    """Tells the queue how an attempt ended."""

    lease: Lease
    outcome: Outcome


class LogPiece(Struct, frozen=True, kw_only=True):
    """Carries the bytes of an attempt's log from `offset` on."""

    lease: Lease
    offset: int
    data: bytes


class ParcelPiece(LogPiece, frozen=True, kw_only=True):
    """Carries the bytes of an attempt's parcel from `offset` on. See `queue/parcel.py`."""


class Answer(StrEnum):
    """Says what the queue made of a report or a heartbeat."""

    ACCEPTED = "accepted"
    STALE = "stale"
    STOP = "stop"


class Request(Struct, frozen=True, kw_only=True):
    """Holds all that a host has to say.

    The queue applies logs, reports, heartbeats and then claims, in one transaction.
    """

    host: Host
    lease_seconds: float
    retry_delay: float
    heartbeat_seconds: float = 0.0
    reports: list[Report] = field(default_factory=list)
    # A list names every attempt that the host still holds. None means that no round is due.
    heartbeats: list[Heartbeat] | None = None
    logs: list[LogPiece] = field(default_factory=list)  # Stored before the reports.
    parcels: list[ParcelPiece] = field(default_factory=list)  # So are these.
    wanted: int = 0
    quotas: dict[str, int] = field(default_factory=dict)  # At most so many claims with this need.
    # For the need of each paused agent, that of its fallback, whose offer and quota count instead.
    fallbacks: dict[str, str] = field(default_factory=dict)
    pull_limits: dict[str, int] = field(default_factory=dict)  # `max_open_pulls`, by identity.
    only: list[int] | None = None  # Claim no other jobs than these.

    def emptied(self) -> "Request":
        """Returns a request of the same host that carries nothing and asks for nothing."""
        return Request(
            host=self.host,
            lease_seconds=self.lease_seconds,
            retry_delay=self.retry_delay,
            heartbeat_seconds=self.heartbeat_seconds,
        )


class PauseOrder(Struct, frozen=True):
    """Asks a supervisor to pause or to resume. It is repeated until the host says it has obeyed."""

    number: int
    paused: bool


class Reply(Struct, frozen=True, kw_only=True):
    """Holds the queue's answers to a request, and the host's new work."""

    # By token: one for each report and heartbeat, and `stop` for any attempt of this host
    # whose job was cancelled, heartbeat or not. A report with no answer is to be sent again.
    answers: dict[str, Answer] = field(default_factory=dict)
    held: list[str] = field(default_factory=list)  # Tokens of attempts whose job is on hold.
    messages: dict[str, list[JobMessage]] = field(default_factory=dict)  # Undelivered, by token.
    claims: list[Claim] = field(default_factory=list)
    # Running on this host as far as the queue knows, yet missing from its round of heartbeats.
    forgotten: list[Claim] = field(default_factory=list)
    unmet: list[str] = field(default_factory=list)  # What ready jobs need that the host lacks.
    log_sizes: dict[str, int] = field(default_factory=dict)  # By token. A refused log has none.
    parcel_sizes: dict[str, int] = field(default_factory=dict)  # Likewise.
    drain: bool = False
    pause: PauseOrder | None = None
    new_host_id: str | None = None  # For a host whose id another live supervisor has.
    ready_in: float | None = None  # Seconds until the next delayed job is due.
