"""This module holds a `[[schedules]]` entry, and works out when it is due.

cronsim reads the expression. Like Debian's cron, it runs a fixed time of day once on the days when
the clocks change, and has an expression whose minute or hour starts with `*` follow the clock.
"""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from typing import Annotated, Any

from executor.model.fields import MAX_LINE, Rule, filled, shown, trimmed

MAX_NAME = 200
BATCH_PREFIX = "schedule:"
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# How many values the first four fields have. Cron counts steps afresh within each.
SPANS = {"minutes": 60, "hours": 24, "days": 31, "months": 12}
# A schedule's job may not have these fields, for these reasons.
UNSUITED = {
    "key": "would make every run the same job",
    "batch": "is the schedule's own",
    "not_before": "is for a single job: `cron` says when this one runs",
    "after": "is for a single job: `cron` says when this one runs",
    "stack": "is for a single job, which has an `after`",
}


def is_of_a_schedule(batch: str | None) -> bool:
    """Says whether this batch holds a schedule's runs."""
    return batch is not None and batch.startswith(BATCH_PREFIX)


def next_due(cron: str, timezone: str, after: float) -> float:
    """Returns the first due time that is later than `after`, both in seconds of the epoch.

    Like cronsim, it raises `StopIteration` if there is none in fifty years.
    """
    from cronsim import CronSim

    cron, start = _spelled_out(cron), datetime.fromtimestamp(after, _zone(timezone))
    if not any(field.startswith("*") for field in cron.split()[:2]):
        # From within a repeated hour, cronsim may first give a time of that hour's first pass.
        return next(due for due in map(datetime.timestamp, CronSim(cron, start)) if due > after)
    # cronsim misses some of these where the clocks change at midnight or off the full hour, as in
    # Havana and on Lord Howe Island. So it gives only the readings of the clock.
    repeated = start.replace(fold=1).timestamp() - start.replace(fold=0).timestamp()
    later: list[float] = []
    for reading in CronSim(cron, start.replace(tzinfo=None) - timedelta(seconds=repeated)):
        first, second = (reading.replace(tzinfo=start.tzinfo, fold=n).timestamp() for n in (0, 1))
        if first <= second:  # Otherwise the clocks leave this reading out.
            later += (due for due in (first, second) if due > after)
            if first > after:
                return min(later)
    raise StopIteration


def _spelled_out(cron: str) -> str:
    """Returns five fields that cronsim can read. To it, a range ends on Sunday only with 7."""
    *others, days = NICKNAMES.get(cron, cron).split()
    return " ".join([*others, re.sub(r"\b(?!sun|0)(\w+)-(?:sun|0)\b", r"\1-7", days)])


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return ZoneInfo(name)


def _cron(value: object) -> str:
    from cronsim import CronSim, CronSimError

    cron = " ".join(filled(value, MAX_LINE).lower().split())
    if cron not in NICKNAMES and cron.count(" ") != 4:
        order = "minute, hour, day of the month, month and day of the week"
        raise ValueError(f'{shown(value)} needs five fields, as in "30 2 * * mon-fri": {order}')
    try:
        CronSim(_spelled_out(cron), datetime.min)
    except CronSimError as error:
        raise ValueError(f"{shown(value)} is not a cron expression: {str(error).lower()}") from None
    for (unit, span), field in zip(SPANS.items(), cron.split(), strict=False):
        if (step := max(map(int, re.findall(r"/(\d+)", field)), default=0)) > span:
            raise ValueError(
                f"{shown(value)} would not run every {step} {unit}: a step is at most {span}"
            )
    return cron


def _timezone(value: object) -> str:
    name = trimmed(value)
    try:
        _zone(name)
    except (KeyError, ValueError, OSError):
        from difflib import get_close_matches
        from zoneinfo import available_timezones

        known = {zone.lower(): zone for zone in available_timezones()}
        if name.lower() in known:
            return known[name.lower()]
        # What looks like UTC+2 is another time: UTC itself, or Etc/GMT+2, which is west of it.
        is_offset = re.search(r"[+-] ?\d", name)
        close = [] if is_offset else get_close_matches(name[:60].lower(), known, n=1)
        advice = f"did you mean '{known[close[0]]}'?" if close else "write one like Europe/Berlin"
        raise ValueError(f"{shown(name)} is no time zone; {advice}") from None
    return name


def _job(value: object) -> dict[str, Any]:
    """Accepts a job's table. Its fields are validated later, against the rest of the settings."""
    if not isinstance(value, dict):
        raise ValueError(f"must be a table of a job's fields, not {shown(value)}")
    for name in UNSUITED:
        if name in value:
            raise ValueError(f"{name} {UNSUITED[name]}")
    return value


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    """Holds one `[[schedules]]` entry."""

    name: Annotated[str, Rule(lambda value: trimmed(value, MAX_NAME))]
    cron: Annotated[str, Rule(_cron)]
    timezone: Annotated[str, Rule(_timezone)] = "UTC"  # Not the host's, since hosts must agree.
    job: Annotated[dict[str, Any], Rule(_job)]

    @property
    def batch(self) -> str:
        """Names the batch that holds all of its runs."""
        return BATCH_PREFIX + self.name

    @property
    def timing(self) -> str:
        """Returns a text that changes whenever its due times do."""
        return f"{self.cron} {self.timezone}"

    def next_due(self, after: float) -> float:
        return next_due(self.cron, self.timezone, after)
