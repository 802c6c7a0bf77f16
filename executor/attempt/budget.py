"""Sharing one deadline between the worker and all that must follow it."""

from collections.abc import Iterable

from executor.attempt.context import Attempt
from executor.model.errors import AttemptError, ErrorKind
from executor.model.job import Check

# For the sweep, the checkpoint, checks that state no timeout, publishing and the report.
CLOSING_SHARE, LONGEST_CLOSING = 0.1, 300.0


def worker_deadline(attempt: Attempt, checks: Iterable[Check]) -> float:
    """Refuses a job that would leave its worker no time."""
    timeout = attempt.job.timeout
    stated = sum(check.timeout or 0 for check in checks if not check.defer_to_ci)
    closing = min(timeout * CLOSING_SHARE, LONGEST_CLOSING)
    if stated + closing >= timeout:
        raise AttemptError(
            ErrorKind.NO_TIME,
            f"The checks' timeouts ({stated:g}s) and the time to finish ({closing:g}s) leave the "
            f"worker nothing of the job's {timeout:g}s. Retry with a longer --timeout.",
        )
    return attempt.scope.deadline - stated - closing
