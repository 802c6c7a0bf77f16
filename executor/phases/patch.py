"""The patch that goes with a report, so that the work can be read away from this host."""

from executor.attempt.attempt import Attempt
from executor.model.errors import AttemptError
from executor.model.patch import LARGEST_PATCH, Work, bounded_patch
from executor.workspace.mirror import Mirror

ALLOWANCE = 20.0


def attach_patch(attempt: Attempt, mirror: Mirror) -> None:
    """The work is safe without it, so a failure here is only noted."""
    if not (work := Work.shown_by(attempt.evidence)):
        return
    patch = bytearray()
    redacted = attempt.secrets.stream(patch.extend)

    def take(data: bytes) -> None:
        if len(patch) <= LARGEST_PATCH:
            redacted.write(data)

    try:
        with attempt.scope.shielded(ALLOWANCE):
            mirror.git(*work.diff_arguments, stdout=take, timeout=ALLOWANCE)
    except (AttemptError, OSError) as error:
        attempt.log.note(f"the report carries no patch: {error}")
    else:
        redacted.finish()
        attempt.outcome.diff = bounded_patch(bytes(patch))
