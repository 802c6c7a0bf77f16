"""This module holds what a forked child of the supervisor runs: an attempt, or a recovery.

Importing it brings in the code that every attempt uses, so the supervisor does that only once it
expects a job.
"""

import signal
from pathlib import Path

from executor.attempt.attempt import Attempt
from executor.attempt.protocol import Finished
from executor.attempt.run import run_attempt
from executor.config.home import Home
from executor.config.settings import Settings
from executor.model.evidence import Cleanup
from executor.process import tree
from executor.process.channel import Channel
from executor.supervisor.slot import Slot


def await_claim(settings: Settings, home: Home, cgroups: Path | None, channel: Channel) -> None:
    """Waits for an assignment and runs its attempt. Returns at once if the supervisor leaves."""
    if assignment := channel.await_message():
        # Discard a SIGTERM that arrived before the claim: it was not meant for this job. The
        # supervisor's own cannot be lost this way, since an order comes with it.
        signal.sigtimedwait([signal.SIGTERM], 0)
        claim = assignment.claim
        attempt = Attempt.begin(claim, settings, home, channel, assignment.claimed_at, cgroups)
        run_attempt(attempt, claim.job.traits.run)
        channel.finish_sending(settings.grace)


def recover(slot: Slot, swept: Cleanup | None, supervisor: int, channel: Channel) -> None:
    """Ends what a dead attempt left running, saves its work and sends its report."""
    # The next supervisor starts its own recovery, and two must not be at one worktree.
    tree.die_with(supervisor)
    # This brings in the git code, which a supervisor that has run no git job does without.
    from executor.phases.recover import recover_attempt

    assert slot.reason
    channel.send(Finished(recover_attempt(slot.record, slot.settings, slot.reason, swept)))
    channel.finish_sending(slot.settings.grace)
