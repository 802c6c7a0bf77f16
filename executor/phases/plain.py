"""This module runs a job that has no repository. It imports none of the git code."""

from collections.abc import Sequence

from executor.attempt.attempt import Attempt
from executor.phases.checks import run_checks
from executor.phases.worker.launch import ArgvWorker, run_worker, worker_deadline
from executor.phases.worker.preamble import Preamble, compose_prompt
from executor.sandbox.plan import Place

__all__ = ["Attempt", "run_in_empty_folder"]


def run_in_empty_folder(attempt: Attempt, argv: Sequence[str]) -> None:
    """Runs a command as the worker, and then the job's checks."""
    place, deadline = Place(cwd=attempt.scratch.work), worker_deadline(attempt, attempt.job.checks)
    prompt = compose_prompt(attempt.claim, Preamble(), attempt.job.prompt)
    run_worker(attempt, place, deadline, prompt, ArgvWorker(attempt, argv))
    run_checks(attempt, place)
