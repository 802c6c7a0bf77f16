"""What the operator would do next about a job."""

from executor.model.errors import ErrorKind, Fault
from executor.model.job import JobState
from executor.model.outcome import JobRecord
from executor.model.quantities import format_duration
from executor.model.work import Work

# A retry would meet the same end, since the job itself or its branch is the cause.
FINAL = (ErrorKind.HEAD_MOVED, ErrorKind.BROKEN_LINEAGE, ErrorKind.PULL_CLOSED)
# The job is sound once the operator has mended what the message names.
MENDABLE = (
    *(ErrorKind.SPENDING_CAP, ErrorKind.NO_FORGE, ErrorKind.BASE_MISSING),
    *(ErrorKind.LAUNCH_FAILED, ErrorKind.DEPENDENCY_FAILED),
)


def next_command(record: JobRecord) -> str | None:
    """A command line that can be run as it stands. None where there is nothing to do."""
    words = _next_words(record)
    return words and f"executor-ctl {words}"


def _next_words(record: JobRecord) -> str | None:
    match record.state:
        case JobState.RUNNING:
            return f"watch {record.id}"
        case JobState.SUCCEEDED:
            return f"diff {record.id}" if _has_work(record) else None
        case JobState.FAILED | JobState.PARKED:
            return _remedy(record)
        case JobState.CANCELLED if _has_work(record):
            return f"retry {record.id}"
    return None


def _remedy(record: JobRecord) -> str | None:
    kind, job = record.error_kind, record.job
    if kind is ErrorKind.HELD:
        return f"release {record.id}"
    if kind in (ErrorKind.TIMEOUT, ErrorKind.NO_TIME):
        return f"retry {record.id} --timeout {format_duration(2 * job.timeout)}"
    if kind is ErrorKind.DEPENDENCY_FAILED and record.failed_by:
        return f"retry {record.failed_by} {record.id}"
    if kind in FINAL or (kind and kind.fault is Fault.JOB and kind not in MENDABLE):
        return f"checkout {record.id} job-{record.id}" if _has_work(record) else None
    if kind and kind.fault is Fault.WORKER and not job.agent:
        return f"logs {record.id}"  # A program would only do the same again.
    return f"retry {record.id}"


def _has_work(record: JobRecord) -> bool:
    return record.job.type.publishes and Work.latest_of(record) is not None
