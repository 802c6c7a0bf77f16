"""This module says how an attempt ended, and holds the queue's records of jobs and attempts.

It also finds in those records the work that a job has left in git, and bounds the patch of it.
"""

import re
from contextlib import suppress
from typing import Any, Self

from msgspec import Struct, ValidationError, convert, field

from executor.model.attention import PARTIAL, UNHEARD_MESSAGE, Attention, attention_for
from executor.model.encoding import OpenEnum
from executor.model.errors import ErrorKind
from executor.model.evidence import Evidence, Phase
from executor.model.fields import printable
from executor.model.job import Job, JobState
from executor.model.job_type import NoPush
from executor.model.judgement import Judgement, Ruling
from executor.model.records import replace

LARGEST_PATCH = 256 * 2**10  # In a report.
LARGEST_WHOLE_PATCH = 16 * 2**20  # In a file beside the log.
CUT = "\\ The patch is cut here.\n"  # No line of a patch reads like this.
CODE = r"(?s)```.*?```|`[^`\n]*`"
COURTESY = r"(?i)\b(anything else|any (other|further|more) questions)\b[^.?!\n]{0,80}\?"
REQUEST = (
    r"(?i)[\uff1f\u061f]|\?[*_\"')]*(\s|$)"  # At a sentence's end, so not in a URL.
    r"|\b(tell me|let me know|I need to know) (which|what|whether|how|where|when|who)\b"
    r"|\bplease (tell|confirm|clarify|specify|provide|choose|pick|decide|advise|share|send)\b"
    r"|\bI('ll| will)? need (you|your|clarification|a decision|more (information|details?))\b"
    r"|\b(waiting for|awaiting) your\b"
)
STUCK = (
    r"(?i)\bI\b[^.\n]{0,80}(cannot|can.t|unable to) (go on|go further|proceed|continue|finish)\b"
    r"|\bbefore I (can )?(go on|go further|proceed|continue|finish)\b|\bI(.m| am) (blocked|stuck)\b"
)


class Classification(OpenEnum):
    """Says what became of the worker, whatever became of the job."""

    CLEAN_EXIT = "clean_exit"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    KILLED = "killed"
    NOT_LAUNCHED = "not_launched"
    LOST = "lost"


class Status(OpenEnum):
    """Says how far a worker got, by its own word."""

    DONE = "done"
    PARTIAL = "partial"
    BLOCKED = "blocked"


class Account(Struct, frozen=True, kw_only=True):
    """Holds what a worker says of its work. It can hold work back, but proves nothing."""

    status: Status | None = None  # None where it stated none.
    summary: str = ""
    question: str | None = None

    @property
    def asks(self) -> bool:
        """Says whether its summary asks a person for something, as a question or a request."""
        return bool(re.search(REQUEST, re.sub(COURTESY, "", re.sub(CODE, "", self.summary))))

    @property
    def waits_for_an_answer(self) -> bool:
        """Says whether it asks and cannot go on. Finished work often ends in a mere offer."""
        return self.asks and bool(re.search(STUCK, re.sub(CODE, "", self.summary)))


class MessageKind(OpenEnum):
    """Says where a message for a worker came from."""

    SAY = "say"
    ANSWER = "answer"
    FINDINGS = "findings"


class JobMessage(Struct, frozen=True, kw_only=True):
    """Holds text for a job's worker. A job's messages are delivered in order, each once."""

    number: int  # Counts from 1 for each job.
    kind: MessageKind
    text: str
    question: str | None  # What an answer answers.
    sender: str | None  # The token that it came with, or the reviewer.
    sent_at: float
    sent_after: int  # The job's latest attempt at that time.
    heard_in: int | None  # The attempt that delivered it.


class FollowMemory(Struct, frozen=True, kw_only=True):
    """Holds what a sleeping job must know when it wakes."""

    first_head: str | None = None  # Of the pull request, when the job first looked.
    stage: tuple[str, int, int] | None = None  # Differs whenever anything has moved.
    since: float = 0.0  # When that stage began, in seconds since the epoch.
    train: str | None = None  # A base. The queue wakes the job only in its turn to merge into it.
    clock: tuple[str, float] | None = None  # The last look's boot id and `clock.booted_at`.

    def on_clock(self, boot_id: str, booted_at: float) -> Self:
        """Moves `since` by any step that the host's wall clock has made since the last look."""
        step = booted_at - self.clock[1] if self.clock and self.clock[0] == boot_id else 0.0
        since = self.since + step if abs(step) > 1 else self.since
        return replace(self, since=since, clock=(boot_id, booted_at))


class Outcome(Struct, kw_only=True):
    """Says how an attempt ended. It is the body of a report, and the queue stores it."""

    classification: Classification = Classification.NOT_LAUNCHED
    exit_code: int | None = None  # -N where signal N ended the worker.
    error_kind: ErrorKind | None = None  # None claims success.
    error_message: str | None = None
    result: dict[str, Any] = field(default_factory=dict)  # For users alone.
    no_push: NoPush | None = None
    judgement: Judgement | None = None
    account: Account | None = None
    heard: int = 0  # The number of the last message that this attempt delivered.
    note: str | None = None  # What the operator had asked of this attempt.
    wake_in: float | None = None  # Seconds. With no error, the job is merely not over yet.
    waiting_for: str | None = None  # What a job that is not over yet sleeps on, in words.
    memory: FollowMemory | None = None
    follow_ups: list[Job] = field(default_factory=list)  # Queued along with this report.
    diff: str | None = None  # Only in a report: the queue stores it apart.
    evidence: Evidence = field(default_factory=Evidence)
    version: int = 1  # What is assumed of a stored outcome that names none.

    def __post_init__(self) -> None:
        """Upgrades version 1, which kept in `result` what now has typed fields."""
        if self.version > 1:
            return
        self.version, result = 2, self.result
        self.no_push = self.no_push or next((why for why in NoPush if result.get(why)), None)
        if result and result.get("verdict") in list(Ruling):  # Only a review's had this key.
            self.judgement = Judgement(Ruling(result["verdict"]), str(result.get("summary", "")))
        if self.wake_in is not None and "waiting_for" in result:
            self.waiting_for = str(result["waiting_for"])
            with suppress(ValidationError):
                self.memory = convert(result, FollowMemory)

    @property
    def attention(self) -> list[Attention]:
        """Lists what a person should know about this attempt, the gravest first."""
        found = list(attention_for(self.evidence, self.judgement))
        if self.account and self.account.status is Status.PARTIAL:
            lead = "The worker says that it did only a part" + (
                ":" if self.account.summary else "."
            )
            found.insert(0, Attention.quoting(PARTIAL, lead, self.account.summary))
        return found


class AttemptRecord(Struct, frozen=True, kw_only=True):
    """Holds an attempt as the queue knows it. It has no outcome while it runs."""

    job_id: int
    number: int
    host: str
    started_at: float  # Times are seconds since the epoch, by the queue's clock.
    finished_at: float | None = None
    phase: Phase | None = None  # As of the last heartbeat.
    charged: bool = False
    outcome: Outcome | None = None
    cost_so_far: float | None = None  # Dollars, by its last heartbeat, unless a report has any.

    @property
    def cost(self) -> float | None:
        """Returns the dollars that it has spent, or None where no agent reported any."""
        reported = self.outcome.evidence.cost if self.outcome else None
        return self.cost_so_far if reported is None else reported


class JobRecord(Struct, frozen=True, kw_only=True):
    """Holds a job as the queue knows it, with its state and its attempts."""

    id: int
    job: Job
    state: JobState
    submitted_at: float
    finished_at: float | None = None
    error_kind: ErrorKind | None = None  # Why it ended as it did, unless it succeeded.
    error_message: str | None = None
    waiting_for: str | None = None  # For a queued job, in words.
    ready: bool = False  # Queued, and waiting for nothing but a host.
    stop_requested: bool = False
    held: bool = False
    parent: int | None = None  # The job whose report queued this one.
    failed_by: int | None = None  # The job in `after` that it failed for.
    # That job did not approve, or failed for yet another, so a retry of the two is refused.
    retry_refused: bool = False
    cause_is_over: bool = False  # That job has been retried since, so it needs no retry now.
    cause_timeout: float | None = None  # That job's timeout, if it ran out of time.
    submitters: list[str] = field(default_factory=list)  # As in its claims.
    needs_current_host: bool = False  # No host of version 0.1.0 may claim it.
    children: list[int] = field(default_factory=list)
    attempts: list[AttemptRecord] = field(default_factory=list)
    messages: list[JobMessage] = field(default_factory=list)

    @property
    def last_attempt(self) -> int:
        """Returns the number of the job's latest attempt, or 0 if it has had none."""
        return self.attempts[-1].number if self.attempts else 0

    @property
    def attention(self) -> list[Attention]:
        """Lists what a person should know about the job's work, the gravest first.

        That is the work that it last published or, with none, that of its last ended attempt.
        """
        outcomes = [each.outcome for each in self.attempts if each.outcome]
        published = [outcome for outcome in outcomes if outcome.evidence.publication]
        found = (published or outcomes)[-1].attention if outcomes else []
        late = self.messages if self.state is JobState.SUCCEEDED else []
        lead = "The work was over before the worker could be told:"
        return found + [
            Attention.quoting(UNHEARD_MESSAGE, lead, each.text)
            for each in late
            if not each.heard_in
        ]

    @property
    def account(self) -> Account | None:
        """Returns the latest account that the job's worker gave."""
        outcomes = (each.outcome for each in reversed(self.attempts) if each.outcome)
        return next((outcome.account for outcome in outcomes if outcome.account), None)

    @property
    def worker_summary(self) -> str | None:
        """Returns what the worker last said of its work. Those words are not evidence."""
        return (self.account.summary or None) if self.account else None

    @property
    def question(self) -> str | None:
        """Returns the question that the job is parked for, if any."""
        is_asking = self.error_kind is ErrorKind.QUESTION
        return self.account.question if is_asking and self.account else None

    @property
    def judgement(self) -> Judgement | None:
        """Returns the verdict of a review job that has succeeded."""
        outcome = self.attempts[-1].outcome if self.attempts else None
        return outcome.judgement if outcome and self.state is JobState.SUCCEEDED else None

    @property
    def pr_url(self) -> str | None:
        """Returns the address of the job's pull request, as last read from the forge."""
        for evidence in (each.outcome.evidence for each in reversed(self.attempts) if each.outcome):
            if evidence.publication and evidence.publication.pr_url:
                return evidence.publication.pr_url
            if evidence.pull:
                return evidence.pull.url
        return None

    @property
    def cost(self) -> float | None:
        """Returns the dollars spent by all attempts, or None where no agent reported any."""
        costs = [attempt.cost for attempt in self.attempts if attempt.cost is not None]
        return round(sum(costs), 6) if costs else None


class Totals(Struct, frozen=True):
    """Counts the jobs and their cost, over a span of time that lasts until now."""

    jobs: dict[JobState, int]
    cost_usd: float  # Of the attempts that ended in it.


class Work(Struct, frozen=True):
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
    """Returns as much of a patch as a report carries."""
    return cut_patch(patch, LARGEST_PATCH).decode(errors="replace")


def cut_patch(patch: bytes, limit: int) -> bytes:
    """Cuts a patch at a line's end if it is over the limit, and marks the cut."""
    if len(patch) <= limit:
        return patch
    return patch[: patch.rfind(b"\n", 0, limit - len(CUT)) + 1] + CUT.encode()


def is_cut(patch: str) -> bool:
    return patch.endswith(f"\n{CUT}")


def legible(line: str) -> str:
    """Spells out a line's control characters, since a reviewer must see all that changed."""
    return "\t".join(map(printable, line.split("\t")))
