"""The scheduler looks at the settings' schedules whenever one may be due.

It runs wherever the database is open: in a server, or in the courier of a host that has none.
"""

import logging
import time
from functools import partial

from executor.config.schedules import ScheduleSettings
from executor.config.settings import SCHEDULE_SUBMITTER, Settings
from executor.config.submissions import received, to_submissions
from executor.model.encoding import storable
from executor.model.errors import InputError
from executor.model.job import Submission
from executor.queue.store import schedules
from executor.queue.store.store import Store

log = logging.getLogger(__name__)

LONGEST_PAUSE = 60.0  # The database's clock may be stepped, or a missing repository come back.


class Scheduler:
    """Queues the jobs of one reading of the settings. Between due times it looks once a minute."""

    def __init__(self, store: Store, settings: Settings, *, on_server: bool = False) -> None:
        self._store, self.settings = store, settings
        self._prepare = received if on_server else to_submissions
        self._by = [SCHEDULE_SUBMITTER] if on_server else []
        self._last_looks: dict[str, float] = {}
        self._problems: dict[str, str] = {}
        self._idle = (0.0, 0.0)  # The span of this machine's wall clock in which nothing is due.

    def attend(self) -> float:
        """Queues what is due, and returns the seconds until it should be called again."""
        if not self._idle[0] <= (now := time.time()) < self._idle[1]:
            self._idle = now, now + min([LONGEST_PAUSE, *map(self._look, self.settings.schedules)])
        return self._idle[1] - now

    def _look(self, schedule: ScheduleSettings) -> float:
        """Looks at one schedule, and returns the seconds until it is next due."""
        name, job = schedule.name, self._job(schedule)
        last_look = self._last_looks.get(name)
        look = self._store.write(
            partial(schedules.look, schedule=schedule, job=job, last_look=last_look, by=self._by)
        )
        self._last_looks[name] = look.at
        if look.queued:
            log.info("schedule %s queued job %d", name, look.queued)
        if look.skipped_for:
            log.warning("schedule %s is skipped: job %d has not ended", name, look.skipped_for)
        return look.next_due - look.at if isinstance(job, Submission) else LONGEST_PAUSE

    def _job(self, schedule: ScheduleSettings) -> Submission | str:
        """Returns the schedule's job, or why it cannot be queued. That is logged once."""
        try:
            [job] = self._prepare([("", schedule.job | {"batch": schedule.batch})], self.settings)
        except InputError as error:
            if self._problems.get(schedule.name) != str(error):
                log.warning("schedule %s cannot run: %s", schedule.name, error)
            self._problems[schedule.name] = str(error)
            return storable(str(error))
        self._problems.pop(schedule.name, None)
        return job
