"""`smoke`: a worker that does nothing, through the whole path."""

from executor.attempt.attempt import Attempt
from executor.phases.checks import run_checks
from executor.phases.worker.launch import run_argv, worker_deadline


def run(attempt: Attempt) -> None:
    run_argv(attempt, worker_deadline(attempt, attempt.job.checks), ["/bin/sh", "-c", ":"])
    run_checks(attempt)
