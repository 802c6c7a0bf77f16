"""This module is the one place that launches a worker, and gives it its share of time."""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Protocol

from executor.attempt.attempt import Attempt
from executor.attempt.log import Tail
from executor.attempt.programs import Program, running
from executor.model.errors import AttemptError, ErrorKind, asking, bounded
from executor.model.evidence import Phase
from executor.model.job import Check
from executor.model.outcome import Account, Classification, JobMessage, Status
from executor.model.records import replace
from executor.phases.worker.preamble import messages_for, partial_account
from executor.phases.worker.result import LONGEST_WORDS, read_account
from executor.process.child import Child, describe_exit
from executor.process.clock import now
from executor.sandbox.plan import Place, Role

LAST_WORDS = 500


class Worker(Protocol):
    """Describes a worker to launch, and says what its ending means."""

    program: Program
    messages: str  # These end its prompt.

    def last_message(self) -> str:
        """Returns what it last said to the user, where that can be told from its other output."""

    def attending(self, child: Child) -> AbstractContextManager[object]:
        """Attends to the worker for as long as it runs."""

    def refusal(self) -> AttemptError | None:
        """Returns the reason why it was terminated while being attended to, if it was."""

    def failure(self, child: Child) -> AttemptError | None:
        """Returns the failure that its own ending shows, if any."""


class ArgvWorker:
    """Runs the job's `argv`, with the prompt on its stdin."""

    def __init__(self, attempt: Attempt, argv: Sequence[str]) -> None:
        self._attempt, self._tail = attempt, Tail(LAST_WORDS)
        self.messages = (
            messages_for(attempt.claim, continued=False) if attempt.claim.messages else ""
        )
        own = attempt.sandboxed and shutil.which(argv[0], path=attempt.job.env.get("PATH"))
        public: list[Path] = []
        if own and not attempt.settings.trusts(attempt.claim.submitters):
            from executor.sandbox.own_program import if_public  # Loaded with the sandbox.

            public = if_public(own)
            own = None
        self.program = Program(
            role=Role.WORKER,
            argv=argv,
            stdin=attempt.scratch.prompt,
            stdout=attempt.log.stream(self._tail),
            home=attempt.home.homes / attempt.claim.work_name,
            programs=[own] if own else [],
            visible=public,
        )

    def attending(self, child: Child) -> AbstractContextManager[object]:
        if self.messages:
            self._attempt.journal.saw_heard(self._attempt.claim.messages[-1].number)
        return nullcontext()

    def last_message(self) -> str:
        return ""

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
    """Runs a worker. Returns only if it finished its work and left nothing running.

    Its account goes to the journal however it ends.
    """
    attempt.journal.enter(Phase.WORK)
    attempt.scope.check()
    if now() >= deadline:
        raise AttemptError(ErrorKind.TIMEOUT, "Preparing the job used up the worker's time.")
    attempt.scratch.prompt.write_bytes((prompt + worker.messages).encode())
    attempt.journal.set_account(partial_account(attempt.claim))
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
    _conclude(attempt, child, worker)


def late_messages(attempt: Attempt) -> list[JobMessage]:
    """Lists the messages that have come since the claim, and that the worker has not heard."""
    if not (arrived := attempt.link.messages):
        return []
    known = max(len(attempt.claim.messages), attempt.journal.outcome.heard)
    return [message for number, message in sorted(arrived.items()) if number > known]


def require_all_heard(attempt: Attempt) -> None:
    """Ends the attempt if a message came too late for its worker. The next one delivers it."""
    if late_messages(attempt):
        raise AttemptError(ErrorKind.STEERED)


def _conclude(attempt: Attempt, child: Child, worker: Worker) -> None:
    """Takes the worker's account, and raises whatever keeps its work from being verified."""
    failure = None
    try:
        judge(attempt, child, worker)
    except AttemptError as error:
        failure = error
    last_message = "" if failure else worker.last_message()
    try:
        account = read_account(attempt, last_message)
    except AttemptError as error:
        # An agent may have meant `partial`, so it is asked again. A command may use the file for
        # its own ends, and so may another job type.
        if attempt.job.agent and attempt.job.traits.opens_pull:
            raise failure or error from None
        attempt.log.note(f"the worker gave no account: {error.message}")
        account = None
    if account:
        attempt.journal.set_account(_after(partial_account(attempt.claim), account))
    question = account.question if account and account.status is Status.BLOCKED else None
    # A command may well exit with an error because it is blocked.
    if failure and not (question and failure.kind is ErrorKind.WORKER_FAILED):
        raise failure
    require_all_heard(attempt)
    if question:
        raise AttemptError(ErrorKind.QUESTION, asking(question))


def _after(partial: Account | None, account: Account) -> Account:
    """Keeps work partial until its worker says otherwise: mending a check does not finish it."""
    if not partial or account.status:
        return account
    return replace(
        partial, summary=bounded(f"{partial.summary}\n\n{account.summary}", LONGEST_WORDS).strip()
    )


def _observe(attempt: Attempt, child: Child) -> None:
    reason = attempt.scope.reason
    if not child.termination.requested:
        found = Classification.CRASHED if child.exit_code else Classification.CLEAN_EXIT
    elif child.timed_out or (reason and reason.kind is ErrorKind.TIMEOUT):
        found = Classification.TIMEOUT
    else:
        found = Classification.KILLED
    attempt.journal.saw_worker(found, child.exit_code)


def judge(attempt: Attempt, child: Child, worker: Worker) -> None:
    """Raises the reason why a worker that has ended did not finish, if there is one."""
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
