"""An agent is not sent back to a check of the repository's that fails without its work too."""

from executor.attempt.checkout import Checkout
from executor.attempt.programs import run_shell, secrets_for
from executor.config.settings import SecretPhase
from executor.model.errors import AttemptError, ErrorKind
from executor.model.evidence import CheckResult


def blame_base_if_red(checkout: Checkout, results: list[CheckResult]) -> None:
    """Each failed check runs on the base once in the life of a job, unless the base moves."""
    attempt, repo = checkout.attempt, checkout.repo
    failed = [pair for pair in zip(repo.policy.checks, results, strict=False) if pair[1].failed]
    known_green = _green_on_this_base(checkout)
    is_on_base = False
    for check, result in failed:
        if check.name in known_green:
            result.passed_on_base = True
            continue
        if not is_on_base:
            checkout.reset_to(repo.base_head, repo.base_head)
            checkout.set_up()
            is_on_base = True
        env = secrets_for(attempt, SecretPhase.CHECKS)
        ended = run_shell(attempt, f"check on {repo.base}", check.run, check.timeout, env)
        result.passed_on_base = ended.ok
        if not ended.ok:
            raise AttemptError(
                ErrorKind.BASE_RED,
                f"The check `{check.name}` fails on {repo.base} too, at {repo.base_head[:12]}. "
                "Mend it there and retry the job; its work is saved.",
            )


def _green_on_this_base(checkout: Checkout) -> set[str]:
    previous = checkout.attempt.claim.previous
    evidence = previous.outcome.evidence if previous and previous.outcome else None
    if not evidence or evidence.base_head != checkout.repo.base_head:
        return set()
    return {check.name for check in evidence.verification.checks if check.passed_on_base}
