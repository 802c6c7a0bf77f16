"""`smoke`: a worker that does nothing, through the whole path."""

from executor.attempt.budget import worker_deadline
from executor.attempt.checks import run_checks
from executor.attempt.context import Attempt
from executor.attempt.worker import run_argv


def run(attempt: Attempt) -> None:
    run_argv(attempt, worker_deadline(attempt, attempt.job.checks), ["/bin/sh", "-c", ":"])
    run_checks(attempt)
