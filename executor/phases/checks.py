"""Running the declared checks, and saying what they show."""

from collections.abc import Callable, Mapping, Sequence

from executor.attempt.attempt import Attempt
from executor.attempt.programs import run_shell, secrets_for
from executor.config.settings import SecretPhase
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.evidence import CheckResult, Phase, Verdict, Verification
from executor.model.job import Check
from executor.process.clock import now

# Names what may not move during the checks, each with a value that changes if it does.
TreeState = Callable[[], Mapping[str, object]]


def declared(repository: Sequence[Check], job: Sequence[Check]) -> list[CheckResult]:
    return [
        CheckResult(
            name=check.name, from_repository=at < len(repository), deferred=check.defer_to_ci
        )
        for at, check in enumerate([*repository, *job])
    ]


def run_checks(
    attempt: Attempt,
    repository_checks: Sequence[Check] = (),
    head: str | None = None,
    tree_state: TreeState = dict,
    before: Mapping[str, object] | None = None,
) -> None:
    """Run them all, in order. Returns only if what they show allows success."""
    checks = [*repository_checks, *attempt.job.checks]
    results = declared(repository_checks, attempt.job.checks)
    verification = attempt.evidence.verification = Verification(tested_head=head, checks=results)
    here = [
        (check, result)
        for check, result in zip(checks, results, strict=True)
        if not result.deferred
    ]
    if not here:
        verification.verdict = Verdict.INCOMPLETE if checks else Verdict.NOT_DECLARED
        return
    attempt.enter(Phase.VERIFY)
    before = tree_state() if before is None else before
    failures = [failure for check, result in here if (failure := _run(attempt, check, result))]
    after = tree_state()
    if moved := sorted(name for name in {*before, *after} if before.get(name) != after.get(name)):
        verification.verdict = Verdict.STALE
        message = f"These changed while the checks ran: {some_of(moved)}."
        raise AttemptError(ErrorKind.STALE_EVIDENCE, " ".join([message, *failures]))
    verification.verdict = Verdict.FAILED if failures else Verdict.PASSED
    if failures:
        raise AttemptError(ErrorKind.CHECK_FAILED, " ".join(failures))


def _run(attempt: Attempt, check: Check, result: CheckResult) -> str | None:
    began = now()
    ended = run_shell(
        attempt, "check", check.run, check.timeout, secrets_for(attempt, SecretPhase.CHECKS)
    )
    result.exit_code, result.timed_out = ended.exit_code, ended.timed_out
    result.seconds = round(now() - began, 3)
    if ended.ok:
        return None
    result.output_tail = ended.output_tail
    return f"The check `{check.name}` {ended}."
