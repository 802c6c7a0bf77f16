"""A `gate_qualification` job proves a repository ready for unattended work, or names every gap."""

from __future__ import annotations

from collections.abc import Iterator

from executor import phases
from executor.model.ending import Done, Ending
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import (
    CiState,
    judge_ci,
)
from executor.model.records import replace

# Any other error is the host's or the network's, and says nothing of the repository.
FAULTS_OF_THE_BASE = (
    ErrorKind.SETUP_FAILED,
    ErrorKind.DIRTY_WORKTREE,
    ErrorKind.CHECK_FAILED,
    ErrorKind.STALE_EVIDENCE,
)


def run(attempt: phases.Attempt) -> Ending:
    branch = phases.open_branch(attempt)
    ci, gaps = _examine_ci(branch)
    result = {"base": branch.base, "head": branch.base_head, "ci": ci}
    attempt.journal.set_result(result)
    gaps += _gaps_in_base(branch)
    attempt.journal.set_result(result | {"qualified": not gaps})
    if gaps:
        raise AttemptError(ErrorKind.NOT_QUALIFIED, " ".join(gaps))
    return Done()


def _gaps_in_base(branch: phases.Branch) -> Iterator[str]:
    if not branch.checks and branch.policy.checks is None:
        yield "No checks are declared, so nothing would be verified. Add some to .executor.toml."
    try:
        phases.verify_as_left(phases.check_out(branch, continuing=False))
    except AttemptError as error:
        if error.kind not in FAULTS_OF_THE_BASE:
            raise
        yield error.message


def _examine_ci(branch: phases.Branch) -> tuple[dict[str, list[str]] | None, list[str]]:
    """Returns what CI has reported on the base, if that can be read, and the gaps that it shows."""
    deferred = [check.name for check in branch.checks if check.defer_to_ci]
    if not (forge := phases.reach_forge(branch.attempt)):
        if deferred and len(deferred) == len(branch.checks):
            return None, ["Every check is deferred to CI, and there is no forge to read it from."]
        return None, []
    try:
        forge.check_access()
        required, seen = forge.required_checks(branch.base), forge.checks(branch.base_head)
        if branch.job.pr:
            seen += forge.checks(forge.pull(branch.job.pr).head)
    except AttemptError as error:
        if error.kind not in (ErrorKind.FORGE_REFUSED, ErrorKind.NOT_FOUND):
            raise
        return None, [error.message]
    # Were all that exist to pass, only the absent would be left to wait for.
    passed = [replace(check, state=CiState.PASSED, skipped=False) for check in seen]
    missing = judge_ci(passed, required, deferred).pending
    names = sorted({check.name for check in seen})
    gap = (
        f"CI has reported nothing on {branch.base} as {some_of(missing)}, so no merge would go "
        "ahead. For checks that run only on pull requests, name one with --pr."
    )
    ci = {"required": required, "deferred": deferred, "seen": names, "missing": missing}
    return ci, [gap] if missing else []


TYPE = JobType(
    name="gate_qualification",
    run=run,
    start=Start.BASE,
    worker=Worker.NONE,
    proof=Proof.CHECKS,
    runs_checks=True,
    fields=("pr", "policy"),
)
