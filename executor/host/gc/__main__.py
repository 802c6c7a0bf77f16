"""The courier starts this program for one round of housekeeping, with the settings on stdin."""

import logging
import os
import pickle
import signal
import sys
import threading
from contextlib import closing

from executor.host.gc.collect import collect
from executor.host.gc.round import Round
from executor.host.logging import start_logging
from executor.model.errors import InputError, some_of
from executor.queue import open_queue
from executor.queue.protocol import QueueError

log = logging.getLogger("executor.housekeeping")


def main() -> None:
    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_the_courier, daemon=True).start()
    start_logging(settings.log_format, only_problems=True)
    try:
        with closing(open_queue(settings)) as queue:
            round = Round(settings, queue, dry_run=False, by_hand=False)
            account = collect(round)
        errors, holders = account.errors, {kept.job_id for kept in account.kept if kept.job_id}
        if holders and round.is_still_short():
            jobs = some_of([f"job {job_id}" for job_id in sorted(holders)])
            errors.append(
                f"claims wait for disk, and the only copy of some work is kept: {jobs}. "
                "`executor-ctl gc --discard ID` gives one up."
            )
    except (InputError, QueueError, OSError) as error:
        errors = [str(error)]
    for message in errors:
        log.warning("housekeeping: %s", message)


def _die_with_the_courier() -> None:
    """Kills our process group, with any git that we started, when the courier is gone.

    Only the courier holds the other end of stdin, so the read returns when it exits.
    """
    os.read(0, 1)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
