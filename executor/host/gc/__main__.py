"""The courier starts this program for one round of housekeeping, with the settings on stdin."""

import logging
from contextlib import closing

from executor.host.errand import begin_errand
from executor.host.gc.collect import collect
from executor.host.gc.round import Round
from executor.model.errors import InputError, some_of
from executor.queue import open_queue
from executor.queue.protocol import QueueError

log = logging.getLogger("executor.housekeeping")


def main() -> None:
    settings, _ = begin_errand()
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


if __name__ == "__main__":
    main()
