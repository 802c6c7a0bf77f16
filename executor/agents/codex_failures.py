"""Codex tells of its failures in prose alone."""

import re
from datetime import datetime, timedelta

from executor.model.errors import AttemptError, ErrorKind

# The first that matches decides.
KINDS = {
    r"status:? 401|Missing environment variable|[Nn]ot logged in|(log|sign) in again": (
        ErrorKind.NOT_LOGGED_IN
    ),
    r"usage limit|status:? 429|Quota exceeded|out of credits|spend cap": ErrorKind.USAGE_LIMIT,
    r"status:? 5\d\d|high demand|at capacity|stream disconnected|Connection failed|timed out": (
        ErrorKind.MODEL_UNAVAILABLE
    ),
}
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
RESET = re.compile(
    rf"[Tt]ry again at (?:(?P<month>{'|'.join(MONTHS)}) (?P<day>\d+)\w\w, (?P<year>\d+) )?"
    r"(?P<hour>\d+):(?P<minute>\d+) (?P<half>[AP])M"
)


def failure_in(text: str) -> AttemptError:
    kinds = (kind for pattern, kind in KINDS.items() if re.search(pattern, text))
    return AttemptError(next(kinds, ErrorKind.AGENT_ERROR), text)


def reset_in(text: str, now: datetime) -> float | None:
    """The end of the minute that is named, since Codex drops the seconds. No date means today."""
    if not (found := RESET.search(text)):
        return None
    hour = int(found["hour"]) % 12 + 12 * (found["half"] == "P")
    try:
        moment = now.replace(hour=hour, minute=int(found["minute"]), second=0, microsecond=0)
        if month := found["month"]:
            moment = moment.replace(int(found["year"]), MONTHS.index(month) + 1, int(found["day"]))
    except ValueError:
        return None
    return (moment + timedelta(minutes=1)).timestamp()
