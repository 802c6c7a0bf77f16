"""`ci_rerun`: starts the failed checks at a pull request's head again.

How often this host has re-run CI at a head: one empty file for each job that asked.
"""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.pull import CiCheck, CiState
from executor.phases.existing_branch import bind, require_open
from executor.phases.forge import require_forge
from executor.phases.repository import require_expected_head

MOST_RERUNS = 3
REMEMBERED_FOR = 30 * 24 * 3600
NOTHING_STARTED = (ErrorKind.RERUN_REFUSED, ErrorKind.FORGE_REFUSED)


@contextmanager
def counted_rerun(attempt: Attempt, head: str) -> Iterator[None]:
    """Counted before it is asked for: a request whose reply is lost may have started CI."""
    claim, folder = attempt.claim, attempt.home.path / "reruns"
    folder.mkdir(exist_ok=True)
    _forget_old(folder)
    url = attempt.settings.repo(attempt.job.repo or "").url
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


def run(attempt: Attempt) -> None:
    """With nothing red it succeeds, so a crash after the request is harmless."""
    pull = bind(attempt)
    require_open(pull)
    require_expected_head(attempt, pull.branch, pull.head)
    checks = require_forge(attempt).checks(pull.head)
    failed = [check for check in checks if check.state is CiState.FAILED]
    started = _rerun(attempt, pull.head, failed) if failed else []
    attempt.outcome.result = {
        "head": pull.head,
        "rerun": started,
        "not_rerun": [check.name for check in failed if check.name not in started],
    }
    attempt.log.note(f"started again at {pull.head}: {some_of(started) or 'nothing, none failed'}")


def _rerun(attempt: Attempt, head: str, failed: list[CiCheck]) -> list[str]:
    with counted_rerun(attempt, head):
        attempt.link.confirm_lease()
        if started := require_forge(attempt).rerun(head, failed):
            return started
        raise AttemptError(
            ErrorKind.RERUN_REFUSED,
            f"The forge cannot start {some_of([check.name for check in failed])} again. "
            "A plain commit status can only be re-run by the service that reported it.",
        )
