"""This module runs the declared checks, and says what they show."""

from collections.abc import Callable, Mapping, Sequence

from executor.attempt.attempt import Attempt
from executor.attempt.programs import OUTPUT_TAIL, Ended, run_shell
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import CheckResult, Phase, Verdict, Verification
from executor.model.failure_signs import find_failure, lead_in
from executor.model.job import Check
from executor.process.clock import now
from executor.sandbox.plan import Place, Role

SEARCHED = 8 * 2**20  # Of a failed check's output, from its end.
LAST_SHARE = 0.01  # Of the job's time: the most that is kept back for ending a check.

# Names what may not move during the checks, each with a value that changes if it does.
TreeState = Callable[[], Mapping[str, object]]


class ChecksFailed(AttemptError):
    """Says that checks ran and failed, and carries the result of each."""

    def __init__(self, message: str, results: list[CheckResult]) -> None:
        super().__init__(ErrorKind.CHECK_FAILED, message)
        self.results = results


class _OutOfTime(Exception):
    """Says which check was running when the job's time ran out."""


def run_checks(
    attempt: Attempt,
    place: Place,
    repository_checks: Sequence[Check] = (),
    *,
    head: str | None = None,
    waived: bool = False,
    tree_state: TreeState = dict,
    before: Mapping[str, object] | None = None,
) -> Verification:
    """Runs the repository's checks and then the job's. Returns only if they allow success."""
    checks = [*repository_checks, *attempt.job.checks]
    results = [
        CheckResult(
            name=c.name,
            run=c.run,
            from_repository=at < len(repository_checks),
            deferred=c.defer_to_ci,
        )
        for at, c in enumerate(checks)
    ]
    verification = Verification(tested_head=head, checks=results, waived=waived and not checks)
    attempt.journal.saw(verification=verification)  # It is filled in below, check by check.
    here = [pair for pair in zip(checks, results, strict=True) if not pair[1].deferred]
    if not here:
        verification.verdict = Verdict.INCOMPLETE if checks else Verdict.NOT_DECLARED
        return verification
    attempt.journal.enter(Phase.VERIFY)
    before = tree_state() if before is None else before
    failures: list[str] = []
    for check, result in here:
        try:
            failures += filter(None, [_run(attempt, place, check, result)])
        except _OutOfTime as error:
            verification.verdict = Verdict.FAILED
            raise AttemptError(ErrorKind.TIMEOUT, " ".join([*failures, str(error)])) from error
    after = tree_state()
    if moved := sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        verification.verdict = Verdict.STALE
        message = f"These changed while the checks ran: {some_of(moved)}."
        raise AttemptError(ErrorKind.STALE_EVIDENCE, " ".join([message, *failures]))
    verification.verdict = Verdict.FAILED if failures else Verdict.PASSED
    if failures:
        raise ChecksFailed(" ".join(failures), results)
    return verification


def _run(attempt: Attempt, place: Place, check: Check, result: CheckResult) -> str | None:
    """Runs one check and fills in its result. Returns a sentence on its failure, if it failed.

    Nothing tells a hung check from a slow one, so each gets all the time that the job has left,
    less what it takes to end it.
    """
    scope, began = attempt.scope, now()
    scope.check()
    until = scope.deadline - min(scope.grace + 1, attempt.job.timeout * LAST_SHARE)
    if began >= until:
        until = scope.deadline
    result.log_offset = attempt.log.offset
    try:
        ended = run_shell(attempt, place, Role.CHECK, check.run, timeout=check.timeout, until=until)
    except AttemptError as error:
        if error.kind is not ErrorKind.TIMEOUT:
            raise
        ended = Ended(None, timed_out=True, output_tail="")
    result.exit_code, result.timed_out = ended.exit_code, ended.timed_out
    result.seconds = round(now() - began, 3)
    if ended.ok:
        return None
    result.output_tail = ended.output_tail
    _locate_failure(attempt, result)
    if ended.timed_out and now() >= until:
        raise _OutOfTime(
            f"The check `{check.name}` ran out of time: it was still running after "
            f"{result.seconds:.0f}s, when the job's {attempt.job.timeout:g}s were used up. If it "
            "hangs, give it a `timeout`. If it is slow, retry with a longer --timeout."
        )
    return f"The check `{check.name}` {ended}."


def _locate_failure(attempt: Attempt, result: CheckResult) -> None:
    """Notes where the log shows a check's failure, and keeps that place if the tail lacks it."""
    if result.log_offset is None:
        return
    heading = len(f"[executor] check: {result.run}".encode(errors="replace"))
    start, output = attempt.log.read_back(result.log_offset + heading, SEARCHED)
    at = find_failure(output)
    result.log_offset = start + (lead_in(output, len(output)) if at is None else at)
    if at is not None and len(output) - at > OUTPUT_TAIL:
        part = output[lead_in(output, at) :][:OUTPUT_TAIL]
        whole_lines = part[: part.rfind(b"\n") + 1] or part
        result.output_at_failure = whole_lines.decode(errors="replace").replace("\0", "")
