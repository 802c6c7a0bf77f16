"""The courier starts this program to poll some repositories, with their names on stdin."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from executor.config.settings import Settings
from executor.host.errand import begin_errand
from executor.intake.poll import poll
from executor.model.errors import AttemptError, InputError
from executor.queue import open_queue
from executor.queue.protocol import QueueError

log = logging.getLogger("executor.intake")

AT_ONCE = 4  # One forge that does not answer must not hold up all others.


def main() -> None:
    settings, (host_id, names) = begin_errand()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(partial(_poll, settings, host_id), names))


def _poll(settings: Settings, host_id: str, name: str) -> None:
    try:
        with closing(open_queue(settings)) as queue:
            problems = poll(settings, name, queue, host_id)
    except (AttemptError, InputError, QueueError, OSError) as error:
        problems = [str(error)]
    for problem in problems:
        log.warning("intake of %s: %s", name, problem)


if __name__ == "__main__":
    main()
