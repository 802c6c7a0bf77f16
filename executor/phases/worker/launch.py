"""This module is the one place that launches a worker, and gives it its share of time."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from executor.attempt.attempt import Attempt
from executor.attempt.log import Tail
from executor.attempt.programs import Program, running
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.job import Check
from executor.model.outcome import Classification
from executor.process.child import Child, describe_exit
from executor.process.clock import now
from executor.sandbox.plan import Place, Role

LAST_WORDS = 500


class Worker(Protocol):
    """Describes a worker to launch, and says what its ending means."""

    program: Program

    def attending(self, child: Child) -> AbstractContextManager[object]:
        """Attends to the worker for as long as it runs."""

    def refusal(self) -> AttemptError | None:
        """Returns the reason why it was terminated while being attended to, if it was."""

    def failure(self, child: Child) -> AttemptError | None:
        """Returns the failure that its own ending shows, if any."""


class ArgvWorker:
    """Runs the job's `argv`, with the prompt on its stdin."""

    def __init__(self, attempt: Attempt, argv: Sequence[str]) -> None:
        self._tail = Tail(LAST_WORDS)
        own = attempt.sandboxed and shutil.which(argv[0], path=attempt.job.env.get("PATH"))
        self.program = Program(
            role=Role.WORKER,
            argv=argv,
            stdin=attempt.scratch.prompt,
            stdout=attempt.log.stream(self._tail),
            home=attempt.home.homes / attempt.claim.work_name,
            programs=[own] if own else [],
        )

    def attending(self, child: Child) -> AbstractContextManager[object]:
        return nullcontext()

    def refusal(self) -> None:
        """Returns nothing, since a command is stopped only as any program is."""

    def failure(self, child: Child) -> AttemptError | None:
        if child.exit_code == 0:
            return None
        last_line = str(self._tail).strip().rpartition("\n")[2]
        ending = f": {last_line}" if last_line else "."
        message = f"The worker {describe_exit(child.exit_code)}{ending}"
        return AttemptError(ErrorKind.WORKER_FAILED, message)


def run_worker(
    attempt: Attempt, place: Place, deadline: float, prompt: str, worker: Worker
) -> None:
    """Runs a worker. Returns only if it finished its work and left nothing running."""
    attempt.journal.enter(Phase.WORK)
    attempt.scope.check()
    if now() >= deadline:
        raise AttemptError(ErrorKind.TIMEOUT, "Preparing the job used up the worker's time.")
    attempt.scratch.prompt.write_bytes(prompt.encode())
    # From here on, a crash must be taken to mean that the worker ran.
    attempt.journal.saw_worker(Classification.LOST)
    child = None
    try:
        attempt.journal.save()
        with running(attempt, place, worker.program) as child, worker.attending(child):
            child.wait(deadline)
            _observe(attempt, child)
            attempt.journal.enter(Phase.SWEEP)
    except OSError as error:
        if child is None and error.filename == (name := worker.program.argv[0]):
            message = f"{name} could not be started: {error.strerror}."
            raise AttemptError(ErrorKind.LAUNCH_FAILED, message) from error
        raise
    finally:
        if child is None:
            attempt.journal.saw_worker(Classification.NOT_LAUNCHED)
    _judge(attempt, child, worker)


def _observe(attempt: Attempt, child: Child) -> None:
    reason = attempt.scope.reason
    if not child.termination.requested:
        found = Classification.CRASHED if child.exit_code else Classification.CLEAN_EXIT
    elif child.timed_out or (reason and reason.kind is ErrorKind.TIMEOUT):
        found = Classification.TIMEOUT
    else:
        found = Classification.KILLED
    attempt.journal.saw_worker(found, child.exit_code)


def _judge(attempt: Attempt, child: Child, worker: Worker) -> None:
    if refusal := worker.refusal():
        raise refusal
    if child.timed_out:
        message = f"The worker used up its share of the job's {attempt.job.timeout:g}s."
        raise AttemptError(ErrorKind.TIMEOUT, message)
    if child.termination.requested:
        attempt.scope.raise_if_interrupted()
    if failure := worker.failure(child):
        raise failure


# For the sweep, the checkpoint, checks that state no timeout, publishing and the report.
CLOSING_SHARE, LONGEST_CLOSING = 0.1, 300.0


def worker_deadline(attempt: Attempt, checks: Iterable[Check]) -> float:
    """Returns when the worker must end, to leave time for the checks.

    Refuses a job that has none.
    """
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
