"""`ci_rerun`: starts the failed checks at a pull request's head again."""

from executor.attempt.context import Attempt
from executor.attempt.forge import require_forge
from executor.attempt.repair import bind, require_open
from executor.attempt.repository import require_expected_head
from executor.attempt.reruns import counted_rerun
from executor.model.errors import AttemptError, ErrorKind, some_of
from executor.model.pull import CiCheck, CiState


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
