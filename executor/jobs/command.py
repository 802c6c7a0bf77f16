"""`command` with no repository: `argv` and then the checks, in an empty folder."""

from executor.attempt.budget import worker_deadline
from executor.attempt.checks import run_checks
from executor.attempt.context import Attempt
from executor.attempt.worker import run_argv


def run(attempt: Attempt) -> None:
    run_argv(attempt, worker_deadline(attempt, attempt.job.checks), attempt.job.argv or ())
    run_checks(attempt)
