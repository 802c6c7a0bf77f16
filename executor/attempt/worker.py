"""The one place that launches a worker."""

from collections.abc import Sequence

from executor.attempt.context import Attempt
from executor.attempt.log import Tail
from executor.attempt.programs import describe_exit, running
from executor.attempt.prompt import Start, compose_prompt
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import Phase
from executor.model.outcome import Classification
from executor.process.child import Child
from executor.process.clock import now

LAST_WORDS = 500


def run_worker(
    attempt: Attempt, deadline: float, start: Start = Start.FRESH, argv: Sequence[str] | None = None
) -> None:
    """Returns only if the worker exited cleanly and left nothing running."""
    argv = argv or attempt.job.argv or ()
    attempt.enter(Phase.WORK)
    attempt.scope.check()
    if now() >= deadline:
        raise AttemptError(ErrorKind.TIMEOUT, "Preparing the job used up the worker's time.")
    attempt.scratch.prompt.write_text(compose_prompt(attempt.claim, start), encoding="utf-8")
    # From here on, a crash must be taken to mean that the worker ran.
    attempt.outcome.classification = Classification.LOST
    tail, child = Tail(LAST_WORDS), None
    try:
        attempt.save_record()
        with running(attempt, argv, attempt.scratch.prompt, tail) as child:
            child.wait(deadline)
            _observe(attempt, child)
            attempt.enter(Phase.SWEEP)
    except OSError as error:
        if child is None and error.filename == argv[0]:
            message = f"{argv[0]} could not be started: {error.strerror}."
            raise AttemptError(ErrorKind.LAUNCH_FAILED, message) from error
        raise
    finally:
        if child is None:
            attempt.outcome.classification = Classification.NOT_LAUNCHED
    _judge(attempt, child, tail)


def _observe(attempt: Attempt, child: Child) -> None:
    reason = attempt.scope.reason
    if not child.termination.requested:
        found = Classification.CRASHED if child.exit_code else Classification.CLEAN_EXIT
    elif child.timed_out or (reason and reason.kind is ErrorKind.TIMEOUT):
        found = Classification.TIMEOUT
    else:
        found = Classification.KILLED
    attempt.outcome.classification, attempt.outcome.exit_code = found, child.exit_code


def _judge(attempt: Attempt, child: Child, tail: Tail) -> None:
    if child.timed_out:
        message = f"The worker used up its share of the job's {attempt.job.timeout:g}s."
        raise AttemptError(ErrorKind.TIMEOUT, message)
    if child.termination.requested:
        attempt.scope.raise_if_interrupted()
    if child.exit_code != 0:
        last_line = str(tail).strip().rpartition("\n")[2]
        ending = f": {last_line}" if last_line else "."
        message = f"The worker {describe_exit(child.exit_code)}{ending}"
        raise AttemptError(ErrorKind.WORKER_FAILED, message)
