"""This module says in a few words what a job is and how it stands.

The commands and the dashboard both take their words from here, so they cannot disagree.
"""

import re
import shlex
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from executor.model.errors import ErrorKind
from executor.model.evidence import ChangeSize, Evidence, Trial, Verdict
from executor.model.intake import issue_of
from executor.model.job import Job, JobState
from executor.model.job_type import NoPush
from executor.model.judgement import Ruling
from executor.model.outcome import JobRecord, Outcome, Work
from executor.model.pull import PullState
from executor.model.quantities import counted

LONGEST_TITLE = 200
RULINGS = {Ruling.APPROVE: "approved", Ruling.REVISE: "to revise", Ruling.REJECT: "rejected"}
UNPUSHED = {
    NoPush.NO_CHANGE: "no change",
    NoPush.MOVED_HEAD: "not pushed: the branch had moved",
    NoPush.PROTECTED: "not pushed: it touches protected paths",
}


class Tone(StrEnum):
    """Says how a result should strike its reader."""

    GOOD = "good"
    BAD = "bad"
    WARY = "wary"
    BUSY = "busy"
    PLAIN = "plain"


TONES = {
    JobState.RUNNING: Tone.BUSY,
    JobState.SUCCEEDED: Tone.GOOD,
    JobState.FAILED: Tone.BAD,
    JobState.PARKED: Tone.WARY,
}


class Result(NamedTuple):
    """Says in a word or two what came of a job. A state alone does not: a review may reject."""

    word: str
    tone: Tone


def result_of(record: JobRecord) -> Result:
    """Returns what came of a job, or its state where that says it all."""
    state, outcome = record.state, _last_outcome(record)
    if record.error_kind in (ErrorKind.QUESTION, ErrorKind.HELD):
        return Result(str(record.error_kind), Tone.WARY)
    if state is JobState.RUNNING and record.stop_requested:
        return Result("stopping", Tone.WARY)
    if judgement := record.judgement:
        tone = {Ruling.APPROVE: Tone.GOOD, Ruling.REJECT: Tone.BAD}.get(judgement.verdict)
        return Result(RULINGS.get(judgement.verdict, str(judgement.verdict)), tone or Tone.WARY)
    if state is JobState.SUCCEEDED and outcome:
        if is_merged(record):
            return Result("merged", Tone.GOOD)
        if any(each.needs_person for each in record.attention):
            return Result("flagged", Tone.WARY)
        if outcome.no_push:
            word = UNPUSHED.get(outcome.no_push, "not pushed").partition(":")[0]
            return Result(word, Tone.PLAIN)
    return Result(str(state), TONES.get(state, Tone.PLAIN))


def is_merged(record: JobRecord) -> bool:
    """Says whether the job last saw its pull request merged."""
    outcome = _last_outcome(record)
    return bool(outcome and (pull := outcome.evidence.pull) and pull.state == PullState.MERGED)


def title_of(record: JobRecord) -> str:
    """Returns one line by which a job's owner would recognise it.

    A branch that the queue named after the job's id says nothing, so it comes almost last.
    """
    job = record.job
    issue = issue_of(record)
    task = _first_line(issue.title if issue else job.prompt or "")
    named = None if (job.branch or "").startswith("executor/job-") else job.branch
    if job.traits.forge_only or (job.pr and not task):
        return " ".join(filter(None, [job.type, f"#{job.pr}" if job.pr else job.branch]))
    if job.ticket and job.ticket not in task:
        # An issue's number comes last, where nobody takes it for the job's.
        task = f"{task} ({job.ticket})" if task and job.issue else f"{job.ticket} {task}".strip()
    command = " ".join(shlex.join(job.argv or [])[: 4 * LONGEST_TITLE].split())
    title = task or named or command or job.agent or job.key or job.branch or job.type
    return title if len(title) <= LONGEST_TITLE else f"{title[: LONGEST_TITLE - 3]}..."


def repo_name(job: Job) -> str:
    """Returns the name of the job's repository, which is the last part of a path or a URL."""
    location = (job.repo or "").rstrip("/").removesuffix(".git").rstrip("/")
    is_named = ":" not in location and not location.startswith("/")
    return location if is_named else re.split("[/:]", location)[-1]


def change_of(record: JobRecord) -> ChangeSize | None:
    """Returns the size of the job's latest work, if it has changed anything."""
    latest = next((each for each in _evidence(record) if Work.shown_by(each)), None)
    return latest.change if latest and latest.change and latest.change.files else None


def proof_of(record: JobRecord) -> str | None:
    """Says what the checks showed of the job's published work, if it published any."""
    if not (published := next((each for each in _evidence(record) if each.publication), None)):
        return None
    verification = published.verification
    passed = sum(check.passed for check in verification.checks)
    deferred = sum(check.deferred for check in verification.checks)
    parts = [
        passed and f"{counted(passed, 'check')} passed",
        deferred and f"{counted(deferred, 'check')} left to CI",
        verification.verdict is Verdict.NOT_DECLARED and "no checks",
        verification.new_tests_on_base is Trial.FAILED and "new tests fail without it",
    ]
    return ", ".join(part for part in parts if isinstance(part, str)) or None


def detail_of(record: JobRecord) -> str:
    """Returns what a job waits for, which phase it is in, why it failed or what it published."""
    latest = record.attempts[-1] if record.attempts else None
    if record.state is JobState.QUEUED:
        return f"waits for {record.waiting_for}" if record.waiting_for else ""
    if record.state is JobState.RUNNING:
        return "stopping" if record.stop_requested else (latest and latest.phase) or ""
    if record.judgement:
        return f"verdict {record.judgement}"
    if not (outcome := _last_outcome(record)):
        return cause_of(record) or ""
    unpushed = outcome.no_push and UNPUSHED.get(outcome.no_push)
    return cause_of(record) or unpushed or publication_of(outcome.evidence) or ""


def cause_of(ended: JobRecord | Outcome) -> str | None:
    """Returns the kind of error and its message, or None if there was none."""
    if ended.error_kind is None:
        return None
    return f"{ended.error_kind}: {ended.error_message or ended.error_kind.meaning}"


def publication_of(evidence: Evidence) -> str | None:
    """Says where an attempt's work went, or how its pull request stands."""
    publication = evidence.publication
    if publication is None:
        return f"{evidence.pull.url} is {evidence.pull.state}" if evidence.pull else None
    return publication.pr_url or f"{publication.branch} at {publication.head}"


def tally(counts: dict[JobState, int] | dict[str, int]) -> str:
    """Returns counts as in "2 queued, 1 failed"."""
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)


def dollars(cost: float | None) -> str | None:
    """Formats a cost, with more digits where it is below a cent."""
    if cost is None:
        return None
    return f"${cost:.4f}" if 0 < cost < 0.01 else f"${cost:,.2f}"


def _first_line(prompt: str) -> str:
    line = prompt.lstrip()[: 4 * LONGEST_TITLE].partition("\n")[0]
    return " ".join(re.sub(r"^#+ ", "", line).split())


def _last_outcome(record: JobRecord) -> Outcome | None:
    return record.attempts[-1].outcome if record.attempts else None


def _evidence(record: JobRecord) -> Iterator[Evidence]:
    """Yields the evidence of the job's attempts, the latest first."""
    return (each.outcome.evidence for each in reversed(record.attempts) if each.outcome)
