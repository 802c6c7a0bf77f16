"""A `ci_rerun` job starts the failed checks at a pull request's head again.

A host counts its re-runs at each head, with one empty file for each job that asked.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from executor import phases
from executor.model.ending import Done, Ending
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.job_type import JobType, Proof, Start, Worker
from executor.model.pull import (
    CiCheck,
    CiState,
)

MOST_RERUNS = 3
REMEMBERED_FOR = 30 * 24 * 3600
NOTHING_STARTED = (ErrorKind.RERUN_REFUSED, ErrorKind.FORGE_REFUSED)


def run(attempt: phases.Attempt) -> Ending:
    job, pull = phases.bind(attempt, attempt.job)
    phases.require_open(pull)
    phases.require_expected_head(job, pull.branch, pull.head)
    checks = phases.require_forge(attempt).checks(pull.head)
    failed = [check for check in checks if check.state is CiState.FAILED]
    # With nothing red it succeeds, so a crash just after the request is harmless.
    started = _rerun(attempt, pull.head, failed) if failed else []
    attempt.log.note(f"started again at {pull.head}: {some_of(started) or 'nothing, none failed'}")
    not_rerun = [check.name for check in failed if check.name not in started]
    return Done({"head": pull.head, "rerun": started, "not_rerun": not_rerun})


def _rerun(attempt: phases.Attempt, head: str, failed: list[CiCheck]) -> list[str]:
    with _counted(attempt, head):
        attempt.link.confirm_lease()
        if started := phases.require_forge(attempt).rerun(head, failed):
            return started
        why = "A plain commit status can only be re-run by the service that reported it."
        if any(check.run_is_going for check in failed):
            why = "Their workflow is still running."
        names = some_of([check.name for check in failed])
        raise AttemptError(ErrorKind.RERUN_REFUSED, f"The forge cannot start {names} again. {why}")


@contextmanager
def _counted(attempt: phases.Attempt, head: str) -> Iterator[None]:
    """Counts a re-run before it is asked for: a request whose reply is lost may have started CI."""
    claim, folder = attempt.claim, attempt.home.path / "reruns"
    folder.mkdir(exist_ok=True)
    _forget_old(folder)
    import hashlib  # It loads OpenSSL, and every supervisor imports this module.

    url = attempt.repo.url
    subject = hashlib.sha256(f"{url} {head}".encode()).hexdigest()
    mark = folder / f"{subject}.{claim.work_name}.{claim.round}"
    mark.touch()
    try:
        if len(list(folder.glob(f"{subject}.*"))) > MOST_RERUNS:
            message = f"CI was already re-run {MOST_RERUNS} times at {head}. Try --type ci_fix."
            raise AttemptError(ErrorKind.RERUN_REFUSED, message)
        yield
    except AttemptError as error:
        if error.kind in NOTHING_STARTED:
            mark.unlink()
        raise


def _forget_old(folder: Path) -> None:
    for mark in folder.iterdir():
        with suppress(FileNotFoundError):
            if mark.stat().st_mtime < time.time() - REMEMBERED_FOR:
                mark.unlink()


TYPE = JobType(
    name="ci_rerun",
    run=run,
    start=Start.PULL,
    worker=Worker.NONE,
    proof=Proof.PULL_SEEN,
    needs_forge=True,
)
