"""`command` with no repository: `argv` and then the checks, in an empty folder."""

from executor.attempt.attempt import Attempt
from executor.phases.checks import run_checks
from executor.phases.worker.launch import run_argv, worker_deadline


def run(attempt: Attempt) -> None:
    run_argv(attempt, worker_deadline(attempt, attempt.job.checks), attempt.job.argv or ())
    run_checks(attempt)
