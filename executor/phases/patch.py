"""This module adds a patch to a report, so that the work can be read away from this host."""

from executor.attempt.attempt import Attempt
from executor.model.encoding import storable
from executor.model.errors import AttemptError
from executor.model.outcome import (
    LARGEST_WHOLE_PATCH,
    Outcome,
    Work,
    bounded_patch,
    cut_patch,
)
from executor.phases.change_size import ChangeCounter
from executor.phases.repository import Branch
from executor.process import files

PATCH_ALLOWANCE = 20.0  # Seconds for which it may go on after the attempt was told to stop.


def attach_patch(branch: Branch, outcome: Outcome) -> None:
    """Gives the journal a redacted patch of the work that the outcome shows, if it shows any."""
    if not (work := Work.shown_by(outcome.evidence)):
        return
    attempt, patch = branch.attempt, bytearray()
    counter = ChangeCounter()
    redacted = attempt.secrets.stream(patch.extend)

    def take(data: bytes) -> None:
        counter.write(data)
        if len(patch) <= LARGEST_WHOLE_PATCH:
            redacted.write(data)

    try:
        with attempt.scope.shielded(PATCH_ALLOWANCE):
            branch.mirror.git(*work.diff_arguments, stdout=take, timeout=PATCH_ALLOWANCE)
    except (AttemptError, OSError) as error:  # The work is safe without it.
        attempt.log.note(f"the report carries no patch: {error}")
    else:
        redacted.finish()
        attempt.journal.saw(change=counter.size)
        attempt.journal.set_patch(reported := bounded_patch(bytes(patch)))
        _keep_whole(attempt, bytes(patch), reported)


def _keep_whole(attempt: Attempt, patch: bytes, reported: str) -> None:
    """Writes a patch to a file beside the log if the report cuts it, or cannot hold it as text."""
    lease = attempt.claim.lease
    path = attempt.home.patch(lease.job_id, lease.number)
    try:
        path.unlink(missing_ok=True)  # An earlier queue in this home may have left one.
        if storable(reported).encode() != patch:
            files.write_durably(path, cut_patch(patch, LARGEST_WHOLE_PATCH))
    except OSError as error:
        attempt.log.note(f"only the start of the patch is kept: {error}")
