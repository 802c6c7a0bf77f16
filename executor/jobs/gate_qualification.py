"""`gate_qualification`: proves a repository ready for unattended work, or names every gap."""

from collections.abc import Iterator
from dataclasses import replace

from executor.attempt.attempt import Attempt
from executor.forge.protocol import Forge
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.pull import CiState, judge_ci
from executor.phases.checkout import prepare
from executor.phases.forge import reach_forge
from executor.phases.repository import Repository, open_repository
from executor.phases.verify import verify_as_left

# Any other error is the host's or the network's, and says nothing of the repository.
FAULTS_OF_THE_BASE = (
    ErrorKind.SETUP_FAILED,
    ErrorKind.DIRTY_WORKTREE,
    ErrorKind.CHECK_FAILED,
    ErrorKind.STALE_EVIDENCE,
)


def run(attempt: Attempt) -> None:
    repo = open_repository(attempt)
    attempt.outcome.result = {"base": repo.base, "head": repo.base_head, "ci": None}
    gaps = [*_gaps_in_ci(attempt, repo), *_gaps_in_base(attempt, repo)]
    attempt.outcome.result["qualified"] = not gaps
    if gaps:
        raise AttemptError(ErrorKind.NOT_QUALIFIED, " ".join(gaps))


def _gaps_in_base(attempt: Attempt, repo: Repository) -> Iterator[str]:
    if not repo.policy.checks and not attempt.job.checks:
        yield "No checks are declared, so nothing would be verified. Add some to .executor.toml."
    try:
        verify_as_left(prepare(attempt, repo, repo.base_head, None))
    except AttemptError as error:
        if error.kind not in FAULTS_OF_THE_BASE:
            raise
        yield error.message


def _gaps_in_ci(attempt: Attempt, repo: Repository) -> Iterator[str]:
    checks = [*repo.policy.checks, *attempt.job.checks]
    deferred = [check.name for check in checks if check.defer_to_ci]
    if not (forge := reach_forge(attempt)):
        if checks and len(deferred) == len(checks):
            yield "Every check is deferred to CI, and there is no forge to read it from."
        return
    try:
        missing = _missing_checks(attempt, repo, forge, deferred)
    except AttemptError as error:
        if error.kind not in (ErrorKind.FORGE_REFUSED, ErrorKind.NOT_FOUND):
            raise
        yield error.message
        return
    if missing:
        yield (
            f"CI has reported nothing on {repo.base} as {some_of(missing)}, so no merge would go "
            "ahead. For checks that run only on pull requests, name one with --pr."
        )


def _missing_checks(
    attempt: Attempt, repo: Repository, forge: Forge, deferred: list[str]
) -> list[str]:
    forge.check_access()
    required, seen = forge.required_checks(repo.base), forge.checks(repo.base_head)
    if attempt.job.pr:
        seen += forge.checks(forge.pull(attempt.job.pr).head)
    # Were all that exist to pass, only the absent would be left to wait for.
    passed = [replace(check, state=CiState.PASSED) for check in seen]
    missing = judge_ci(passed, required, deferred).pending
    attempt.outcome.result["ci"] = {
        "required": required,
        "deferred": deferred,
        "seen": sorted({check.name for check in seen}),
        "missing": missing,
    }
    return missing
