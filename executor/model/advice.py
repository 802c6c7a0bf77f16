"""This module advises the operator about a job: what to run next, and what it waits for.

The queue knows why a job is not ready. Why a ready job is not claimed depends on the hosts, so
`explained` works that out from what they last said.
"""

from typing import NamedTuple

from executor.model.errors import ErrorKind, Fault
from executor.model.exchange import HostRecord
from executor.model.job import CURRENT_HOST, JobState, lacking
from executor.model.outcome import JobRecord, Work
from executor.model.quantities import MAX_DURATION, format_duration
from executor.model.records import replace

# A retry would meet the same end, since the job itself or its branch is the cause.
FINAL = (ErrorKind.HEAD_MOVED, ErrorKind.BROKEN_LINEAGE, ErrorKind.PULL_CLOSED)
# The job is sound once the operator has mended what the message names.
MENDABLE = (
    *(ErrorKind.SPENDING_CAP, ErrorKind.NO_FORGE, ErrorKind.BASE_MISSING),
    *(ErrorKind.LAUNCH_FAILED, ErrorKind.DEPENDENCY_FAILED, ErrorKind.ISSUE_CLOSED),
)
OUT_OF_TIME = (ErrorKind.TIMEOUT, ErrorKind.NO_TIME)

FREE_SLOT = "a free slot"
NEWER_HOST = "a host that is newer than 0.1.0"
NO_SUPERVISOR = "a supervisor: start one with `executor run`"
# A host looks into these only once it has a slot for a job that needs them.
PROBED = ("agent:", "sandbox")
# Only a change of settings or of version can make a host offer these.
FIXED = ("repo:", "label:", "type:", "intake:")


class Step(NamedTuple):
    """Holds what to do next about a job. A command line and a button are both made from it."""

    verb: str  # A command of `executor-ctl`.
    ids: tuple[int, ...]
    timeout: float | None = None  # For a retry.
    needs_words: bool = False  # An answer, or a note for the retry.
    cause_timeout: float | None = None  # For the first job of a retry, which the last runs after.

    def __str__(self) -> str:
        if self.cause_timeout:  # One command would give that timeout to both jobs.
            cause = Step(self.verb, self.ids[:1], self.cause_timeout)
            return f"{cause} && {Step(self.verb, self.ids[1:])}"
        words = ["executor-ctl", self.verb, *map(str, self.ids)]
        if self.verb == "checkout":
            words.append(f"job-{self.ids[0]}")
        if self.timeout:
            words += ["--timeout", format_duration(self.timeout)]
        if self.needs_words:
            words += ["--note", "TEXT"] if self.verb == "retry" else ["TEXT"]
        return " ".join(words)


def next_command(record: JobRecord) -> str | None:
    """Returns the command line to run next, or None if there is nothing to do.

    It can be run as it stands, unless it ends in TEXT, which stands for the operator's words.
    """
    step = next_step(record)
    return str(step) if step else None


def next_step(record: JobRecord) -> Step | None:
    """Returns the one thing that helps most, or None if there is nothing to do."""
    match record.state:
        case JobState.RUNNING:
            return Step("watch", (record.id,))
        case JobState.SUCCEEDED:
            return Step("diff", (record.id,)) if _has_change(record) else None
        case JobState.FAILED | JobState.PARKED:
            return _remedy(record)
        case JobState.CANCELLED if _has_work(record):
            return Step("retry", (record.id,))
    return None


def _remedy(record: JobRecord) -> Step | None:
    kind, job, itself = record.error_kind, record.job, (record.id,)
    if kind is ErrorKind.HELD:
        return Step("release", itself)
    if kind is ErrorKind.QUESTION:
        return Step("answer", itself, needs_words=True)
    if kind is ErrorKind.NO_CHANGE and job.agent and record.worker_summary:
        return Step("retry", itself, needs_words=True)  # Or it would only say the same again.
    if kind in OUT_OF_TIME:
        return Step("retry", itself, timeout=_longer(job.timeout))
    if record.retry_refused and record.failed_by:
        return Step("show", (record.failed_by,))
    if kind is ErrorKind.DEPENDENCY_FAILED and record.failed_by and not record.cause_is_over:
        longer = record.cause_timeout and _longer(record.cause_timeout)
        return Step("retry", (record.failed_by, record.id), cause_timeout=longer)
    if kind in FINAL or (kind and kind.fault is Fault.JOB and kind not in MENDABLE):
        return Step("checkout", itself) if _has_change(record) else None
    if kind is ErrorKind.PROTECTED_PATH and not job.agent and _has_change(record):
        return Step("diff", itself)  # Its log does not show what it did to those paths.
    if kind and kind.fault is Fault.WORKER and not job.agent:
        return Step("logs", itself)  # A program would only do the same again.
    return Step("retry", itself)


def _longer(timeout: float) -> float:
    return min(2 * timeout, MAX_DURATION)


def _has_work(record: JobRecord) -> bool:
    return record.job.traits.publishes and Work.latest_of(record) is not None


def _has_change(record: JobRecord) -> bool:
    """Says whether there is work to read. A worker that changed nothing has a checkpoint too."""
    evidence = (each.outcome.evidence for each in reversed(record.attempts) if each.outcome)
    size = next((each.change for each in evidence if Work.shown_by(each)), None)
    return _has_work(record) and (size is None or size.files > 0)  # Version 0.1.0 gives no size.


def explained(record: JobRecord, hosts: list[HostRecord]) -> JobRecord:
    """Returns the record with `waiting_for` filled in, where the job waits only for a host."""
    if not record.ready:
        return record
    obstacles = [_obstacle(record, host) for host in hosts if host.is_present]
    reason = min(obstacles)[1] if obstacles else NO_SUPERVISOR
    if record.needs_current_host and obstacles:
        able = [host for host in hosts if host.is_present and CURRENT_HOST in host.offers]
        newer = (5, NEWER_HOST)
        reason = min((_obstacle(record, host) for host in able), default=newer)[1]
    if reason == FREE_SLOT and record.job.traits.follows:
        return record  # It is about to look again at what it waits for.
    return replace(record, waiting_for=reason)


def _obstacle(record: JobRecord, host: HostRecord) -> tuple[int, str]:
    """Returns a rank, and why this host does not take the job. Rank 0 is closest to taking it."""
    needs = record.job.needs
    if lacking(record.job.needs_from(record.submitters), host.offers):
        if CURRENT_HOST not in host.offers:
            return 5, NEWER_HOST
        needs |= {"sandbox"}
    missing = sorted(lacking(needs, host.offers) - {each.need for each in host.blockers})
    is_full = len(host.running) >= host.slots
    if never := [need for need in missing if need.startswith(FIXED)]:
        return 5, _a_host_with(never)
    if host.state not in ("running", "paused"):
        return 4, f"a supervisor: the one on {host.name} is {host.state}"
    if faults := _faults_for(needs, host, unexplained=bool(missing) or not is_full):
        return 3, f"{host.name}: {' '.join(faults)}"
    if host.state == "paused":
        return 1, f"`executor-ctl unpause` on {host.name}"
    if is_full:
        missing = [need for need in missing if not need.startswith(PROBED)]
    return (2, _a_host_with(missing)) if missing else (0, FREE_SLOT)


def _faults_for(needs: frozenset[str], host: HostRecord, *, unexplained: bool) -> list[str]:
    """Returns the texts of the host's blockers that hold this job up.

    A host of version 0.1.0 sends only texts, and any of them may be the cause. So all are given,
    unless a lack of slots explains the wait.
    """
    if host.blockers:
        return [each.text for each in host.blockers if not each.need or each.need in needs]
    return host.faults if unexplained else []


def _a_host_with(needs: list[str]) -> str:
    wanted = f"a host with {', '.join(needs)}"
    if any(need.startswith("repo:") for need in needs):
        return f"{wanted}: add it to [repos] in a host's settings"
    return wanted
