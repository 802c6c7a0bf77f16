"""How often this host has re-run CI at a head: one empty file for each job that asked."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from executor.attempt.context import Attempt
from executor.model.errors import AttemptError, ErrorKind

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
